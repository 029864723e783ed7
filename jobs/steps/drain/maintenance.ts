import { bullets } from '../../../src/common/blocks.ts';
import { count, formatDuration } from '../../../src/common/format.ts';
import {
  DRAIN_ATTEMPT_MS,
  hasMaintenanceMarks,
  leaveMaintenance,
  maintenanceOf,
  requestMaintenance,
  whyNoMaintenance,
} from '../../../src/kube/harvester/nodes.ts';
import { listNodes } from '../../../src/kube/nodes.ts';
import { fullName, type Node } from '../../../src/kube/objects.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { explainBlockers } from './blockers.ts';
import { listStillMoving } from './evict.ts';
import type { DrainFacts } from './facts.ts';
import { lookAtNode, podsLeft } from './look.ts';
import { apiFor, type ClusterNode, readIfPresent, readPlannedNode } from './node.ts';
import { askAboutStuckDrain, clearLosses } from './questions.ts';
import { fatesOfVms, vmLabel } from './vm-fates.ts';

const requested: Memo<true> = { key: 'maintenance-requested' };
/** When a request was withdrawn that Harvester may have been acting on. */
const withdrawnAt: Memo<number> = { key: 'maintenance-withdrawn' };

const ATTEMPT = formatDuration(DRAIN_ATTEMPT_MS);

async function refusalOf(step: StepContext, target: ClusterNode): Promise<string | undefined> {
  const nodes = await listNodes(apiFor(step, target));
  const node = nodes.find(({ metadata }) => metadata.uid === target.uid);
  return node && whyNoMaintenance(node, nodes);
}

async function withdraw(step: StepContext, target: ClusterNode, node: Node): Promise<void> {
  const mayBeDraining =
    maintenanceOf(node) === 'requested' && (step.recall(requested) || !(await refusalOf(step, target)));
  if (mayBeDraining) await step.remember(withdrawnAt, Date.now());
  await leaveMaintenance(apiFor(step, target), node);
}

const mayStillEvict = (step: StepContext): boolean =>
  Date.now() - (step.recall(withdrawnAt) ?? 0) < DRAIN_ATTEMPT_MS;

/** Harvester's own drain. Whatever it leaves, or refuses, the drain after this step takes by hand. */
export function enterMaintenance(target: ClusterNode, facts: DrainFacts): Step {
  const { force, timeoutMs } = facts;
  return {
    id: 'maintenance',
    title: `Put ${target.name} in maintenance mode`,
    effect: 'reversible',
    timeoutMs,
    undo: [endMaintenance(target), listStillMoving(target)],
    carriesOn: `Harvester goes on draining ${target.name} by itself. Only a cancel ends that, within ${ATTEMPT}.`,
    async guard(step) {
      const state = maintenanceOf(await readPlannedNode(step, target));
      if (state === 'completed' && !step.recall(requested)) return skipped('it is so already');
      if (state !== 'off' || step.recall(requested)) return undefined;
      // Harvester's drain would delete or shut down these without asking.
      const api = apiFor(step, target);
      const look = await lookAtNode(step, target);
      const vms = await fatesOfVms(api, look.evict, await listNodes(api), {
        force: false,
        mayUseMaintenance: true,
      });
      const unnamed = vms.filter(({ fate }) => fate !== 'migrates').map(vmLabel);
      if (unnamed.length > 0) return skipped(`${unnamed.join(', ')} won't migrate, so it is drained by hand`);
      if (look.refuse.length > 0 && !force)
        return skipped('a pod has no controller, so it is drained by hand');
      return await clearLosses(step, target, facts, look);
    },
    async act(step) {
      const api = apiFor(step, target);
      const node = await readPlannedNode(step, target);
      const state = maintenanceOf(node);
      if (state === 'completed') return done(`${target.name} is in maintenance mode`);
      const refusal = await refusalOf(step, target);
      // Before 1.7 a refused request stays, and would start a drain whenever the refusal ends.
      if (refusal && state === 'requested') await withdraw(step, target, node);
      if (refusal && state === 'off' && !step.recall(requested))
        return warned(`Harvester would refuse (${refusal}). Draining by hand`);
      if (refusal || (state === 'off' && step.recall(requested)))
        return warned(
          `Harvester refused (${refusal ?? 'it gives the reason only in its own log'}). Draining by hand`,
        );
      if (state === 'off') await requestMaintenance(api, target);
      await step.remember(requested, true);
      return retry(
        `Harvester is draining: ${count(podsLeft(await lookAtNode(step, target)).length, 'pod')} left`,
      );
    },
    async onTimeout(step) {
      const blockers = await explainBlockers(
        apiFor(step, target),
        podsLeft(await lookAtNode(step, target)).map((pod) => ({ pod })),
        facts.strandedReplicas,
      );
      return await askAboutStuckDrain(step, target, {
        blockers:
          blockers.length > 0
            ? blockers
            : ['No pod is left, but Harvester has not marked the node as in maintenance.'],
      });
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
      return !node || !(hasMaintenanceMarks(node) || mayStillEvict(step));
    },
    async act(step) {
      const node = await readPlannedNode(step, target);
      if (hasMaintenanceMarks(node)) await withdraw(step, target, node);
      if (hasMaintenanceMarks(await readPlannedNode(step, target))) return retry('it is still marked');
      const exposed = mayStillEvict(step) ? podsLeft(await lookAtNode(step, target)) : [];
      if (exposed.length === 0) return done(`Took ${target.name} out of maintenance mode`);
      return warned(
        [
          `the request is withdrawn, but Harvester may go on evicting these for up to ${ATTEMPT}:`,
          ...bullets(exposed.map(fullName), 5),
        ].join('\n'),
      );
    },
  };
}
