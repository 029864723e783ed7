import type { KubeApi } from '../../src/kube/api.ts';
import { follow } from '../../src/kube/follow.ts';
import { memberNameOf, nodePath } from '../../src/kube/nodes.ts';
import { type Node, nodeSchema } from '../../src/kube/objects.ts';
import type { Site } from '../site.ts';
import type { EtcdMember } from './etcd-member.ts';
import { dropFinalizer, reconcileUntil } from './objects.ts';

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
      const rows = (await survivor.etcdctl('member', 'list')).split('\n').map((line) => line.split(', '));
      const [id] = rows.find(([, , name]) => name === memberNameOf(node)) ?? [];
      if (id) await survivor.etcdctl('member', 'remove', id);
      await dropFinalizer(api, nodePath(node.metadata.name), node.metadata, ETCD_FINALIZER);
    }
  });
}
