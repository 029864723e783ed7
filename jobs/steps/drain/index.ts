import type { Step } from '../../world.ts';
import { uncordonNode } from './cordon.ts';
import { confirmNewLosses, evictPods, moveSharedReplicas } from './evict.ts';
import type { DrainFacts } from './facts.ts';
import { vmLosses } from './losses.ts';
import { endMaintenance, enterMaintenance } from './maintenance.ts';
import type { ClusterNode } from './node.ts';
import type { VmFate } from './vm-fates.ts';
import { locateVms, startVms, stopVms } from './vms.ts';

const toShutDown = ({ vms }: DrainFacts): VmFate[] => vms.filter(({ fate }) => fate === 'shuts-down');

/** The drain of a cordoned node: the VMs that the plan named, maintenance mode on Harvester, then the evictions. */
export function emptyNode(target: ClusterNode, facts: DrainFacts, skipLabel?: string): Step[] {
  const drain = { target, facts, skipLabel };
  const stopped = toShutDown(facts);
  const restarted = stopped.filter(({ restarts }) => restarts === 'after-drain');
  const moving = [...facts.vms.filter(({ fate }) => fate === 'migrates'), ...restarted];
  const shutDown: Step = {
    ...stopVms(target, stopped, facts.timeoutMs),
    effect: 'reversible',
    destroys: vmLosses(stopped),
    // The cordon goes first, since this node may be the only one that they fit on.
    undo: [uncordonNode(target), startVms(target, stopped)],
  };
  if (facts.staysInPlace) return stopped.length > 0 ? [shutDown] : [];
  return [
    confirmNewLosses(drain),
    ...(stopped.length > 0 ? [shutDown] : []),
    ...(facts.usesMaintenance ? [moveSharedReplicas(drain), enterMaintenance(target, facts)] : []),
    evictPods(drain),
    ...(restarted.length > 0 ? [{ ...startVms(target, restarted), makesSafe: true }] : []),
    ...(moving.length > 0 ? [locateVms(target, moving)] : []),
  ];
}

/** After the node has been restarted. The VMs that are marked for it start again. */
export function undoDrain(
  target: ClusterNode,
  facts: DrainFacts | undefined,
  cordon: 'ours' | 'anyone',
): Step[] {
  const marked = (facts ? toShutDown(facts) : []).filter(
    ({ restarts }) => restarts && restarts !== 'after-drain',
  );
  return [
    ...(facts?.usesMaintenance ? [endMaintenance(target)] : []),
    ...(facts?.staysInPlace ? [] : [uncordonNode(target, cordon)]),
    ...(marked.length > 0 ? [{ ...startVms(target, marked), id: 'start-marked-vms' }] : []),
  ];
}
