import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { KubeApi } from '../../src/kube/api.ts';
import { CSI_DRIVER } from '../cluster/kubelets.ts';
import { create } from '../cluster/objects.ts';
import type { Pod } from '../cluster/resources.ts';
import { type Attachment, LONGHORN, type Volume } from './longhorn-api.ts';

const OF_KUBERNETES = '/apis/storage.k8s.io/v1/volumeattachments';
const CSI = 'csi-attacher';

/** Kubernetes's attacher, and Longhorn's controller that chooses among a volume's tickets. */
export class SimulatedTickets {
  /** By claim, the node on which a ticket that is not CSI's keeps its volume. */
  readonly #heldOn = new Map<string, string | undefined>();

  constructor(private readonly api: KubeApi) {}

  readonly canMount = ({ metadata, spec }: Pod): boolean =>
    (spec.volumes ?? []).every(
      ({ persistentVolumeClaim: claim }) =>
        (this.#heldOn.get(`${metadata.namespace}/${claim?.claimName}`) ?? spec.nodeName) === spec.nodeName,
    );

  /** Returns the node that the volume is attached to, or an empty string. Priority only chooses for a detached volume. */
  async attach(volume: Volume, attachment: Attachment, wantedOn: string | undefined): Promise<string> {
    const tickets = Object.entries(await this.#syncCsiTicket(attachment, wantedOn));
    const [, chosen] =
      tickets.find(([, { nodeID }]) => nodeID === volume.status.currentNodeID) ??
      tickets.find(([, { type }]) => type !== CSI) ??
      tickets[0] ??
      [];
    const claim = volume.status.kubernetesStatus;
    this.#heldOn.set(
      `${claim?.namespace}/${claim?.pvcName}`,
      chosen?.type === CSI ? undefined : chosen?.nodeID,
    );

    const statuses = tickets.map(([id, { nodeID, generation = 0 }]) => {
      const satisfied = nodeID === chosen?.nodeID;
      const message = satisfied ? '' : `the volume is currently attached to different node ${chosen?.nodeID}`;
      return [
        id,
        {
          id,
          generation,
          satisfied,
          conditions: [{ type: 'Satisfied', status: satisfied ? 'True' : 'False', message }],
        },
      ];
    });
    const [before = {}, now] = [attachment.status.attachmentTicketStatuses, Object.fromEntries(statuses)];
    if (!isDeepStrictEqual(before, now))
      await this.api.merge(`${LONGHORN}/volumeattachments/${attachment.metadata.name}/status`, {
        status: {
          attachmentTicketStatuses: {
            ...Object.fromEntries(Object.keys(before).map((id) => [id, null])),
            ...now,
          },
        },
      });
    return chosen?.nodeID ?? '';
  }

  /** A CSI ticket has the name of Kubernetes's own VolumeAttachment. */
  async #syncCsiTicket(
    { metadata: { name }, spec }: Attachment,
    nodeID: string | undefined,
  ): Promise<NonNullable<Attachment['spec']['attachmentTickets']>> {
    const { api } = this;
    const tickets = { ...spec.attachmentTickets };
    const path = `${LONGHORN}/volumeattachments/${name}`;
    const id = `csi-${createHash('sha256').update(`${name}${CSI_DRIVER}${nodeID}`).digest('hex')}`;
    for (const [stale] of Object.entries(tickets).filter(
      ([other, { type }]) => type === CSI && other !== id,
    )) {
      await api.send('DELETE', `${OF_KUBERNETES}/${stale}`).catch(() => undefined);
      await api.merge(path, { spec: { attachmentTickets: { [stale]: null } } });
      delete tickets[stale];
    }
    if (!nodeID || tickets[id]) return tickets;
    const ticket = { id, type: CSI, nodeID, parameters: { disableFrontend: 'false' } };
    await create(api, OF_KUBERNETES, {
      metadata: { name: id },
      spec: { attacher: CSI_DRIVER, nodeName: nodeID, source: { persistentVolumeName: name } },
    });
    await api.merge(path, { spec: { attachmentTickets: { [id]: ticket } } });
    return { ...tickets, [id]: ticket };
  }
}
