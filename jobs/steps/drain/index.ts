import type { Step } from '../../world.ts';
import { cordonNode, uncordonNode } from './cordon.ts';
import { confirmNewLosses, drainNode, listStillMoving } from './evict.ts';
import type { DrainFacts, VmFate } from './facts.ts';
import { endMaintenance, enterMaintenance } from './maintenance.ts';
import type { ClusterNode } from './node.ts';
import { startVms, stopVms } from './vms.ts';

const toShutDown = ({ vms }: DrainFacts): VmFate[] => vms.filter(({ fate }) => fate === 'shuts-down');

/** The whole drain: cordon, the VMs that the plan named, maintenance mode on Harvester, then the evictions. */
export function emptyNode(target: ClusterNode, facts: DrainFacts, timeoutMs: number): Step[] {
  const stopped = toShutDown(facts);
  const restarted = stopped.filter(({ restarts }) => restarts === 'after-drain');
  return [
    cordonNode(target),
    confirmNewLosses(target, facts),
    ...(stopped.length > 0 ? [stopVms(target, stopped, timeoutMs)] : []),
    ...(facts.usesMaintenance ? [enterMaintenance(target, facts, timeoutMs)] : []),
    drainNode(target, facts),
    ...(restarted.length > 0 ? [startVms(target, restarted)] : []),
  ];
}

export function undoDrain(
  target: ClusterNode,
  facts: DrainFacts,
  hasBegun: (stepId: string) => boolean,
): Step[] {
  return [
    ...(hasBegun('maintenance') ? [endMaintenance(target)] : []),
    ...(hasBegun('cordon') ? [uncordonNode(target)] : []),
    ...(hasBegun('stop-vms') ? [startVms(target, toShutDown(facts))] : []),
    ...(hasBegun('maintenance') || hasBegun('drain') ? [listStillMoving(target)] : []),
  ];
}

/** After the node has been restarted. The VMs that are marked for it start again. */
export function returnNode(target: ClusterNode, facts: DrainFacts): Step[] {
  const marked = toShutDown(facts).filter(({ restarts }) => restarts === 'at-uncordon');
  return [
    ...(facts.usesMaintenance ? [endMaintenance(target)] : []),
    uncordonNode(target),
    ...(marked.length > 0 ? [{ ...startVms(target, marked), id: 'start-marked-vms' }] : []),
  ];
}
