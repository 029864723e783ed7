import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { listOf, metadata, type Node, nodeTerms } from './objects.ts';
import { matchesTerms } from './scheduling/selectors.ts';

// The volumes whose data is on one node's own disks.

const onDisk = z.object({ path: z.string(), type: z.string().optional() }).optional();

const volumeSchema = z.object({
  metadata,
  spec: z.object({
    claimRef: z.object({ namespace: z.string(), name: z.string() }).optional(),
    nodeAffinity: z.object({ required: nodeTerms.optional() }).optional(),
    local: onDisk,
    hostPath: onDisk,
    csi: z.object({ driver: z.string() }).optional(),
  }),
});

const podSchema = z.object({
  metadata,
  spec: z.object({
    volumes: listOf(z.object({ name: z.string(), hostPath: onDisk })),
    containers: listOf(
      z.object({ volumeMounts: listOf(z.object({ name: z.string(), readOnly: z.boolean().optional() })) }),
    ),
  }),
});

export interface NodeVolume {
  name: string;
  uid: string;
  /** As `namespace/name`. */
  claim?: string;
  /** Absent if a CSI driver keeps it. */
  path?: string;
  /** No other node can use it. A hostPath volume that is not pinned has other data on each node. */
  isPinned: boolean;
}

export async function listNodeVolumes(api: KubeApi, node: Node, others: Node[]): Promise<NodeVolume[]> {
  return (await api.list('/api/v1/persistentvolumes', volumeSchema)).flatMap(
    ({ metadata: { name, uid }, spec }) => {
      const terms = spec.nodeAffinity?.required;
      const path = (spec.local ?? spec.hostPath)?.path;
      const isPinned = terms !== undefined && !others.some((other) => matchesTerms(other, terms));
      // Longhorn's replicas have checks of their own.
      if (!matchesTerms(node, terms) || !(isPinned || path) || spec.csi?.driver === 'driver.longhorn.io')
        return [];
      return {
        name,
        uid,
        path,
        isPinned,
        claim: spec.claimRef && `${spec.claimRef.namespace}/${spec.claimRef.name}`,
      };
    },
  );
}

/** What pods mount to work with the machine, and not to keep data in. */
const SYSTEM_PATH =
  /^\/((boot|dev|etc|lib|proc|run|sys|usr|var\/(log|run)|var\/lib\/(kubelet|longhorn|harvester))(\/|$)|$)/;

/** The folders that the node's pods write to directly, other than DaemonSets' and static pods'. */
export async function listHostPaths(api: KubeApi, node: string): Promise<{ pod: string; path: string }[]> {
  const pods = await api.list('/api/v1/pods', podSchema, {
    query: { fieldSelector: `spec.nodeName=${node}` },
  });
  return pods
    .filter(
      ({ metadata }) => !metadata.ownerReferences.some(({ kind }) => kind === 'DaemonSet' || kind === 'Node'),
    )
    .flatMap(({ metadata: { namespace, name }, spec: { volumes, containers } }) => {
      const written = containers.flatMap(({ volumeMounts }) =>
        volumeMounts.filter(({ readOnly }) => !readOnly),
      );
      return volumes.flatMap(({ name: volume, hostPath }) =>
        hostPath &&
        !SYSTEM_PATH.test(hostPath.path) &&
        !/Socket|Device/.test(hostPath.type ?? '') &&
        written.some((mount) => mount.name === volume)
          ? { pod: `${namespace}/${name}`, path: hostPath.path }
          : [],
      );
    });
}
