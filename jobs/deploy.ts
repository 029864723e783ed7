import { z } from 'zod';
import { listed } from '../src/common/blocks.ts';
import { findGuest } from '../src/config/inventory.ts';
import { switchHost } from './problems/buttons.ts';
import { type Build, buildRunner, pinCommit } from './steps/nix/build.ts';
import { copyAhead } from './steps/nix/copy.ts';
import { nameRelease } from './steps/nix/deployments.ts';
import { checkNotRemoved } from './steps/nix/removed-nodes.ts';
import {
  observeReplacement,
  type Replacement,
  replaceRunner,
  requireRecovered,
  touchesGuest,
  wantedFrom,
} from './steps/nix/replace-runner.ts';
import { hostActivationWarning, planReplacement } from './steps/nix/replacement-plan.ts';
import { explainRollback } from './steps/nix/rolled-back.ts';
import type { Runbook } from './world.ts';

const input = z.object({ guest: z.string(), ref: z.string().optional(), rejoin: z.boolean().default(false) });

function describeCurrent({ subject, vm, liftsCordon }: Replacement, build: Build): string[] {
  const drift =
    vm.current && vm.current !== build.runner
      ? [`⚠️ Its next restart would boot another runner, where "current" points.`]
      : [];
  return [
    `${subject.name} already runs ${nameRelease(build.flake)}. ${liftsCordon ? 'Its cordon is lifted.' : 'Nothing to do.'}`,
    ...drift,
  ];
}

export const deploy: Runbook<z.output<typeof input>> = {
  name: 'deploy',
  version: 2,
  kind: 'change',
  input,
  title: ({ guest }) => `Deploy ${guest}`,

  async run(run, { guest, ref, rejoin }) {
    const { cluster } = findGuest(run.world.config, guest);
    const pinned = await pinCommit(run, cluster, ref);
    const build = await buildRunner(run, guest, pinned);
    const { facts, steps } = await run
      .phase<Replacement>({
        id: `replace-${guest}`,
        async observe(context) {
          const removal = await checkNotRemoved(context.world, guest, rejoin);
          const replacement = await observeReplacement(context, guest, wantedFrom(build));
          return { ...replacement, warnings: [...removal, ...replacement.warnings] };
        },
        touches: touchesGuest,
        plan: planReplacement,
        headStart: (context, seen) => copyAhead(context, [seen]),
        steps: replaceRunner,
      })
      .catch((error) => explainRollback(run.world, guest, pinned, error));

    const failing = await requireRecovered(run.world, facts, steps);
    const reverts = hostActivationWarning(facts);
    return {
      blocks: [
        ...(facts.isCurrent ? describeCurrent(facts, build) : [`${guest} now runs ${nameRelease(pinned)}.`]),
        ...listed('⚠️ Still failing:', failing),
        ...listed('Skipped:', facts.isCurrent ? [] : facts.skipped),
        ...(facts.node?.wasCordoned && !facts.liftsCordon
          ? [`${facts.node.name} was cordoned before this run, and still is.`]
          : []),
        ...reverts,
        ...(reverts.length > 0 ? [switchHost(facts.subject.host, pinned.commit)] : []),
      ],
      result: {
        guest,
        host: facts.subject.host,
        commit: pinned.commit,
        runner: build.runner,
        previous: facts.previous ?? null,
        changed: !facts.isCurrent,
      },
    };
  },
};
