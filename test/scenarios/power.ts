import { expect } from 'vitest';
import { bootsOf, callsTo, simply } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, metal, server } from '../support/topologies.ts';

export default scenarioGroup({
  topology: k3s(server(1), metal('pi-1', 'agent')),
  scenarios: [
    simply(
      'cluster-shutdown',
      '/cluster shutdown',
      (lab) => {
        expect(['master-1', 'pi-1'].map((name) => lab.fleet.machine(name).isOn)).toEqual([false, false]);
        expect(callsTo(lab, 'pi-1', /^systemctl poweroff/)).toHaveLength(1);
      },
      { typed: 'lab' },
    ),
    simply('cluster-start', '/cluster start', async (lab) => {
      expect([bootsOf(lab, 'master-1'), callsTo(lab, 'pi-1', /^power-on/).length]).toEqual([2, 1]);
      expect(await lab.node('pi-1')).toMatchObject({ ready: true, bootId: lab.fleet.machine('pi-1').bootId });
    }),
  ],
});
