import { Unreachable } from '../../common/errors.ts';
import { hasStatus, type KubeApi } from '../api.ts';
import { type NodeIdentity, patchNode } from '../nodes.ts';
import type { Node } from '../objects.ts';

const REQUESTED = 'harvesterhci.io/drain-requested';
const FORCED = 'harvesterhci.io/drain-forced';
const STATUS = 'harvesterhci.io/maintain-status';
const DRAIN_TAINT = 'kubevirt.io/drain';

/** A refusal looks like `off`: Harvester drops the request, and only logs why. */
export type Maintenance = 'off' | 'requested' | 'running' | 'completed';

export function maintenanceOf({ metadata: { annotations } }: Node): Maintenance {
  if (STATUS in annotations) return annotations[STATUS] === 'completed' ? 'completed' : 'running';
  return REQUESTED in annotations ? 'requested' : 'off';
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

export const PROMOTE_STATUS = 'harvesterhci.io/promote-status';

/** `running`, `complete`, `failed` or `unknown`. Absent if Harvester has never tried to promote it. */
export const promoteStatusOf = ({ metadata }: Node): string | undefined =>
  metadata.annotations[PROMOTE_STATUS];

/** The role that it was given at installation, if any. */
export function installedRoleOf({ metadata: { labels } }: Node): string | undefined {
  return ['management', 'witness', 'worker'].find((role) => `node-role.harvesterhci.io/${role}` in labels);
}
