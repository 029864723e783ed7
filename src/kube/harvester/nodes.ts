import { Refusal, Unreachable } from '../../common/errors.ts';
import { SECOND } from '../../common/time.ts';
import { hasStatus, type KubeApi } from '../api.ts';
import { isServer, type NodeIdentity, patchNode } from '../nodes.ts';
import type { Node } from '../objects.ts';

const REQUESTED = 'harvesterhci.io/drain-requested';
const FORCED = 'harvesterhci.io/drain-forced';
const STATUS = 'harvesterhci.io/maintain-status';
const DRAIN_TAINT = 'kubevirt.io/drain';

/** An attempt at Harvester's drain lasts this long, and withdrawing the request does not stop it. */
export const DRAIN_ATTEMPT_MS = 240 * SECOND;

/** Harvester only logs a refusal. From 1.7 it drops the request, which reads `off`. Before, it stays `requested`. */
export type Maintenance = 'off' | 'requested' | 'running' | 'completed';

export function maintenanceOf({ metadata: { annotations } }: Node): Maintenance {
  if (STATUS in annotations) return annotations[STATUS] === 'completed' ? 'completed' : 'running';
  return REQUESTED in annotations ? 'requested' : 'off';
}

const hasStatusMark = ({ metadata }: Node): boolean => STATUS in metadata.annotations;

/** The one refusal that every version makes. It counts control-plane nodes whether they are Ready or not. */
export function whyNoMaintenance(node: Node, nodes: readonly Node[]): string | undefined {
  const available = nodes.filter((other) => isServer(other) && !hasStatusMark(other)).length;
  return isServer(node) && !hasStatusMark(node) && available !== 3
    ? `it wants exactly three control-plane nodes in service, and finds ${available}`
    : undefined;
}

/** Harvester's webhook refuses to cordon such a node. */
export function isLastAvailable(node: Node, nodes: readonly Node[]): boolean {
  const isAvailable = (one: Node): boolean => !hasStatusMark(one) && !one.spec.unschedulable;
  return (
    isAvailable(node) &&
    !nodes.some((other) => other.metadata.name !== node.metadata.name && isAvailable(other))
  );
}

export function lastAvailableRefusal(name: string): Refusal {
  return new Refusal(`Harvester won't cordon ${name}, its last available node.`, {
    details: ['Add another node, or uncordon one. /node reboot and /cluster shutdown need no cordon.'],
  });
}

/** Never forced: that halts VMs which nobody has named, and the annotation forces even when it says "false". */
export function requestMaintenance(api: KubeApi, node: NodeIdentity): Promise<void> {
  return patchNode(api, node, { metadata: { annotations: { [REQUESTED]: 'true', [FORCED]: null } } });
}

export function hasMaintenanceMarks(node: Node): boolean {
  return maintenanceOf(node) !== 'off' || node.spec.taints.some(({ key }) => key === DRAIN_TAINT);
}

/** The node stays cordoned. */
export async function leaveMaintenance(api: KubeApi, { metadata, spec }: Node): Promise<void> {
  await patchNode(api, metadata, {
    // Taints are replaced as a whole, so the patch must fail if they have changed since they were read.
    metadata: {
      resourceVersion: metadata.resourceVersion,
      annotations: { [REQUESTED]: null, [FORCED]: null, [STATUS]: null },
    },
    spec: { taints: spec.taints.filter(({ key }) => key !== DRAIN_TAINT) },
  }).catch((error) => {
    throw hasStatus(error, 409) ? new Unreachable(`${metadata.name} changed meanwhile`) : error;
  });
}

const PROMOTE_STATUS = 'harvesterhci.io/promote-status';

/** `running`, `complete`, `failed` or `unknown`. Absent if Harvester has never tried to promote it. */
export const promoteStatusOf = ({ metadata }: Node): string | undefined =>
  metadata.annotations[PROMOTE_STATUS];

/** The role that it was given at installation, if any. */
export function installedRoleOf({ metadata: { labels } }: Node): string | undefined {
  return ['management', 'witness', 'worker'].find((role) => `node-role.harvesterhci.io/${role}` in labels);
}
