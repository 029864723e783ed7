import { expect, test } from 'vitest';
import { fateOf, workloadOf } from '../../src/kube/drain/filters.ts';
import { meets, podsWithoutRoom, quantity } from '../../src/kube/drain/scheduling.ts';
import { machineSchema, mismatches } from '../../src/kube/harvester/machines.ts';
import { volumeFindings } from '../../src/kube/health.ts';
import {
  fatesOfReplicas,
  longhornNodeSchema,
  replicaSchema,
  volumeSchema,
} from '../../src/kube/longhorn/volumes.ts';
import { nodeSchema, podSchema } from '../../src/kube/objects.ts';

const meta = (name, rest = {}) => ({ name, namespace: 'ns', uid: name, ...rest });
const is = (...types) => ({ conditions: types.map((type) => ({ type, status: 'True' })) });
const ownedBy = (kind, name) => ({
  ownerReferences: [{ apiVersion: 'apps/v1', kind, name, controller: true }],
});

function pod(name, { metadata, memory, phase = 'Running', ...spec } = {}) {
  return podSchema.parse({
    metadata: meta(name, metadata),
    spec: { containers: [{ name: 'app', resources: { requests: memory && { memory } } }], ...spec },
    status: { phase },
  });
}

function node(name, { spec = {}, metadata } = {}) {
  const nodeInfo = { bootID: '', machineID: '', kubeletVersion: '' };
  return nodeSchema.parse({
    metadata: meta(name, metadata),
    spec,
    status: { ...is('Ready'), nodeInfo, allocatable: { cpu: '4', memory: '8Gi', pods: '110' } },
  });
}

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

test.each([
  ['250m', 0.25],
  ['2', 2],
  ['1536Mi', 1536 * 2 ** 20],
  ['1G', 1e9],
  ['12e6', 12e6],
  ['500000000n', 0.5],
])('the quantity %s', (text, value) => {
  expect(quantity(text)).toBeCloseTo(value);
});

test.each([
  ['In', ['4'], true],
  ['NotIn', ['4'], false],
  ['Exists', [], true],
  ['DoesNotExist', [], false],
  ['Gt', ['3'], true],
  ['Lt', ['3'], false],
])('the label cores=4 against %s %j', (operator, values, expected) => {
  expect(meets({ cores: '4' }, { key: 'cores', operator, values })).toBe(expected);
});

test('room counts what is there already, taints, cordons and selectors', () => {
  const tainted = node('tainted', { spec: { taints: [{ key: 'special', effect: 'NoSchedule' }] } });
  const others = [node('busy'), tainted, node('cordoned', { spec: { unschedulable: true } })];
  const moving = [
    pod('a', { memory: '2Gi' }),
    pod('b', { memory: '2Gi' }),
    pod('tolerant', { memory: '7Gi', tolerations: [{ key: 'special', operator: 'Exists' }] }),
    pod('picky', { nodeSelector: { gpu: 'yes' } }),
  ];
  const present = [
    pod('resident', { memory: '5Gi', nodeName: 'busy' }),
    pod('finished', { memory: '8Gi', nodeName: 'busy', phase: 'Succeeded' }),
  ];
  expect(podsWithoutRoom(moving, others, present).map(({ metadata }) => metadata.name)).toEqual([
    'b',
    'picky',
  ]);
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
