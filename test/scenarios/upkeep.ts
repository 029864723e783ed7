import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { until } from '../../lab/wait.ts';
import { memberNodes, simply } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const cordonIs = (cordoned) => async (lab) => expect((await lab.node('worker-1')).cordoned).toBe(cordoned);
const frozenFiles = (lab) => readdirSync(join(lab.dir, 'state/frozen'));

export default scenarioGroup({
  topology: k3s(server(1), server(2), server(3), worker(1), worker(2)),
  scenarios: [
    simply('etcd-snapshot', '/etcd snapshot', (lab) =>
      expect(readdirSync(join(lab.dir, 'state/snapshots/lab'))).toHaveLength(1),
    ),
    simply('freeze', '/freeze holidays', (lab) => expect(frozenFiles(lab)).toEqual(['lab.json'])),
    simply('unfreeze', '/unfreeze', (lab) => expect(frozenFiles(lab)).toEqual([])),
    simply('node-cordon', '/node cordon worker-1', cordonIs(true)),
    simply('node-uncordon', '/node uncordon worker-1', cordonIs(false)),
    simply('node-drain', '/node drain worker-1', async (lab) =>
      expect(await lab.podsOn('worker-1')).toEqual([]),
    ),
    simply('etcd-defrag', '/etcd defrag', async (lab) =>
      expect(await lab.member('master-1').etcdctl('put', 'after', 'defrag')).toContain('OK'),
    ),
    {
      title: '/etcd move-leader',
      runbook: 'etcd-move-leader',
      prepare: (lab) => lab.makeLeader('master-2').then(() => '/etcd move-leader master-1'),
      check: async (lab) => expect(await lab.leader()).toBe('master-1'),
    },
    {
      title: '/etcd remove-member',
      runbook: 'etcd-remove-member',
      typed: 'master-3',
      async prepare(lab) {
        await lab.fleet.powerOff('master-3');
        await until('the API', () => lab.node('master-1'));
        return '/etcd remove-member master-3';
      },
      check: async (lab) => expect(await memberNodes(lab, 'master-1')).toEqual(['master-1', 'master-2']),
    },
    {
      title: '/etcd promote',
      runbook: 'etcd-promote',
      async prepare(lab) {
        lab.fleet.machine('master-3').wipeState();
        lab.fleet.machine('master-3').powerOn();
        lab.fleet.service('master-3').start({ joins: true, staysLearner: true });
        await until('the learner', async () =>
          (await lab.ask('/etcd status')).content.includes('🟢 master-3 · learner'),
        );
        return '/etcd promote master-3';
      },
      check: async (lab) =>
        expect((await lab.members('master-1')).map(({ learner }) => learner)).toEqual([false, false, false]),
    },
  ],
});
