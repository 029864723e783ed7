import { expect } from 'vitest';
import { callsTo, restarting, simply } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, server, worker } from '../support/topologies.ts';

export default scenarioGroup({
  topology: k3s(server(1), worker(2), worker(3)),
  scenarios: [
    simply('guest-build', '/guest build worker-2', (lab) => expect(lab.restartsOf('worker-2')).toBe(0)),
    simply('guest-stop', '/guest stop worker-2', (lab) =>
      expect(callsTo(lab, 'host-b', /^systemctl stop/)).toHaveLength(1),
    ),
    restarting('guest-restart', '/guest start worker-2', ['worker-2']),
    restarting('rollout', '/rollout', ['worker-2', 'worker-3'], { release: ['worker-2', 'worker-3'] }),
    restarting('node-reboot', '/node reboot worker-3', ['worker-3']),
  ],
});
