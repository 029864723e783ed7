import { z } from 'zod';
import { type Block, bullets, button, listed, listedInFull } from '../src/common/blocks.ts';
import { count } from '../src/common/format.ts';
import { findGuest } from '../src/config/inventory.ts';
import type { Memo, Plan } from '../src/runs/api/index.ts';
import { done, Recovered, skipped } from '../src/runs/api/index.ts';
import { switchHost } from './problems/buttons.ts';
import { type Build, buildRunner, describeCommit, pinCommit } from './steps/nix/build.ts';
import { copyAhead } from './steps/nix/copy.ts';
import { nameRelease } from './steps/nix/deployments.ts';
import { chooseGuests, observeTurn, restartGuest, type Updated } from './steps/nix/guest-turn.ts';
import { type Replacement, restartOnRunner, touchesGuest, wantedFrom } from './steps/nix/replace-runner.ts';
import { hostActivationWarning } from './steps/nix/replacement-plan.ts';
import { guardVersions, isServerUpgrade } from './steps/nix/versions.ts';
import { stillCordoned } from './steps/reboot/conclusion.ts';
import { describeRisks, describeTurn, downtimeIn, inRolloutOrder, termsOf } from './steps/rolling.ts';
import { awaitStorage, describeUnwellStorage, type UnwellStorage, unwellStorage } from './steps/storage.ts';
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
  unwellStorage: UnwellStorage;
}

async function observe(context: Context, cluster: string, builds: Map<string, Build>): Promise<Rollout> {
  const { world } = context;
  const ordered = inRolloutOrder(
    [...builds.keys()].map((name) => findGuest(world.config, name)),
    await world.cluster(cluster).etcd.observe(),
  );
  const all = await Promise.all(
    ordered.map(({ name }) =>
      observeTurn(context, name, wantedFrom(builds.get(name) as Build), { isAhead: true }),
    ),
  );
  await guardVersions(
    world,
    all.map(({ version }) => [version]),
  );
  return {
    due: all.filter(({ isCurrent }) => !isCurrent),
    current: all.filter(({ isCurrent }) => isCurrent),
    unwellStorage: await unwellStorage(world.cluster(cluster)).catch(() => undefined),
  };
}

function plan(intro: Block[], leftOut: string[], { due, current, unwellStorage }: Rollout): Plan | undefined {
  if (due.length === 0) return undefined;
  const line = (guest: Replacement): string => {
    const [first = guest.diff ? 'rebuilt at the same versions' : 'its runner as built', ...more] =
      guest.diff?.changes ?? [];
    return `${guest.subject.name}: ${first}${more.length > 0 ? `, and ${more.length} more` : ''}; ${describeTurn([guest])}`;
  };
  return {
    blocks: [
      { heading: `Roll out ${count(due.length, 'guest')}?` },
      ...intro,
      ...due.flatMap(({ downgrade }) => downgrade).map((warning) => `⚠️ ${warning}`),
      ...describeRisks(due),
      ...describeUnwellStorage(unwellStorage),
      { heading: 'One at a time' },
      ...bullets(due.map(line), due.length),
      ...listed('Skipped:', [...current.map(({ subject }) => `${subject.name} is current`), ...leftOut], 8),
      '',
      'Each is drained and gated, and the next waits until the workloads are Ready again. The first to fail is rolled back, and stops the rest.',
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

/** The guests whose hosts still have another runner for them. */
const revertedByHost = (guests: Replacement[]): Replacement[] =>
  guests.filter((guest) => hostActivationWarning(guest).length > 0);
const hostsOf = (guests: Replacement[]): string[] =>
  [...new Set(guests.map(({ subject }) => subject.host))].sort();

function describeReverts(guests: Replacement[], commit: string): Block[] {
  const behind = revertedByHost(guests);
  if (behind.length === 0) return [];
  return [
    `⚠️ Until their hosts are switched, the next boot or activation reverts ${behind.map(({ subject }) => subject.name).join(', ')}.`,
    ...hostsOf(behind).map((host) => switchHost(host, commit)),
  ];
}

/** No switch is offered, since it would also bring the guests that the rollout didn't finish. */
const describeLeftUpdated = (guests: Replacement[]): Block[] =>
  listedInFull(
    "⚠️ These stay on the new release until their host's next boot or activation reverts them:",
    revertedByHost(guests).map(({ subject }) => `${subject.name}, on ${subject.host}`),
  );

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
            { heading: 'The rollout has stopped. Roll back the earlier guests?' },
            failure.message,
            ...failure.trouble.details.filter((block) => typeof block !== 'string'),
            'That guest has been put back. These are on the new release, and can go back:',
            ...bullets(names, names.length),
            'They would go back one at a time.',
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
  version: 3,
  kind: 'change',
  input,
  title: () => 'Rollout',
  // After a failure, the release must be fixed first.
  next: ({ cluster, ref }, { kind, left }) =>
    kind === 'cancel' && left.length > 0
      ? [
          button(
            'Roll out the rest',
            `/rollout cluster:${cluster} guests:${left.join(',')}${ref ? ` ref:${ref}` : ''}`,
          ),
        ]
      : [],

  async run(run, given) {
    const { cluster } = given;
    const pinned = await pinCommit(run, cluster, given.ref);
    const { chosen, leftOut } = (
      await run.phase({
        id: 'choose',
        observe: (context) => chooseGuests(context, cluster, given.guests),
        steps: () => [],
      })
    ).facts;
    const builds = new Map<string, Build>();
    for (const guest of chosen) builds.set(guest, await buildRunner(run, guest, pinned));

    const { facts } = await run.phase<Rollout>({
      id: 'rollout',
      observe: (context) => observe(context, cluster, builds),
      touches: ({ due }) => [{ cluster }, ...due.flatMap(touchesGuest)],
      plan: (seen) => plan([describeCommit(pinned)], leftOut, seen),
      headStart: (context, { due }) => copyAhead(context, due),
      steps: () => [],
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
    const updated: Updated[] = [];
    try {
      for (const { subject, wanted } of facts.due) {
        updated.push(await restartGuest(run, `replace-${subject.name}`, subject.name, wanted, approved));
        run.ifEndedEarly(describeLeftUpdated(updated));
        if (facts.unwellStorage)
          await awaitStorage(run, run.world.cluster(cluster), subject.name, facts.unwellStorage);
      }
    } catch (error) {
      const undoable = updated.filter(
        ({ previous, wanted, version }) =>
          previous !== undefined && previous !== wanted.runner && !isServerUpgrade(version),
      );
      if (!(error instanceof Recovered) || error.trouble.kind === 'cancel' || undoable.length === 0)
        throw error;
      if (!(await isRollbackWanted(run, error, undoable))) throw error;
      // The same terms as on the way there, but for the runner that is booted now.
      const terms = [
        ...approved,
        ...termsOf(undoable.map((guest) => ({ ...guest, vm: { ...guest.vm, booted: guest.wanted.runner } }))),
      ];
      let left = updated;
      for (const { subject, previous = '' } of undoable.toReversed()) {
        await restartGuest(
          run,
          `undo-${subject.name}`,
          subject.name,
          { runner: previous, verb: 'Roll back' },
          terms,
        );
        left = left.filter((guest) => guest.subject !== subject);
        run.ifEndedEarly(describeLeftUpdated(left));
      }
      throw error;
    }

    const all = [...updated, ...facts.current];
    return {
      blocks: [
        updated.length > 0
          ? `${count(updated.length, 'guest')} rolled out at ${nameRelease(pinned)}.`
          : `No guest is behind ${pinned.commit.slice(0, 7)}. Nothing to do.`,
        ...listed('Left out:', leftOut, 8),
        ...listed(
          '⚠️ Still failing:',
          updated.flatMap(({ stillFailing }) => stillFailing),
        ),
        ...stillCordoned(updated),
        ...describeReverts(all, pinned.commit),
      ],
      result: {
        commit: pinned.commit,
        updated: updated.map(({ subject }) => subject.name),
        current: facts.current.map(({ subject }) => subject.name),
        hostsBehind: hostsOf(revertedByHost(all)),
      },
    };
  },
};
