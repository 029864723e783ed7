import type { KubeApi } from '../../src/kube/api.ts';
import {
  KUBEVIRT,
  listInstances,
  listVms,
  STOPPED_FOR,
  STRATEGY_LABEL,
} from '../../src/kube/kubevirt/vms.ts';
import { isControlPlane, isEtcdNode, listNodes, nodePath } from '../../src/kube/nodes.ts';
import { controllerOf, fullName, isTrue, type Node, type Pod } from '../../src/kube/objects.ts';
import type { Webhook } from './webhooks.ts';

const [REQUESTED, FORCED, STATUS] = ['drain-requested', 'drain-forced', 'maintain-status'].map(
  (name) => `harvesterhci.io/${name}`,
) as [string, string, string];

export function lastNodeWebhook(api: KubeApi): Webhook {
  return {
    name: 'validator.harvesterhci.io',
    rule: { apiGroups: [''], resources: ['nodes'], operations: ['UPDATE'] },
    onlyIf: 'has(object.spec.unschedulable) && !has(oldObject.spec.unschedulable)',
    async admit({ name }) {
      const isAnotherAvailable = (await listNodes(api)).some(
        (node) => node.metadata.name !== name && isTrue(node, 'Ready') && !node.spec.unschedulable,
      );
      return isAnotherAvailable
        ? undefined
        : { code: 400, message: "can't enable maintenance mode or cordon on the last available node" };
    },
  };
}

/** Harvester's maintenance mode. It refuses by dropping the request, without a word. */
export async function reconcileMaintenance(api: KubeApi, nodes: Node[], pods: Pod[]): Promise<void> {
  for (const node of nodes) {
    const { name, annotations, resourceVersion } = node.metadata;
    if (!(REQUESTED in annotations) && annotations[STATUS] !== 'running') continue;
    const annotate = (changes: object): Promise<void> =>
      api.merge(nodePath(name), { metadata: { resourceVersion, annotations: changes } });
    const instances = ((await listInstances(api)) ?? []).filter(({ status }) => status.nodeName === name);
    if (!(REQUESTED in annotations)) {
      if (instances.length === 0) await annotate({ [STATUS]: 'completed' });
      continue;
    }

    const isManagement = (other: Node): boolean => isControlPlane(other) || isEtcdNode(other);
    const inService = nodes.filter((other) => isManagement(other) && !(STATUS in other.metadata.annotations));
    const vms = (await listVms(api)).filter((vm) =>
      instances.some((instance) => fullName(instance) === fullName(vm)),
    );
    const isShutDownAnyway = (label: string): boolean =>
      vms.some((vm) => fullName(vm) === label && /^Shutdown/.test(vm.metadata.labels[STRATEGY_LABEL] ?? ''));
    const blocking = instances
      .filter((instance) => !isTrue(instance, 'LiveMigratable'))
      .map(fullName)
      .filter((label) => !isShutDownAnyway(label));
    if ((isManagement(node) && inService.length !== 3) || (blocking.length > 0 && !(FORCED in annotations))) {
      await annotate({ [REQUESTED]: null, [FORCED]: null });
      continue;
    }

    for (const vm of vms.filter(
      (candidate) => blocking.includes(fullName(candidate)) || isShutDownAnyway(fullName(candidate)),
    )) {
      const marks = isShutDownAnyway(fullName(vm)) ? { [STOPPED_FOR]: name } : {};
      await api.merge(`${KUBEVIRT}/namespaces/${vm.metadata.namespace}/virtualmachines/${vm.metadata.name}`, {
        metadata: { annotations: marks },
        spec: { runStrategy: 'Halted' },
      });
    }
    const left = pods.filter((pod) => pod.spec.nodeName === name && controllerOf(pod)?.kind !== 'DaemonSet');
    if (!node.spec.unschedulable) await api.merge(nodePath(name), { spec: { unschedulable: true } });
    else if (left.length === 0) await annotate({ [REQUESTED]: null, [FORCED]: null, [STATUS]: 'running' });
    for (const { metadata } of left.filter((pod) => !pod.metadata.deletionTimestamp)) {
      const body = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: metadata.name } };
      await api
        .send('POST', `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}/eviction`, { body })
        .catch(() => undefined);
    }
  }
}
