import type { KubeApi } from '../../../src/kube/api.ts';
import { isFinished } from '../../../src/kube/drain/filters.ts';
import { whyItCannotMigrate } from '../../../src/kube/kubevirt/migration.ts';
import { listInstances, listVms, STRATEGY_LABEL, type VmName, vmOf } from '../../../src/kube/kubevirt/vms.ts';
import { fullName, type Node, type Pod } from '../../../src/kube/objects.ts';
import { admits, selectsNode } from '../../../src/kube/scheduling/selectors.ts';

export interface VmFate extends VmName {
  /** Of the VirtualMachine. Absent for a bare instance, which can't be stopped and started again. */
  uid?: string;
  fate: 'migrates' | 'shuts-down' | 'stays' | 'is-down';
  reason?: string;
  restarts?: 'after-drain' | 'at-uncordon' | 'after-reboot';
}

export interface VmRules {
  /** Shut down VMs that can't migrate. */
  force: boolean;
  mayUseMaintenance: boolean;
  /** The node is being removed, so it is never uncordoned. */
  isForGood?: boolean;
  isSilent?: boolean;
}

export const vmLabel = ({ namespace, name }: VmName): string => `${namespace}/${name}`;

/** As its maintenance strategy says, where that can work. */
function restartOf(strategy: string, canRunElsewhere: boolean, isForGood = false): VmFate['restarts'] {
  if (!strategy.startsWith('ShutdownAndRestart')) return undefined;
  if (canRunElsewhere && (isForGood || strategy === 'ShutdownAndRestartAfterEnable')) return 'after-drain';
  return isForGood ? undefined : 'at-uncordon';
}

/** What a drain would do to each VM that these pods run. */
export async function fatesOfVms(
  api: KubeApi,
  pods: Pod[],
  nodes: Node[],
  { force, mayUseMaintenance, isForGood, isSilent }: VmRules,
): Promise<VmFate[]> {
  if (!pods.some(vmOf)) return [];
  const [instances = [], vms] = await Promise.all([listInstances(api), listVms(api)]);
  const fates = pods.flatMap((pod): VmFate[] => {
    const name = isFinished(pod) ? undefined : vmOf(pod);
    const instance =
      name &&
      instances.find(
        (candidate) =>
          fullName(candidate) === vmLabel(name) && candidate.status.nodeName === pod.spec.nodeName,
      );
    if (!name || !instance) return [];
    const vm = vms.find((candidate) => fullName(candidate) === vmLabel(name));
    const strategy = vm?.metadata.labels[STRATEGY_LABEL] ?? '';
    const basics = { ...name, uid: vm?.metadata.uid };
    if (isSilent) return [{ ...basics, fate: 'is-down' }];
    if (mayUseMaintenance && strategy.startsWith('Shutdown')) {
      const canRunElsewhere = nodes.some(
        (node) => node.metadata.name !== pod.spec.nodeName && admits(node, pod) && selectsNode(pod, node),
      );
      return [
        {
          ...basics,
          fate: 'shuts-down',
          reason: `its strategy is ${strategy}`,
          restarts: restartOf(strategy, canRunElsewhere, isForGood),
        },
      ];
    }
    const reason = whyItCannotMigrate(instance, pod, nodes);
    return [{ ...basics, fate: !reason ? 'migrates' : force && vm ? 'shuts-down' : 'stays', reason }];
  });
  return fates.sort((a, b) => vmLabel(a).localeCompare(vmLabel(b)));
}

/** Those that a drain shuts down, and doesn't start again. */
export const leftOff = (vms: VmFate[]): string[] =>
  vms.filter(({ fate, restarts }) => fate === 'shuts-down' && restarts !== 'after-drain').map(vmLabel);
