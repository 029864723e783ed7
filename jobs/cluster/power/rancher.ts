import type { KubeApi } from '../../../src/kube/api.ts';
import { getWorkload, refOf, type Workload, workloadPath } from '../../../src/kube/workloads.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { StoppedWorkloads } from '../../../src/state/shutdowns.ts';
import { awaitPodsGone, type Scaled, scaleBack, scaleToZero } from '../../steps/scale.ts';
import type { Step } from '../../world.ts';

// A Rancher that manages Harvester replaces VMs that stop. Its agent is the link, the embedded Rancher keeps that
// agent scaled up, and an annotation keeps the embedded Rancher scaled up. So they go in the opposite order.

type Rancher = NonNullable<StoppedWorkloads['rancher']>;

const SCALE_AVAILABLE = 'management.cattle.io/scale-available';

const scaled = (workload: Workload): Scaled => ({ ...refOf(workload), replicas: workload.spec.replicas });
const renamed = (id: string, step: Step): Step => ({ ...step, id });

export async function readRancher(api: KubeApi): Promise<Rancher | undefined> {
  const [server, agent] = await Promise.all(
    ['rancher', 'cattle-cluster-agent'].map((name) =>
      getWorkload(api, { kind: 'Deployment', namespace: 'cattle-system', name }),
    ),
  );
  if (!agent?.spec.replicas) return undefined;
  return {
    scaleAvailable: server?.metadata.annotations[SCALE_AVAILABLE],
    server: server && scaled(server),
    agent: scaled(agent),
  };
}

function setAutoscaling(cluster: string, rancher: Rancher, isOn: boolean): Step[] {
  const { server, scaleAvailable } = rancher;
  if (!server || !scaleAvailable) return [];
  const [state, value] = isOn ? ['on', scaleAvailable] : ['off', ''];
  return [
    {
      id: `rancher-autoscaling-${state}`,
      title: `Switch Rancher's own scaling ${state}`,
      effect: 'reversible',
      undo: isOn ? undefined : setAutoscaling(cluster, rancher, true),
      isDone: async ({ world }) =>
        (await getWorkload(world.cluster(cluster).kube, server))?.metadata.annotations[SCALE_AVAILABLE] ===
        value,
      async act({ world }) {
        await world.cluster(cluster).kube.merge(workloadPath(server), {
          metadata: { uid: server.uid, annotations: { [SCALE_AVAILABLE]: value } },
        });
        return done(`Switched Rancher's own scaling ${state}`);
      },
    },
  ];
}

export function suspendRancher(cluster: string, rancher: Rancher, timeoutMs: number): Step[] {
  const stop = (workload: Scaled): Step[] => [
    {
      ...renamed(`stop-${workload.name}`, scaleToZero(cluster, [workload])),
      undo: [renamed(`start-${workload.name}`, scaleBack(cluster, [workload]))],
    },
    renamed(`await-${workload.name}`, awaitPodsGone(cluster, [workload], timeoutMs)),
  ];
  return [
    ...setAutoscaling(cluster, rancher, false),
    ...(rancher.server ? stop(rancher.server) : []),
    ...stop(rancher.agent),
  ];
}

export function resumeRancher(cluster: string, rancher: Rancher): Step[] {
  const workloads = [...(rancher.server ? [rancher.server] : []), rancher.agent];
  return [renamed('start-rancher', scaleBack(cluster, workloads)), ...setAutoscaling(cluster, rancher, true)];
}
