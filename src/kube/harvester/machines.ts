import { z } from 'zod';
import { HOUR } from '../../common/time.ts';
import type { KubeApi } from '../api.ts';
import { conditions, metadata, type Node } from '../objects.ts';

const GROUP = '/apis/cluster.x-k8s.io';
const MACHINE_ANNOTATION = 'cluster.x-k8s.io/machine';

export const machineSchema = z.object({
  metadata,
  status: z
    .object({
      phase: z.string().default('Pending'),
      nodeRef: z.object({ name: z.string() }).optional(),
      conditions,
    })
    .prefault({ conditions: [] }),
});
export type Machine = z.output<typeof machineSchema> & { path: string };

/** Cluster API's Machines, in whichever version the cluster prefers. Nothing if it has none. */
export async function listMachines(api: KubeApi): Promise<Machine[] | undefined> {
  const group = await api.get(GROUP, z.object({ preferredVersion: z.object({ version: z.string() }) }));
  if (!group) return undefined;
  const path = `${GROUP}/${group.preferredVersion.version}/namespaces/fleet-local/machines`;
  const machines = await api.listIfServed(path, machineSchema);
  // A cluster that merely hosts Cluster API, for others, has none of its own.
  return machines?.length
    ? machines.map((machine) => ({ ...machine, path: `${path}/${machine.metadata.name}` }))
    : undefined;
}

export function machineOf(node: Node, machines: readonly Machine[]): Machine | undefined {
  const named = node.metadata.annotations[MACHINE_ANNOTATION];
  return machines.find(({ metadata, status }) =>
    named ? metadata.name === named : status.nodeRef?.name === node.metadata.name,
  );
}

export interface Mismatch {
  subject: string;
  text: string;
  /** Set if it is safe to delete. */
  stale?: Machine;
}

/** Every way in which Nodes and Machines fail to pair off one to one. */
export function mismatches(nodes: readonly Node[], machines: readonly Machine[], now: number): Mismatch[] {
  const paired = nodes.map((node) => machineOf(node, machines));
  const alone = nodes
    .filter((_, index) => !paired[index])
    .map(({ metadata: { name } }) => ({ subject: name, text: `The Node ${name} has no Machine` }));
  const extra = machines
    .filter((machine) => !paired.includes(machine))
    .map((machine): Mismatch => {
      const { name, creationTimestamp = '' } = machine.metadata;
      const node = machine.status.nodeRef?.name;
      if (nodes.some(({ metadata }) => metadata.name === node)) {
        return {
          subject: name,
          text: `The Machine ${name} is left from an earlier ${node}. Deleting it could drain the live one`,
        };
      }
      const mayBeJoining =
        !node && machine.status.phase !== 'Failed' && Date.parse(creationTimestamp) > now - HOUR;
      return mayBeJoining
        ? { subject: name, text: `The Machine ${name} has no Node yet` }
        : {
            subject: name,
            text: `The Machine ${name} has no Node${node ? ` (it had ${node})` : ''}`,
            stale: machine,
          };
    });
  return [...alone, ...extra];
}

const SKIP_DRAIN = {
  'machine.cluster.x-k8s.io/exclude-node-draining': 'true',
  'machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach': 'true',
};

export const skipsDrain = ({ metadata }: Machine): boolean =>
  Object.keys(SKIP_DRAIN).every((key) => key in metadata.annotations);

/** v1beta1 has a condition for each stage of a deletion, and v1beta2 one whose reason names the stage. */
export function isWaitingOnDrain({ status }: Pick<Machine, 'status'>): boolean {
  return status.conditions.some(({ type, status: value, reason = '' }) =>
    type === 'Deleting'
      ? ['DrainingNode', 'WaitingForVolumeDetach'].includes(reason)
      : ['DrainingSucceeded', 'VolumeDetachSucceeded'].includes(type) && value === 'False',
  );
}

/** What a Machine's deletion has yet to get past. */
export function whatHolds({ metadata: { annotations, finalizers } }: Pick<Machine, 'metadata'>): string {
  const hooks = Object.keys(annotations).flatMap(
    (key) => /^pre-(?:drain|terminate)\.delete\.hook\.machine\.cluster\.x-k8s\.io\/(.+)/.exec(key)?.[1] ?? [],
  );
  return hooks.length > 0 ? `the hook ${hooks.join(', ')}` : `the finalizer ${finalizers.join(', ')}`;
}

/** Frees a Machine whose deletion waits for a drain that a dead kubelet can never finish. */
export function skipDrain(api: KubeApi, { path, metadata }: Machine): Promise<void> {
  return api.merge(path, { metadata: { uid: metadata.uid, annotations: SKIP_DRAIN } });
}
