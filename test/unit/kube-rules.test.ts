import { expect, test } from 'vitest';
import { fateOf, workloadOf } from '../../src/kube/drain/filters.ts';
import { machineSchema, mismatches } from '../../src/kube/harvester/machines.ts';
import { vmFindings, volumeFindings } from '../../src/kube/health.ts';
import { migrationSchema } from '../../src/kube/kubevirt/vms.ts';
import {
  fatesOfReplicas,
  longhornNodeSchema,
  replicaSchema,
  volumeSchema,
} from '../../src/kube/longhorn/volumes.ts';
import { is, meta, node, ownedBy, pod } from '../support/kube-objects.ts';

test.each([
  ['a live DaemonSet', 'live', 'Running', false, 'skip'],
  ['a live DaemonSet', 'live', 'Running', true, 'skip'],
  ['a live DaemonSet', 'live', 'Failed', false, 'evict'],
  ['a deleted DaemonSet', 'gone', 'Running', false, 'refuse'],
  ['a deleted DaemonSet', 'gone', 'Running', true, 'evict'],
])('a pod of %s (%s, %s, force %s): %s', (_, owner, phase, force, action) => {
  const daemonSets = [{ metadata: meta('live') }];
  expect(
    fateOf(pod('p', { metadata: ownedBy('DaemonSet', owner), phase }), { daemonSets, force }).action,
  ).toBe(action);
});

test.each([
  ['ReplicaSet', 'web-7d4b9c8f6', 'ns/web'],
  ['Job', 'backup-29123456', 'ns/backup'],
  ['StatefulSet', 'db-primary', 'ns/db-primary'],
])('a pod of the %s %s belongs to %s', (kind, name, expected) => {
  expect(workloadOf(pod('p', { metadata: ownedBy(kind, name) }))).toBe(expected);
});

/** Nodes are `name` or `name:down` or `name:closed`; replicas are `node` or `node:failed` or `node:building`. */
function longhorn(nodes, replicas, status = {}) {
  return {
    nodes: nodes
      .map((text) => text.split(':'))
      .map(([name, state]) =>
        longhornNodeSchema.parse({
          metadata: meta(name),
          spec: { allowScheduling: state !== 'closed' },
          status: state === 'down' ? is() : is('Ready', 'Schedulable'),
        }),
      ),
    volumes: [volumeSchema.parse({ metadata: meta('v'), status })],
    replicas: replicas
      .map((text) => text.split(':'))
      .map(([nodeID, state]) =>
        replicaSchema.parse({
          metadata: meta(nodeID),
          spec: {
            nodeID,
            volumeName: 'v',
            healthyAt: state === 'building' ? '' : 't',
            failedAt: state === 'failed' ? 't' : '',
          },
        }),
      ),
  };
}

test.each([
  [['a', 'b', 'c'], ['a', 'b'], 1, true],
  [['a', 'b'], ['a', 'b'], 1, false],
  [['a', 'b'], ['a'], 0, true],
  [['a', 'b:closed'], ['a'], 0, false],
  [['a', 'b:closed'], ['a', 'b:failed'], 0, false],
  [['a', 'b'], ['a', 'b:building'], 0, true],
  [['a', 'b:down'], ['a', 'b'], 0, false],
])(
  'with the nodes %j and replicas on %j, leaving a keeps %i and can move: %s',
  (nodes, replicas, copiesElsewhere, canMove) => {
    expect(fatesOfReplicas(longhorn(nodes, replicas), 'a')).toMatchObject([{ copiesElsewhere, canMove }]);
  },
);

test.each([
  ['detached', 'unknown', ['a'], []],
  ['detached', 'unknown', ['a:failed'], ['The volume v is faulted']],
  ['attached', 'degraded', ['a'], ['The volume v is degraded']],
])('a %s volume that reads %s, with replicas %j', (state, robustness, replicas, expected) => {
  expect(volumeFindings(longhorn(['a'], replicas, { state, robustness })).map(({ text }) => text)).toEqual(
    expected,
  );
});

test.each([
  ['12:00:00.000', 1],
  ['12:00:00.999', 1],
  ['12:00:01.000', 0],
])('migrations stamped 12:00:00 and a look since %s give %i findings', (since, expected) => {
  const migration = migrationSchema.parse({
    metadata: meta('move', { creationTimestamp: '2026-01-01T12:00:00Z' }),
    spec: { vmiName: 'wiki' },
  });
  const clock = {
    now: Date.parse('2026-01-01T12:01:00Z'),
    since: Date.parse(`2026-01-01T${since}Z`),
    graceMs: 0,
  };
  expect(vmFindings([], [migration, migration, migration], clock)).toHaveLength(expected);
});

test('a Machine is stale only if it has no Node, is not joining, and has no live namesake', () => {
  const machine = (name, nodeName, creationTimestamp) =>
    machineSchema.parse({
      metadata: meta(name, { creationTimestamp }),
      status: { nodeRef: nodeName && { name: nodeName } },
    });
  const nodes = [
    node('a', { metadata: { annotations: { 'cluster.x-k8s.io/machine': 'own' } } }),
    node('lonely'),
  ];
  const machines = [
    machine('own', 'a'),
    machine('namesake', 'a'),
    machine('orphan', 'gone'),
    machine('joining', undefined, new Date().toISOString()),
  ];
  expect(
    mismatches(nodes, machines, Date.now()).map(({ subject, stale }) => [subject, stale !== undefined]),
  ).toEqual([
    ['lonely', false],
    ['namesake', false],
    ['orphan', true],
    ['joining', false],
  ]);
});
