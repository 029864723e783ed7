import type { KubeApi } from '../../src/kube/api.ts';
import { follow } from '../../src/kube/follow.ts';
import type { Site } from '../site.ts';
import type { EtcdMember } from './etcd-member.ts';
import { dropFinalizer, reconcileUntil } from './objects.ts';
import { type Node, nodePath, nodeSchema } from './resources.ts';

export const ETCD_FINALIZER = 'wrangler.cattle.io/managed-etcd-controller';

/** As in k3s and RKE2, deleting an etcd Node removes its member, and a refusal by etcd holds the Node. */
export function removeMembersOfDeletedNodes(site: Site, api: KubeApi, members: () => EtcdMember[]): void {
  const { signal } = site.stopping;
  let deleted: Node[] = [];
  const onChange = (nodes: ReadonlyMap<string, Node>): void => {
    deleted = [...nodes.values()].filter(
      ({ metadata }) => metadata.deletionTimestamp && metadata.finalizers.includes(ETCD_FINALIZER),
    );
  };
  void follow(api, { path: '/api/v1/nodes', schema: nodeSchema, signal, onChange });
  void reconcileUntil(signal, async () => {
    for (const node of deleted) {
      const survivor = members().find((member) => member.node !== node.metadata.name && member.process?.pid);
      if (!survivor) continue;
      const name = node.metadata.annotations[`etcd.${site.program}.cattle.io/node-name`];
      const id = (await survivor.listMembers()).find((member) => member.name === name)?.id;
      if (id) await survivor.etcdctl('member', 'remove', id);
      await dropFinalizer(api, nodePath(node.metadata.name), node.metadata, ETCD_FINALIZER);
    }
  });
}
