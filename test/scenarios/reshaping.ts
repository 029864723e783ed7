import { expect } from 'vitest';
import { memberNodes, simply } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';

const webReplicas = (replicas) => async (lab) =>
  expect((await lab.get('deployment', 'web', '--namespace=shop')).spec.replicas).toBe(replicas);

const webRevision = (revision, isMarked) => async (lab) => {
  const { metadata, spec, status } = await lab.get('deployment', 'web', '--namespace=shop');
  expect(metadata.annotations['deployment.kubernetes.io/revision']).toBe(revision);
  expect(JSON.stringify(spec.template).includes('restartedAt')).toBe(isMarked);
  expect(status).toMatchObject({ replicas: 2, updatedReplicas: 2, readyReplicas: 2 });
};

function promoting(node, members, release) {
  return {
    title: `the promotion of ${node}`,
    runbook: 'node-promote',
    typed: node,
    async prepare(lab) {
      if (release) await lab.flake.release(node, 'good', { role: 'server' });
      return `/node promote ${node}`;
    },
    async check(lab) {
      expect(await memberNodes(lab, 'master-1')).toEqual(members);
      expect(await lab.member(node).etcdctl('get', 'life')).toBe('');
      expect(await lab.node(node)).toMatchObject({ ready: true, cordoned: false });
    },
  };
}

export default scenarioGroup({
  topology: {
    ...k3s(
      server(1),
      metal('pi-1', 'agent', { wasServer: true }),
      metal('pi-2', 'agent', { wasServer: true, isNixos: true }),
      worker(2, { isAbsent: true }),
    ),
    toInstall: ['host-b'],
  },
  adjust: (_, cluster) => Object.assign(cluster.timeouts, { revert: '5m' }),
  scenarios: [
    simply('workload-pause', '/workload pause shop', webReplicas(0)),
    simply('workload-resume', '/workload resume shop', webReplicas(6)),
    simply('workload-scale', '/workload scale shop web 2', webReplicas(2)),
    simply('workload-restart', '/workload restart shop web', webRevision('2', true)),
    simply('workload-rollback', '/workload rollback shop web', webRevision('3', false)),
    promoting('pi-1', ['master-1', 'pi-1']),
    promoting('pi-2', ['master-1', 'pi-1', 'pi-2'], true),
    simply(
      'host-install',
      '/host install host-b',
      async (lab) => {
        expect(lab.fleet.hardware('host-b').erasures).toBe(1);
        expect(lab.systemOf('host-b').running).toBe(await lab.flake.buildSystem('host-b'));
      },
      { typed: 'host-b' },
    ),
  ],
});
