import { rootRunners } from '../../../src/nix/microvm.ts';
import { hasStorePath, verifyRunner } from '../../../src/nix/nix.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { changeOn } from '../change-on.ts';
import type { Subject } from '../gates/checks.ts';
import type { Looking } from './build.ts';
import { goodRunnersOf } from './deployments.ts';

type Place = Pick<Subject, 'cluster' | 'host'>;

async function copyIfAbsent(
  { world, signal }: Looking,
  { cluster, host }: Place,
  runner: string,
): Promise<void> {
  const timeoutMs = world.cluster(cluster).config.timeouts.copy;
  if (!(await hasStorePath(world.ssh(host), runner)))
    await world.nix.copyTo(world.ssh(host), runner, { timeoutMs, signal });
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

export interface Shipment {
  subject: Subject;
  runner: string;
  previous?: string;
}

/** The hosts at once, and each host's guests in turn. Every runner is rooted as it arrives. */
export function shipToHosts(shipments: Shipment[]): Step {
  const hosts = [...new Set(shipments.map(({ subject }) => subject.host))];
  const shipTo = async (step: StepContext, host: string): Promise<void> => {
    for (const { subject, runner, previous } of shipments.filter(
      (shipment) => shipment.subject.host === host,
    )) {
      await copyIfAbsent(step, subject, runner);
      await keepRunners(subject, runner, previous).act(step);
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
