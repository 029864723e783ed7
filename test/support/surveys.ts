import { assembleView } from '../../src/etcd/view.ts';
import { is, meta, node, ownedBy, pod } from './kube-objects.ts';

// What one look at a cluster finds, for tests of the watch's rules. Three hosts hold a server and a worker each.

export const EVERY_MS = 30_000;
const HOSTS = ['host-a', 'host-b', 'host-c'];
const GUESTS = HOSTS.flatMap((host, index) => [
  { name: `master-${index + 1}`, role: 'server', host },
  { name: `worker-${index + 1}`, role: 'agent', host },
]);
const ROSTER = [1, 2, 3].map((n) => ({ id: `${n}`, name: `master-${n}-0123abcd`, learner: false }));

function etcdWithout(off) {
  const isOff = ({ id }) => off.includes(`master-${id}`);
  const readSucceeded = ROSTER.filter(isOff).length < 2;
  const status = { clusterId: '1', leaderId: '1', raftIndex: 9, appliedIndex: 9, dbSize: 1, alarms: [] };
  const probes = ROSTER.map((member) =>
    isOff(member)
      ? { route: member.id, expectedId: member.id, readSucceeded: false, refused: true }
      : { route: member.id, members: ROSTER, readSucceeded, status: { ...status, id: member.id } },
  );
  return assembleView(probes, { hostOf: () => undefined });
}

export const CRASHING = {
  containerStatuses: [
    {
      name: 'app',
      restartCount: 4,
      state: { waiting: { reason: 'CrashLoopBackOff' } },
      lastState: { terminated: { exitCode: 1 } },
    },
  ],
};

/** A Deployment with a pod for each of these nodes. `statusOf` gives the status of a pod that is not Ready. */
export function app(name, nodes, statusOf = () => undefined) {
  const pods = nodes.map((nodeName, index) =>
    pod(`${name}-abcde-${index}`, {
      nodeName,
      metadata: { ...ownedBy('ReplicaSet', `${name}-abcde`), labels: { 'pod-template-hash': 'abcde' } },
      status: statusOf(nodeName) ?? is('Ready'),
    }),
  );
  const strategy = { rollingUpdate: { partition: 0 } };
  const { length: replicas } = nodes;
  const readyReplicas = nodes.filter((one) => !statusOf(one)).length;
  const workload = {
    kind: 'Deployment',
    metadata: meta(name, { annotations: {} }),
    spec: { replicas, strategy, updateStrategy: strategy },
    status: { replicas, updatedReplicas: replicas, readyReplicas, conditions: [] },
  };
  return { pods, workloads: [workload] };
}

/** `dead` hosts give no answer, and `stopped` guests don't run. With `isEarly`, Kubernetes has yet to notice. */
export function surveyOf({ dead = [], stopped = [], isEarly = false, ...rest } = {}) {
  const off = GUESTS.filter(({ name, host }) => dead.includes(host) || stopped.includes(name)).map(
    ({ name }) => name,
  );
  const isMissed = (name) => off.includes(name) && !isEarly;
  const unknown = { conditions: [{ type: 'Ready', status: 'Unknown' }] };
  return {
    cluster: 'lab',
    config: {
      watch: { every: EVERY_MS, cordonedFor: 20 * EVERY_MS, waitingFor: 20 * EVERY_MS, diskPercent: 85 },
      etcd: { quota: 2 ** 31 },
    },
    at: 0,
    hosts: HOSTS.map((name) => ({ name, state: dead.includes(name) ? 'silent' : 'answers' })),
    machines: GUESTS.map((guest) => ({
      ...guest,
      node: guest.name,
      isGuest: true,
      unit: dead.includes(guest.host) ? undefined : stopped.includes(guest.name) ? 'stopped' : 'running',
    })),
    etcd: etcdWithout(off),
    nodes: GUESTS.map(({ name }) => node(name, { status: isMissed(name) ? unknown : {} })),
    ...app('web', ['worker-1', 'worker-2', 'worker-3'], (name) => (isMissed(name) ? {} : undefined)),
    vms: { all: [], instances: [] },
    longhorn: null,
    disks: [],
    runs: [],
    ...rest,
  };
}
