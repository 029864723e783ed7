import { count } from '../../../src/common/format.ts';
import {
  hasMaintenanceMarks,
  leaveMaintenance,
  maintenanceOf,
  requestMaintenance,
} from '../../../src/kube/harvester/nodes.ts';
import { isServer, listNodes } from '../../../src/kube/nodes.ts';
import type { Node } from '../../../src/kube/objects.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';
import { explainBlockers } from './blockers.ts';
import { askAboutStuckDrain, listStillMoving, podsToDrain } from './evict.ts';
import { type DrainFacts, fatesOfVms, vmLabel } from './facts.ts';
import { apiFor, type ClusterNode, readIfPresent, readPlannedNode } from './node.ts';

const requested: Memo<true> = { key: 'maintenance-requested' };

function likelyReason(node: Node, nodes: Node[]): string {
  const available = nodes.filter((other) => isServer(other) && maintenanceOf(other) === 'off').length;
  return isServer(node) && available !== 3
    ? `it wants exactly three control-plane nodes in service, and there are ${available}`
    : 'it gives the reason only in its own log';
}

/** Harvester's own drain. Whatever it leaves, or refuses, the drain after this step takes by hand. */
export function enterMaintenance(target: ClusterNode, { force, timeoutMs }: DrainFacts): Step {
  return {
    id: 'maintenance',
    title: `Put ${target.name} in maintenance mode`,
    effect: 'reversible',
    timeoutMs,
    undo: [endMaintenance(target), listStillMoving(target)],
    carriesOn: `Harvester goes on draining ${target.name} by itself. Only a cancel ends that.`,
    async guard(step) {
      const state = maintenanceOf(await readPlannedNode(step, target));
      if (state === 'completed' && !step.recall(requested)) return skipped('it is so already');
      if (state !== 'off' || step.recall(requested)) return undefined;
      // Harvester's drain would delete or shut down these without asking.
      const api = apiFor(step, target);
      const { evict, refuse } = await podsToDrain(step, target, force);
      const vms = await fatesOfVms(api, evict, await listNodes(api), {
        force: false,
        mayUseMaintenance: true,
      });
      const unnamed = vms.filter(({ fate }) => fate !== 'migrates').map(vmLabel);
      if (unnamed.length > 0) return skipped(`${unnamed.join(', ')} won't migrate, so it is drained by hand`);
      return refuse.length > 0 ? skipped('a pod has no controller, so it is drained by hand') : undefined;
    },
    async act(step) {
      const api = apiFor(step, target);
      const node = await readPlannedNode(step, target);
      const state = maintenanceOf(node);
      if (state === 'completed') return done(`${target.name} is in maintenance mode`);
      if (state === 'off' && step.recall(requested))
        return warned(`Harvester refused (${likelyReason(node, await listNodes(api))}). Draining by hand`);
      if (state === 'off') await requestMaintenance(api, target);
      await step.remember(requested, true);
      return retry(
        `Harvester is draining: ${count((await podsToDrain(step, target, true)).evict.length, 'pod')} left`,
      );
    },
    async onTimeout(step) {
      const { evict } = await podsToDrain(step, target, true);
      const blockers = await explainBlockers(
        apiFor(step, target),
        evict.map((pod) => ({ pod })),
      );
      return await askAboutStuckDrain(
        step,
        target,
        blockers.length > 0
          ? blockers
          : ['No pod is left, but Harvester has not marked the node as in maintenance.'],
      );
    },
  };
}

export function endMaintenance(target: ClusterNode): Step {
  return {
    id: 'end-maintenance',
    title: `Take ${target.name} out of maintenance mode`,
    effect: 'reversible',
    async isDone(step) {
      const node = await readIfPresent(step, target);
      return !node || !hasMaintenanceMarks(node);
    },
    async act(step) {
      await leaveMaintenance(apiFor(step, target), await readPlannedNode(step, target));
      return hasMaintenanceMarks(await readPlannedNode(step, target))
        ? retry('it is still marked')
        : done(`Took ${target.name} out of maintenance mode`);
    },
  };
}
