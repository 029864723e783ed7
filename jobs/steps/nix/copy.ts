import { rootRunners } from '../../../src/nix/microvm.ts';
import { hasStorePath, verifyRunner } from '../../../src/nix/nix.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';
import { changeOn } from '../change-on.ts';
import type { Subject } from '../gates/checks.ts';
import type { Looking } from './build.ts';
import { goodRunnersOf } from './deployments.ts';

type Place = Pick<Subject, 'cluster' | 'host'>;

export async function copyIfAbsent(
  { world, signal }: Looking,
  { cluster, host }: Place,
  storePath: string,
): Promise<void> {
  const timeoutMs = world.cluster(cluster).config.timeouts.copy;
  if (!(await hasStorePath(world.ssh(host), storePath)))
    await world.nix.copyTo(world.ssh(host), storePath, { timeoutMs, signal });
}

/** A plan's head start. In turn, so that the first guest's closure has the network to itself. */
export async function copyAhead(
  context: Looking,
  guests: { subject: Place; wanted: { runner: string } }[],
): Promise<void> {
  for (const { subject, wanted } of guests) await copyIfAbsent(context, subject, wanted.runner);
}

export function copyRunner(place: Place, runner: string): Step {
  return {
    id: 'copy',
    title: `Copy the closure to ${place.host}`,
    effect: 'reversible',
    act: (step) => copyIfAbsent(step, place, runner).then(() => done(`The closure is on ${place.host}`)),
  };
}

/** A guest runs from its host's store, so the garbage collector must keep the way back as well as the way forward. */
export function keepRunners(
  { name: guest, host }: Subject,
  runner: string,
  previous: string | undefined,
  isDeploy = true,
): Step {
  return {
    id: 'keep-runners',
    title: 'Verify the runner and give it a GC root',
    effect: 'reversible',
    async act(step) {
      const machine = step.world.ssh(host);
      await changeOn(
        step,
        host,
        'Adding GC roots',
        rootRunners(machine, guest, previous ? [previous, runner] : [runner], {
          good: await goodRunnersOf(step.world, guest),
          isDeploy,
        }),
        `.${guest}`,
      );
      await verifyRunner(machine, runner);
      return done(
        previous
          ? 'Verified the runner, and gave old and new GC roots'
          : 'Verified the runner, and gave it a GC root',
      );
    },
  };
}
