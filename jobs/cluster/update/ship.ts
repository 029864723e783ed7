import { done } from '../../../src/runs/api/index.ts';
import { copyIfAbsent, keepRunners } from '../../steps/nix/copy.ts';
import type { Replacement } from '../../steps/nix/replace-runner.ts';
import type { Step, StepContext } from '../../world.ts';

/** The hosts at once, and each host's guests in turn. Every runner is rooted as it arrives. */
export function shipToHosts(guests: Replacement[]): Step {
  const hosts = [...new Set(guests.map(({ subject }) => subject.host))];
  const shipTo = async (step: StepContext, host: string): Promise<void> => {
    for (const { subject, wanted, previous } of guests.filter((guest) => guest.subject.host === host)) {
      await copyIfAbsent(step, subject, wanted.runner);
      await keepRunners(subject, wanted.runner, previous).act(step);
    }
  };
  return {
    id: 'ship',
    title: `Copy the closures to ${hosts.join(', ')}`,
    effect: 'reversible',
    async act(step) {
      // Settled, so that no copy is still running when the step is tried again.
      for (const result of await Promise.allSettled(hosts.map((host) => shipTo(step, host)))) {
        if (result.status === 'rejected') throw result.reason;
      }
      return done(`Copied and verified the closures on ${hosts.join(', ')}`);
    },
  };
}
