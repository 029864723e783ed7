import { z } from 'zod';
import { type Block, bullets, listed } from '../src/common/blocks.ts';
import { count } from '../src/common/format.ts';
import { allGuests, findGuest } from '../src/config/inventory.ts';
import { shortPath } from '../src/nix/closure.ts';
import { readMicrovm } from '../src/nix/microvm.ts';
import type { Memo, Plan } from '../src/runs/api/index.ts';
import { done, Recovered, skipped } from '../src/runs/api/index.ts';
import { removalOf } from '../src/state/removals.ts';
import { type Build, buildRunner, describeCommit, pinCommit } from './steps/nix/build.ts';
import { shipToHosts } from './steps/nix/copy.ts';
import {
  observeReplacement,
  type Replacement,
  requireRecovered,
  restartOnRunner,
  touchesGuest,
  type Wanted,
  wantedFrom,
} from './steps/nix/replace-runner.ts';
import { hostActivationWarning, planReplacement } from './steps/nix/replacement-plan.ts';
import {
  askOnlyIfNew,
  awaitLonghorn,
  describeRisks,
  downtimeIn,
  inRolloutOrder,
  termsOf,
  unwellVolumes,
  withPeersGate,
} from './steps/rolling.ts';
import type { Context, Runbook, RunContext, Step } from './world.ts';

const input = z.object({
  cluster: z.string(),
  guests: z.array(z.string()).optional(),
  ref: z.string().optional(),
});
type Input = z.output<typeof input>;

interface Rollout {
  /** In order. */
  due: Replacement[];
  current: Replacement[];
  /** Absent if the API is down. */
  unwellVolumes?: string[];
}

/** A guest that someone stopped stays so, unless the command names it. */
async function choose(
  { world }: Context,
  { cluster, guests }: Input,
): Promise<{ chosen: string[]; leftOut: string[] }> {
  const [chosen, leftOut]: [string[], string[]] = [[], []];
  for (const { name, node, host } of allGuests(world.config).filter(
    (guest) => guest.cluster === cluster && (guests?.includes(guest.name) ?? true),
  )) {
    if (await removalOf(world.config, cluster, node).read()) leftOut.push(`${name} was removed`);
    else if (!guests && (await readMicrovm(world.ssh(host), name)).isStopped)
      leftOut.push(`${name} is stopped`);
    else chosen.push(name);
  }
  return { chosen, leftOut };
}

async function observe(context: Context, cluster: string, builds: Map<string, Build>): Promise<Rollout> {
  const { world } = context;
  const ordered = inRolloutOrder(
    [...builds.keys()].map((name) => findGuest(world.config, name)),
    await world.cluster(cluster).etcd.observe(),
  );
  const all = await Promise.all(
    ordered.map(({ name }) => observeReplacement(context, name, wantedFrom(builds.get(name) as Build))),
  );
  const volumes = await unwellVolumes(world.cluster(cluster)).catch(() => undefined);
  return {
    due: all.filter(({ isCurrent }) => !isCurrent),
    current: all.filter(({ isCurrent }) => isCurrent),
    unwellVolumes: volumes?.map(({ key }) => key),
  };
}

function plan(intro: Block[], leftOut: string[], { due, current }: Rollout): Plan | undefined {
  if (due.length === 0) return undefined;
  const line = ({ subject, wanted, diff, verdict }: Replacement): string =>
    `${subject.name}${verdict?.order.includes('move-leader') ? ' (leader)' : ''}: ${diff?.changes[0] ?? shortPath(wanted.runner)}${diff && diff.changes.length > 1 ? `, and ${diff.changes.length - 1} more` : ''}`;
  return {
    blocks: [
      { heading: `Roll out ${count(due.length, 'guest')}?` },
      ...intro,
      ...describeRisks(due),
      { heading: 'One at a time' },
      ...bullets(due.map(line), due.length),
      ...listed('Skipped:', [...current.map(({ subject }) => `${subject.name} is current`), ...leftOut], 8),
      '',
      'Each is drained and gated. The first to fail is rolled back, and stops the rest.',
    ],
    label: 'Confirm rollout',
    downtimeIn: downtimeIn(due),
    laterSteps: due.flatMap(restartOnRunner),
    boundTo: {
      runners: due.map(({ subject, wanted }) => `${subject.name} ${wanted.runner}`).sort(),
      terms: termsOf(due),
    },
  };
}

async function restartGuest(
  run: RunContext,
  id: string,
  guest: string,
  wanted: Wanted,
  approved: string[],
): Promise<Replacement> {
  const { facts, steps } = await run.phase<Replacement>({
    id,
    async observe(context) {
      const seen = await observeReplacement(context, guest, wanted);
      return await withPeersGate(context.world.cluster(seen.subject.cluster), seen);
    },
    touches: touchesGuest,
    plan: (seen) => askOnlyIfNew(planReplacement(seen), termsOf([seen]), approved),
    steps: restartOnRunner,
  });
  await requireRecovered(run.world, facts, steps);
  return facts;
}

async function isRollbackWanted(
  run: RunContext,
  failure: Recovered,
  updated: Replacement[],
): Promise<boolean> {
  const wanted: Memo<boolean> = { key: 'wanted' };
  const names = updated.map(({ subject }) => subject.name);
  const step: Step = {
    id: 'offer',
    title: 'Roll back the earlier guests',
    effect: 'read',
    async act(context) {
      const answer =
        context.answerTo('offer', names) ??
        (await context.ask({
          key: 'offer',
          covers: names,
          blocks: [
            { heading: 'The rollout has stopped' },
            failure.message,
            'That guest has been put back. These are on the new release:',
            ...bullets(names, names.length),
            'Roll them back too, one at a time?',
          ],
          choices: [
            { id: 'roll-back', label: 'Confirm rollback', style: 'danger' },
            { id: 'decline', label: 'Leave them', style: 'plain' },
          ],
        }));
      await context.remember(wanted, answer === 'roll-back');
      return answer === 'roll-back' ? done(`Rolling back ${names.join(', ')}`) : skipped('declined');
    },
  };
  return (
    (await run.phase({ id: 'offer-rollback', observe: async () => null, steps: () => [step] })).recall(
      wanted,
    ) ?? false
  );
}

export const rollout: Runbook<Input> = {
  name: 'rollout',
  version: 2,
  kind: 'change',
  input,
  title: () => 'Rollout',

  async run(run, given) {
    const { cluster } = given;
    const pinned = await pinCommit(run, cluster, given.ref);
    const { chosen, leftOut } = (
      await run.phase({ id: 'choose', observe: (context) => choose(context, given), steps: () => [] })
    ).facts;
    const builds = new Map<string, Build>();
    for (const guest of chosen) builds.set(guest, await buildRunner(run, guest, pinned));

    const { facts } = await run.phase<Rollout>({
      id: 'rollout',
      observe: (context) => observe(context, cluster, builds),
      touches: ({ due }) => [{ cluster }, ...due.flatMap(touchesGuest)],
      plan: (seen) => plan([describeCommit(pinned)], leftOut, seen),
      steps: ({ due }) =>
        due.length > 0
          ? [
              shipToHosts(
                due.map(({ subject, wanted, previous }) => ({ subject, runner: wanted.runner, previous })),
              ),
            ]
          : [],
    });
    if (facts.due.length > 0)
      await run.showBoard(
        facts.due.map(({ subject: { name: guest } }) => ({
          label: guest,
          phase: `replace-${guest}`,
          undo: `undo-${guest}`,
        })),
      );

    const approved = termsOf(facts.due);
    const updated: Replacement[] = [];
    try {
      for (const { subject, wanted } of facts.due) {
        updated.push(await restartGuest(run, `replace-${subject.name}`, subject.name, wanted, approved));
        if (facts.unwellVolumes)
          await awaitLonghorn(run, run.world.cluster(cluster), subject.name, facts.unwellVolumes);
      }
    } catch (error) {
      const undoable = updated.filter(
        ({ previous, wanted }) => previous !== undefined && previous !== wanted.runner,
      );
      if (!(error instanceof Recovered) || error.trouble.kind === 'cancel' || undoable.length === 0)
        throw error;
      if (!(await isRollbackWanted(run, error, undoable))) throw error;
      // The same terms as on the way there, but for the runner that is booted now.
      const terms = [
        ...approved,
        ...termsOf(undoable.map((guest) => ({ ...guest, vm: { ...guest.vm, booted: guest.wanted.runner } }))),
      ];
      for (const { subject, previous = '' } of undoable.toReversed()) {
        await restartGuest(
          run,
          `undo-${subject.name}`,
          subject.name,
          { runner: previous, verb: 'Roll back' },
          terms,
        );
      }
      throw error;
    }

    const behind = [
      ...new Set(
        [...updated, ...facts.current]
          .filter((guest) => hostActivationWarning(guest).length > 0)
          .map(({ subject }) => subject.host),
      ),
    ].sort();
    return {
      blocks: [
        updated.length > 0
          ? `${count(updated.length, 'guest')} rolled out at ${pinned.commit.slice(0, 7)}.`
          : `No guest is behind ${pinned.commit.slice(0, 7)}. Nothing to do.`,
        ...listed('Left out:', leftOut, 8),
        ...(behind.length > 0
          ? [
              '⚠️ Until these hosts are switched, their next boot or activation undoes it:',
              ...behind.map((host) => ({
                code: `/host switch host:${host} ref:${pinned.commit.slice(0, 12)}`,
              })),
            ]
          : []),
      ],
      result: {
        commit: pinned.commit,
        updated: updated.map(({ subject }) => subject.name),
        current: facts.current.map(({ subject }) => subject.name),
        hostsBehind: behind,
      },
    };
  },
};
