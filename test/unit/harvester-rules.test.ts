import { expect, test } from 'vitest';
import { stalenessOf } from '../../jobs/cluster/start/agents.ts';
import { withoutSurplus } from '../../jobs/node/remove/window.ts';
import { fateOf } from '../../src/kube/drain/filters.ts';
import { isWaitingOnDrain } from '../../src/kube/harvester/machines.ts';
import { isLastAvailable, whyNoMaintenance } from '../../src/kube/harvester/nodes.ts';
import { nodeSchema, podSchema } from '../../src/kube/objects.ts';
import { runsOn } from '../../src/kube/scheduling/selectors.ts';
import { surplusReplicas } from '../../src/kube/scheduling/topology.ts';

const ownedBy = (kind, name) => [{ apiVersion: 'v1', kind, name, controller: true }];

const pod = (name, metadata = {}, spec = {}) =>
  podSchema.parse({
    metadata: { name, namespace: 'ns', uid: name, ...metadata },
    spec: { containers: [], ...spec },
    status: {},
  });

function node(name, { role, isCordoned, isInMaintenance, isReady = true, taints } = {}) {
  return nodeSchema.parse({
    metadata: {
      name,
      uid: name,
      labels: role && { [`node-role.kubernetes.io/${role}`]: 'true' },
      annotations: isInMaintenance && { 'harvesterhci.io/maintain-status': 'completed' },
    },
    spec: { unschedulable: isCordoned, taints },
    status: {
      conditions: [{ type: 'Ready', status: isReady ? 'True' : 'Unknown' }],
      nodeInfo: { bootID: 'new', machineID: '', kubeletVersion: '' },
    },
  });
}

test.each([
  ['its launcher', ownedBy('Pod', 'virt-launcher-a'), 'skip'],
  ['nothing', [], 'refuse'],
])('a hotplug-disk pod that is owned by %s', (_, ownerReferences, action) => {
  const disk = pod('hp-volume-a', { labels: { 'kubevirt.io': 'hotplug-disk' }, ownerReferences });
  expect(fateOf(disk, { daemonSets: [], force: false }).action).toBe(action);
});

const SERVER = { role: 'control-plane' };

test.each([
  ['a server of three', SERVER, [SERVER, SERVER], false],
  [
    'a server beside a witness and a dead one',
    SERVER,
    [{ role: 'etcd' }, { ...SERVER, isReady: false }],
    false,
  ],
  ['a server of two', SERVER, [SERVER, {}], true],
  ['a server of four', SERVER, [SERVER, SERVER, SERVER], true],
  ['a server while another is in it', SERVER, [SERVER, { ...SERVER, isInMaintenance: true }], true],
  ['a server that is in it', { ...SERVER, isInMaintenance: true }, [SERVER, SERVER], false],
  ['a worker', {}, [SERVER], false],
])('whether Harvester refuses maintenance mode for %s', (_, own, others, isRefused) => {
  const nodes = [own, ...others].map((settings, index) => node(`n${index}`, settings));
  expect(whyNoMaintenance(nodes[0], nodes) !== undefined).toBe(isRefused);
});

test.each([
  ['the only node', {}, [], true],
  ['one whose peers are out', {}, [{ isCordoned: true }, { isInMaintenance: true }], true],
  ['one whose peer is only not Ready', {}, [{ isReady: false }], false],
  ['one that is cordoned already', { isCordoned: true }, [], false],
])('whether Harvester refuses to cordon %s', (_, own, others, isRefused) => {
  const nodes = [own, ...others].map((settings, index) => node(`n${index}`, settings));
  expect(isLastAvailable(nodes[0], nodes)).toBe(isRefused);
});

function replica(nodeName, spec = {}, topologyKey = 'kubernetes.io/hostname') {
  const labels = { app: 'api' };
  const terms = [{ labelSelector: { matchLabels: labels }, topologyKey }];
  return pod(
    `api-${nodeName ?? 'pending'}`,
    { labels, ownerReferences: ownedBy('ReplicaSet', 'api-5d8f7c9b6') },
    {
      nodeName,
      affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: terms } },
      ...spec,
    },
  );
}

test.each([
  ['every open node has one', replica(), ['a', 'b'], true],
  ['an open node has none, so something else is wrong', replica(), ['a'], false],
  ['no node fits its selector', replica(undefined, { nodeSelector: { gpu: 'yes' } }), ['a', 'b'], false],
  ['its replicas may share a node', replica(undefined, { affinity: undefined }), ['a', 'b'], false],
  ['its rule is about zones', replica(undefined, {}, 'topology.kubernetes.io/zone'), ['a', 'b'], false],
])('whether a Pending replica is surplus when %s', (_, pending, placed, isSurplus) => {
  const nodes = [node('a'), node('b'), node('c', { isCordoned: true })];
  const pods = [pending, ...placed.map((name) => replica(name))];
  expect(surplusReplicas(pods, nodes)).toEqual(isSurplus ? [pending] : []);
});

test("a window overlooks a surplus replica, its warnings and its workload's gate, but not a sick sibling", () => {
  const gates = ['api', 'web'].map((name) => ({ name, workload: { namespace: 'ns', name } }));
  const overlooked = [
    { key: 'pod:ns/api', pod: 'ns/api-pending' },
    { key: 'warning:FailedScheduling:ns:api', pod: 'ns/api-pending' },
    { key: 'gate:api' },
  ];
  const kept = [{ key: 'pod:ns/api', pod: 'ns/api-a' }, { key: 'gate:web' }];
  expect(withoutSurplus([...overlooked, ...kept], [replica()], gates)).toEqual(kept);
});

test.each([
  ['DrainingSucceeded', 'False', 'Draining', true],
  ['DrainingSucceeded', 'True', undefined, false],
  ['VolumeDetachSucceeded', 'False', 'WaitingForVolumeDetach', true],
  ['PreTerminateDeleteHookSucceeded', 'False', 'WaitingExternalHook', false],
  ['Deleting', 'True', 'DrainingNode', true],
  ['Deleting', 'True', 'WaitingForPreTerminateHook', false],
])('a Machine with %s=%s (%s) waits on its drain: %s', (type, status, reason, isWaiting) => {
  expect(isWaitingOnDrain({ status: { conditions: [{ type, status, reason }] } })).toBe(isWaiting);
});

test.each([
  ['a plain node', {}, undefined, true],
  ['a node that is not ready yet', {}, [{ key: 'node.kubernetes.io/not-ready', effect: 'NoSchedule' }], true],
  ['a witness', {}, [{ key: 'node-role.kubernetes.io/etcd', effect: 'NoExecute' }], false],
  ['a node without its label', { nodeSelector: { storage: 'yes' } }, undefined, false],
])("whether a start expects a DaemonSet's pod on %s", (_, spec, taints, isExpected) => {
  expect(runsOn({ spec: { template: pod('agent', {}, spec) } }, node('a', { taints }))).toBe(isExpected);
});

test.each([
  ['was seen off', { isOff: true, seenAt: 9500 }, { before: 9000 }],
  ['was switched on by hand after the shutdown', { isOff: false, bootId: 'old' }, { before: 5000 }],
  ['never went off', { isOff: false, bootId: 'new' }, undefined],
])('which containers are stale on a machine that %s', (_, machine, staleness) => {
  expect(stalenessOf(machine, node('a'), { at: new Date(5000).toISOString() })).toEqual(staleness);
});
