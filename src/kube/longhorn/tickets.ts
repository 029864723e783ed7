import { conditionOf } from '../objects.ts';
import { type Volume, type VolumeAttachment, volumeLabel } from './volumes.ts';

// Why Longhorn doesn't attach a volume where a pod wants it, by the volume's attachment tickets. Pure.

export interface TicketTrouble {
  text: string;
  remedy: string;
  /** Longhorn's own words. */
  quote?: string;
}

type Ticket = NonNullable<VolumeAttachment['spec']['attachmentTickets']>[string] & { id: string };

const CSI = 'csi-attacher';
const YIELDING = ['snapshot-controller', 'backup-controller'];

function remedyFor({ id, type, nodeID }: Ticket, isStale: boolean): string {
  if (type === 'longhorn-api')
    return "It was attached by hand, which never expires. Detach it in Longhorn's UI.";
  if (type === CSI)
    return isStale
      ? `Kubernetes has no VolumeAttachment for ${id}, so that ticket is probably stale. Remove it from Longhorn's VolumeAttachment.`
      : `A pod on ${nodeID} still has it. Stop that pod, or bring its node back.`;
  return YIELDING.includes(type)
    ? 'That ticket gives way to a VM by itself, so wait a minute.'
    : 'Wait for that work to end. Longhorn then drops its ticket.';
}

/** `attachedByKubernetes` has the names of Kubernetes's own VolumeAttachments, which are the IDs of their tickets. */
export function ticketTrouble(
  volume: Volume,
  { spec, status }: VolumeAttachment,
  node: string,
  attachedByKubernetes: readonly string[],
): TicketTrouble | undefined {
  const label = `The volume ${volumeLabel(volume)}`;
  const tickets = Object.entries(spec.attachmentTickets ?? {}).map(([id, ticket]) => ({ ...ticket, id }));
  // A status says nothing about a ticket that has changed since.
  const statusOf = ({ id, generation }: Ticket) =>
    status.attachmentTicketStatuses?.[id]?.generation === generation
      ? status.attachmentTicketStatuses[id]
      : undefined;
  const own = tickets.find(({ type, nodeID }) => type === CSI && nodeID === node);
  if (!own || statusOf(own)?.satisfied) return undefined;

  const others = tickets.filter((ticket) => ticket !== own);
  const isStale = ({ id }: Ticket): boolean => !attachedByKubernetes.includes(id);
  const quote =
    conditionOf({ status: statusOf(own) ?? { conditions: [] } }, 'Satisfied')?.message || undefined;
  const rival = others.find(({ type }) => type === CSI);
  if (rival && volume.status.state === 'detached')
    return {
      text: `${label} stays detached while both ${node} and ${rival.nodeID} have a ticket for it.`,
      remedy: remedyFor(rival, isStale(rival)),
    };
  const holder = others.find(
    ({ type, nodeID, parameters }) =>
      type !== 'share-manager-controller' &&
      nodeID === volume.status.currentNodeID &&
      (nodeID !== node || parameters.disableFrontend === 'true'),
  );
  if (!holder)
    return {
      text: `${label} is not attached to ${node} yet.`,
      remedy: statusOf(own)
        ? 'No other ticket holds it. Look at the volume in Longhorn.'
        : "Longhorn hasn't answered its ticket. See that longhorn-manager runs.",
      quote,
    };
  const how = holder.nodeID === node ? 'in maintenance mode, with no block device' : `on ${holder.nodeID}`;
  return {
    text: `${label} is held ${how}, by a ${holder.type} ticket.`,
    remedy: remedyFor(holder, isStale(holder)),
    quote,
  };
}
