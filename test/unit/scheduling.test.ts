import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { placementsOf } from '../../src/kube/scheduling/placement.ts';
import { quantity, requestsOf } from '../../src/kube/scheduling/requests.ts';
import { meets } from '../../src/kube/scheduling/selectors.ts';
import { is, node, ownedBy, pod } from '../support/kube-objects.ts';

const HOSTNAME = 'kubernetes.io/hostname';
const required = (value) => ({ requiredDuringSchedulingIgnoredDuringExecution: value });
const labelled = (app, rest = {}) => ({ metadata: { labels: { app }, ...rest } });
const near = (app, rest = {}) =>
  required([{ topologyKey: HOSTNAME, labelSelector: { matchLabels: { app } }, ...rest }]);
const only = (name) => ({
  nodeSelectorTerms: [{ matchExpressions: [{ key: HOSTNAME, operator: 'In', values: [name] }] }],
});

test.each([
  ['250m', 0.25],
  ['2', 2],
  ['0.1', 0.1],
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

describe('what a pod requests', () => {
  const asks = (cpu, rest = {}) => ({ name: `c${cpu}`, resources: { requests: { cpu: `${cpu}` } }, ...rest });
  const sidecar = (cpu) => asks(cpu, { restartPolicy: 'Always' });
  test.each([
    ['containers add up', { containers: [asks(1), asks(2)] }, 3],
    ['a small init container is free', { containers: [asks(2)], initContainers: [asks(1)] }, 2],
    ['the largest init container counts', { containers: [asks(1)], initContainers: [asks(3), asks(2)] }, 3],
    ['a sidecar runs beside the containers', { containers: [asks(1)], initContainers: [sidecar(2)] }, 3],
    ['and beside later init containers', { containers: [asks(1)], initContainers: [sidecar(2), asks(4)] }, 6],
    ['but not beside earlier ones', { containers: [asks(1)], initContainers: [asks(4), sidecar(2)] }, 4],
    [
      'overhead comes on top',
      { containers: [asks(1)], initContainers: [asks(2)], overhead: { cpu: '1' } },
      3,
    ],
    ["the pod's own request wins", { containers: [asks(1)], resources: { requests: { cpu: '3' } } }, 3],
    [
      'a container that is shrinking keeps its old size',
      {
        containers: [asks(1)],
        status: { containerStatuses: [{ name: 'c1', allocatedResources: { cpu: '2' } }] },
      },
      2,
    ],
  ])('%s', (_, spec, cpu) => {
    expect(requestsOf(pod('p', spec))).toEqual({ cpu, pods: 1 });
  });
});

/** The verdict on each pod that leaves the node `from`. */
function verdicts(specs, { others = [node('b')], present = [], volumes = [], namespaces = [] } = {}) {
  const moving = specs.map((spec, index) => pod(`p${index}`, { nodeName: 'from', ...spec }));
  const view = {
    nodes: [node('from'), ...others],
    pods: [...moving, ...present.map((spec, index) => pod(`there${index}`, { nodeName: 'b', ...spec }))],
    namespaces: new Map(namespaces),
    volumes: new Map(volumes),
  };
  return [...placementsOf(moving, ['from'], view).values()].map(({ fits, obstacle }) => obstacle ?? fits);
}

test.each([
  ['its own', 'wiki', 'yes'],
  ["another VM's", 'mail', 'room'],
])('a VM whose only place is held by %s pod', (_, holder, verdict) => {
  const launcher = (vm) => ({
    metadata: ownedBy('VirtualMachineInstance', vm),
    containers: [{ name: 'compute', resources: { requests: { memory: '3Gi' } } }],
  });
  const others = [node('b', { status: { allocatable: { cpu: '4', memory: '4Gi', pods: '110' } } })];
  expect(verdicts([launcher('wiki')], { others, present: [launcher(holder)] })).toEqual([verdict]);
});

describe('where a pod can go', () => {
  const tainted = (effect) => ({
    others: [node('b', { spec: { taints: [{ key: 'k', value: 'v', effect }] } })],
  });
  const port = (rest) => ({ containers: [{ name: 'app', ports: [{ hostPort: 80, ...rest }] }] });
  const claim = { volumes: [{ persistentVolumeClaim: { claimName: 'data' } }] };
  const gpu = { containers: [{ name: 'app', resources: { requests: { 'nvidia.com/gpu': '1' } } }] };
  const apart = (rest) => ({ ...labelled('db'), affinity: { podAntiAffinity: near('db', rest) } });
  const elsewhere = labelled('db', { namespace: 'other' });
  const spread = (rest) => ({
    ...labelled('web'),
    topologySpreadConstraints: [
      {
        maxSkew: 1,
        topologyKey: HOSTNAME,
        whenUnsatisfiable: 'DoNotSchedule',
        labelSelector: { matchLabels: { app: 'web' } },
        ...rest,
      },
    ],
  });

  test.each([
    ['an exact fit', { memory: '3Gi' }, { present: [{ memory: '5Gi' }] }, 'yes'],
    ['a little too large', { memory: '3073Mi' }, { present: [{ memory: '5Gi' }] }, 'room'],
    ['beside a finished pod', { memory: '8Gi' }, { present: [{ memory: '8Gi', phase: 'Succeeded' }] }, 'yes'],
    ['a device that no node has', gpu, {}, 'room'],
    [
      'no pod slot',
      {},
      { others: [node('b', { status: { allocatable: { pods: '1' } } })], present: [{}] },
      'room',
    ],
    ['no other node', {}, { others: [] }, 'no-node'],
    ['a cordoned node', {}, { others: [node('b', { spec: { unschedulable: true } })] }, 'no-node'],
    ['a node that is not Ready', {}, { others: [node('b', { status: is() })] }, 'no-node'],
    ['a taint', {}, tainted('NoSchedule'), 'taint'],
    ['a taint that only prefers', {}, tainted('PreferNoSchedule'), 'yes'],
    ['a tolerated taint', { tolerations: [{ key: 'k', value: 'v' }] }, tainted('NoExecute'), 'yes'],
    [
      'a toleration of another value',
      { tolerations: [{ key: 'k', value: 'w' }] },
      tainted('NoSchedule'),
      'taint',
    ],
    ['a selector', { nodeSelector: { gpu: 'yes' } }, {}, 'selector'],
    ['node affinity', { affinity: { nodeAffinity: required(only('from')) } }, {}, 'selector'],
    ['a local volume', claim, { volumes: [['ns/data', only('from')]] }, 'local-volume'],
    ['a network volume', claim, {}, 'yes'],
    ['a host port that is taken', port(), { present: [port()] }, 'host-port'],
    ['a host port of another protocol', port(), { present: [port({ protocol: 'UDP' })] }, 'yes'],
    ['its own anti-affinity', apart(), { present: [labelled('db')] }, 'anti-affinity'],
    ["another pod's anti-affinity", labelled('db'), { present: [apart()] }, 'anti-affinity'],
    ['anti-affinity within a namespace', apart(), { present: [elsewhere] }, 'yes'],
    [
      'anti-affinity across namespaces',
      apart({ namespaceSelector: {} }),
      { present: [elsewhere] },
      'anti-affinity',
    ],
    ['affinity for a pod that is nowhere', { affinity: { podAffinity: near('db') } }, {}, 'affinity'],
    ['affinity that is met', { affinity: { podAffinity: near('db') } }, { present: [labelled('db')] }, 'yes'],
    [
      'the first pod of its own group',
      { ...labelled('db'), affinity: { podAffinity: near('db') } },
      {},
      'yes',
    ],
    ['a spread that counts the cordoned node', spread(), { present: [labelled('web')] }, 'spread'],
    [
      'a spread that honours taints',
      spread({ nodeTaintsPolicy: 'Honor' }),
      { present: [labelled('web')] },
      'yes',
    ],
    [
      'a spread that only prefers',
      spread({ whenUnsatisfiable: 'ScheduleAnyway' }),
      { present: [labelled('web')] },
      'yes',
    ],
    [
      'a pod that was made for its node',
      { metadata: { managedFields: [{ fieldsV1: { 'f:spec': { 'f:nodeName': {} } } }] } },
      {},
      'made-for-node',
    ],
    ['another scheduler', { schedulerName: 'volcano' }, {}, 'unknown'],
    ['a claim on devices', { resourceClaims: [{ name: 'gpu' }] }, {}, 'unknown'],
    ['a volume still to be made', { volumes: [{ ephemeral: {} }] }, {}, 'unknown'],
    ['room only by preemption', { memory: '5Gi', priority: 10 }, { present: [{ memory: '5Gi' }] }, 'unknown'],
  ])('%s', (_, spec, cluster, expected) => {
    expect(verdicts([spec], cluster)).toEqual([expected]);
  });

  test('pods that leave together take room from each other', () => {
    const large = (app) => ({ memory: '5Gi', metadata: ownedBy('StatefulSet', app) });
    expect(verdicts([large('db'), large('db')])).toEqual(['yes', 'room']);
    expect(verdicts([large('db'), large('web')])).toEqual(['unknown', 'room']);
  });

  test('pods that fill the other nodes exactly have room', () => {
    const four = Array(4).fill({ memory: '4Gi' });
    expect(verdicts(four, { others: [node('b'), node('c')] })).toEqual(['yes', 'yes', 'yes', 'yes']);
  });

  test('a pod follows the one that it must be beside', () => {
    expect(verdicts([{ affinity: { podAffinity: near('db') } }, labelled('db')])).toEqual(['yes', 'yes']);
  });

  test('a fit that depends on the order is not promised', () => {
    const sizes = [{ memory: '1Gi' }, { memory: '1Gi' }, { memory: '8Gi' }];
    expect(verdicts(sizes, { others: [node('b'), node('c')] }).at(-1)).toBe('unknown');
  });

  test('"there is room" holds for any order in which the scheduler takes the pods, and any node that it picks', () => {
    /** Whether every way of placing these sizes one by one succeeds. */
    const alwaysFits = (sizes, free) =>
      sizes.every((size, index) => {
        const open = [...free.keys()].filter((at) => free[at] >= size);
        return (
          open.length > 0 &&
          open.every((at) => alwaysFits(sizes.toSpliced(index, 1), free.with(at, free[at] - size)))
        );
      });
    const gibibytes = (min, maxLength) => fc.array(fc.integer({ min, max: 8 }), { minLength: 1, maxLength });
    fc.assert(
      fc.property(gibibytes(1, 4), gibibytes(0, 3), (sizes, free) => {
        const said = verdicts(
          sizes.map((size) => ({ memory: `${size}Gi` })),
          {
            others: free.map((_, at) => node(`n${at}`)),
            present: free.map((room, at) => ({ nodeName: `n${at}`, memory: `${8 - room}Gi` })),
          },
        );
        if (said.every((verdict) => verdict === 'yes')) expect(alwaysFits(sizes, free)).toBe(true);
        if (said.includes('room')) expect(alwaysFits(sizes, free)).toBe(false);
      }),
      { seed: 15, numRuns: 300 },
    );
  });
});
