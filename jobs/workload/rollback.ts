import { listed } from '../../src/common/blocks.ts';
import { Refusal, raise } from '../../src/common/errors.ts';
import { count } from '../../src/common/format.ts';
import { hasStatus } from '../../src/kube/api.ts';
import { evictOnce } from '../../src/kube/drain/evict.ts';
import { listPods } from '../../src/kube/nodes.ts';
import type { Pod } from '../../src/kube/objects.ts';
import { whatUndoesRollback } from '../../src/kube/reconcilers.ts';
import { isServing, livePodsAmong } from '../../src/kube/replicas.ts';
import {
  imagesOf,
  isOn,
  listRevisions,
  type Revision,
  readTemplate,
  rollBackTo,
} from '../../src/kube/rollouts.ts';
import { done, type Plan, retry, skipped } from '../../src/runs/api/index.ts';
import type { Runbook, Step, World } from '../world.ts';
import {
  awaitResult,
  type Change,
  describeReplacement,
  lossesIn,
  nameOf,
  observeChange,
  planChange,
  readPlanned,
  requireRollsOut,
} from './rolling.ts';
import { labelOf, onlyOne, type Selection, selectAnyWorkloads, selection } from './selection.ts';

/** Without its template, which can hold secrets and so is never stored. */
type Named = Pick<Revision, 'uid' | 'number'> & { images: string[] };

type Rollback = Change & { from?: Named; to: Named };

async function observe(world: World, selected: Selection): Promise<Rollback> {
  const workload = onlyOne(await selectAnyWorkloads(world, selected), selected);
  requireRollsOut(workload);
  const change = await observeChange(world, selected, workload, whatUndoesRollback);
  const { kube } = world.cluster(selected.cluster);
  const [revisions, template] = await Promise.all([
    listRevisions(kube, change.target),
    readTemplate(kube, change.target),
  ]);
  const named = ({ uid, number, template: own }: Revision): Named => ({ uid, number, images: imagesOf(own) });
  const from = revisions.find((revision) => isOn(template, revision));
  const to =
    revisions.find((revision) => !isOn(template, revision)) ??
    raise(new Refusal(`${nameOf(change)} has no earlier revision to go back to.`));
  return { ...change, from: from && named(from), to: named(to) };
}

function plan(facts: Rollback): Plan {
  const { from, to, target } = facts;
  const changes = to.images.flatMap((image, index) =>
    image === from?.images[index] ? [] : `${from?.images[index] ?? '?'} → ${image}`,
  );
  return planChange(facts, {
    blocks: [
      { heading: `Roll ${nameOf(facts)} back to revision ${to.number}?` },
      ...(changes.length > 0
        ? listed('Its images change:', changes, 5)
        : ['Its images stay, and the rest of its pod template goes back.']),
      describeReplacement(facts),
      ...(target.kind === 'StatefulSet'
        ? ['Pods that are stuck on the later revision are evicted, since nothing else would replace them.']
        : []),
      'That restores its pods, and not their data, ConfigMaps or Secrets.',
    ],
    label: 'Confirm rollback',
    boundTo: [from?.uid, to.uid],
  });
}

/** A StatefulSet waits for a broken pod to turn Ready before it replaces any, even that one. */
function evictStuckPods(facts: Rollback): Step {
  const stuckPods = async (world: World): Promise<Pod[] | undefined> => {
    const workload = await readPlanned(world, facts);
    if (workload.status.observedGeneration < (workload.metadata.generation ?? 0)) return undefined;
    const pods = livePodsAmong(
      await listPods(world.cluster(facts.cluster).kube, facts.target.namespace),
      workload,
    );
    return pods.filter(
      (pod) =>
        !isServing(pod) && pod.metadata.labels['controller-revision-hash'] !== workload.status.updateRevision,
    );
  };
  return {
    id: 'evict-stuck',
    title: 'Evict the pods that are stuck',
    effect: 'reversible',
    async act({ world }) {
      const stuck = await stuckPods(world);
      if (!stuck) return retry('its controller has yet to see the change');
      try {
        for (const pod of stuck) await evictOnce(world.cluster(facts.cluster).kube, pod);
      } catch (error) {
        return hasStatus(error, 429) ? retry(error.message) : raise(error as Error);
      }
      return stuck.length > 0 ? done(`Evicted ${count(stuck.length, 'stuck pod')}`) : skipped();
    },
  };
}

function steps(facts: Rollback): Step[] {
  const { cluster, target, to } = facts;
  const readRevision = async (world: World): Promise<Revision> =>
    (await listRevisions(world.cluster(cluster).kube, target)).find(({ uid }) => uid === to.uid) ??
    raise(new Refusal(`Revision ${to.number} of ${nameOf(facts)} is gone.`));
  const isBack = async (world: World): Promise<boolean> =>
    isOn(await readTemplate(world.cluster(cluster).kube, target), await readRevision(world));
  const goBack: Step = {
    id: 'roll-back',
    title: `Roll ${nameOf(facts)} back to revision ${to.number}`,
    effect: 'reversible',
    destroys: lossesIn(facts),
    isDone: ({ world }) => isBack(world),
    async act({ world }) {
      await rollBackTo(world.cluster(cluster).kube, target, await readRevision(world));
      return done(`Gave ${nameOf(facts)} the template of revision ${to.number}`);
    },
  };
  return [
    goBack,
    ...(target.kind === 'StatefulSet' ? [evictStuckPods(facts)] : []),
    awaitResult(facts, { revision: true, stillHolds: isBack }),
  ];
}

export const workloadRollback: Runbook<Selection> = {
  name: 'workload-rollback',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input: selection,
  title: (selected) => `Roll back ${labelOf(selected)}`,

  async run(run, selected) {
    const { facts, steps: records } = await run.phase<Rollback>({
      id: 'rollback',
      observe: ({ world }) => observe(world, selected),
      touches: () => [{ cluster: selected.cluster, namespace: selected.namespace }],
      plan,
      steps,
    });
    return {
      blocks: [
        `${nameOf(facts)} is back on revision ${facts.to.number}.`,
        `${records.at(-1)?.note}.`,
        ...listed('⚠️ This may not last:', facts.undoers, 5),
      ],
      result: { ...facts.target, revision: facts.to.number, images: facts.to.images },
    };
  },
};
