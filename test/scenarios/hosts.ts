import { expect } from 'vitest';
import { callsTo, restarting } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, server, worker } from '../support/topologies.ts';

export default scenarioGroup({
  topology: k3s(server(1), worker(2), worker(3)),
  adjust: (_, cluster) => Object.assign(cluster.timeouts, { revert: '5m' }),
  scenarios: [
    restarting('host-switch', '/host switch host-b', ['worker-2'], {
      release: ['worker-2'],
      check: (lab) => expect(callsTo(lab, 'host-b', /configuration \S+ (test|boot)$/)).toHaveLength(2),
    }),
    restarting('host-reboot', '/host reboot host-b', ['worker-2'], {
      check: (lab) => expect(callsTo(lab, 'host-b', /^systemctl reboot/)).toHaveLength(1),
    }),
    {
      title: '/host start',
      runbook: 'host-start',
      prepare: (lab) => lab.fleet.powerOff('host-b').then(() => '/host start host-b'),
      async check(lab) {
        expect(callsTo(lab, 'host-b', /^power-on/)).toHaveLength(1);
        const { bootId } = lab.fleet.machine('worker-2');
        expect(await lab.node('worker-2')).toMatchObject({ ready: true, cordoned: false, bootId });
      },
    },
    restarting('cluster-update', '/cluster update', ['worker-2', 'worker-3'], {
      release: ['worker-2', 'worker-3', ['host-c', { kernel: '6.12.61' }]],
      async check(lab) {
        expect(callsTo(lab, 'host-c', /^systemctl reboot/)).toHaveLength(1);
        for (const host of ['host-b', 'host-c']) {
          const system = await lab.flake.buildSystem(host);
          expect(lab.systemOf(host)).toEqual({ running: system, boots: system });
        }
      },
    }),
    restarting('cluster-reboot', '/cluster reboot worker', ['worker-2', 'worker-3']),
  ],
});
