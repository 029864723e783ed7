import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { observeRestart, VERBS } from '../steps/nix/installed-runner.ts';
import {
  isOnlyCordoned,
  type Replacement,
  replaceRunner,
  requireRecovered,
  touchesGuest,
} from '../steps/nix/replace-runner.ts';
import { hostActivationWarning, planReplacement } from '../steps/nix/replacement-plan.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ guest: z.string(), action: z.enum(['start', 'restart', 'rollback']) });

const OUTCOMES = { start: 'has started', restart: 'has restarted', rollback: 'is rolled back' };

/** A deploy without the build. */
export const guestRestart: Runbook<z.output<typeof input>> = {
  name: 'guest-restart',
  version: 2,
  kind: 'change',
  input,
  isRollback: ({ action }) => action === 'rollback',
  title: ({ guest, action }) => `${VERBS[action]} ${guest}`,

  async run(run, { guest, action }) {
    const { facts, steps } = await run.phase<Replacement>({
      id: `replace-${guest}`,
      observe: (context) => observeRestart(context, guest, action),
      touches: touchesGuest,
      plan: planReplacement,
      steps: replaceRunner,
    });
    const failing = await requireRecovered(run.world, facts, steps);
    const { runner } = facts.wanted;
    const release = facts.releases.wanted;
    const rest = isOnlyCordoned(facts) ? 'Its cordon is lifted.' : 'Nothing to do.';
    return {
      blocks: [
        facts.isCurrent
          ? `${guest} is running already. ${rest}`
          : `${guest} ${OUTCOMES[action]}${release ? `, and runs ${release}` : ''}.`,
        ...(action === 'rollback'
          ? ['That restores the system, not the data.', ...hostActivationWarning(facts)]
          : []),
        ...listed('⚠️ Still failing:', failing),
      ],
      result: { guest, runner, changed: !facts.isCurrent || isOnlyCordoned(facts) },
    };
  },
};
