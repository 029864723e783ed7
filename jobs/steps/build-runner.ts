import { join } from 'node:path';
import { Failure, messageOf, raise, UsageError } from '../../src/common/errors.ts';
import type { ProgramOptions } from '../../src/common/program.ts';
import { lineRedactor } from '../../src/common/redact.ts';
import { findGuest, type Guest } from '../../src/config/inventory.ts';
import type { FlakeConfig } from '../../src/config/schema.ts';
import { BuildLog } from '../../src/hosts/build-log.ts';
import { shortPath } from '../../src/hosts/closure.ts';
import { type PinnedFlake, pinFlake, tokenEnvironment } from '../../src/hosts/flake.ts';
import type { EvaluatedGuest } from '../../src/hosts/nix.ts';
import { done, type Memo, type RunContext } from '../../src/runs/runbook.ts';
import type { Phase, Step, StepContext, World } from '../world.ts';

export interface Build extends EvaluatedGuest {
  flake: PinnedFlake;
  /** Built on the guest's own host, so it is in that store and not in the bot's. */
  isOnHost: boolean;
}

const built: Memo<Build> = { key: 'built' };

export function flakeOf(world: Pick<World, 'config'>, cluster: string): FlakeConfig {
  return (
    world.config.clusters[cluster]?.flake ??
    raise(new UsageError(`The cluster ${cluster} has no flake in the config.`))
  );
}

async function evaluateAndBuild(
  world: World,
  guest: Guest,
  pinned: PinnedFlake,
  options: ProgramOptions,
): Promise<Build> {
  const flake = flakeOf(world, guest.cluster);
  const evaluated = await world.nix.evaluateGuest(pinned.url, guest.attribute, {
    ...options,
    env: tokenEnvironment(flake),
  });
  const builderName =
    (guest.buildOn ?? flake.buildOn) === 'host' ? guest.host : flake.builders[evaluated.system];
  const builder = builderName === undefined ? undefined : world.machine(builderName);
  const isOnHost = builderName === guest.host;
  await world.nix.build(guest.name, evaluated.derivation, builder, options);
  if (builder && !isOnHost) {
    await world.nix.copyFrom(builder, evaluated.runner, options);
    await world.nix.build(guest.name, evaluated.runner, undefined, options);
  }
  return { ...evaluated, flake: pinned, isOnHost };
}

function buildStep(guestName: string, pinned: PinnedFlake): Step {
  return {
    id: 'build',
    title: `Build ${guestName} at ${pinned.commit.slice(0, 7)}`,
    effect: 'read',
    async act(step: StepContext) {
      const { world, signal } = step;
      const guest = findGuest(world.config, guestName);
      const attachment = `build-${guestName}.log`;
      const log = new BuildLog(join(step.folder, attachment), lineRedactor(step.redact), step.progress);
      const timeoutMs = world.cluster(guest.cluster).config.timeouts.build;
      try {
        const build = await evaluateAndBuild(world, guest, pinned, {
          timeoutMs,
          signal,
          onErrorLine: log.add,
        });
        await step.remember(built, build);
        return done(`Built ${guestName} at ${pinned.commit.slice(0, 7)} as ${shortPath(build.runner)}`);
      } catch (error) {
        if (!(error instanceof Failure) || !log.tail) throw error;
        throw new Failure(messageOf(error), { details: [{ code: log.tail }], attachment });
      } finally {
        log.close();
      }
    },
  };
}

/** Pins the flake to one commit, so that a resumed run never builds a newer one. */
export async function pinCommit(
  run: RunContext<World>,
  cluster: string,
  ref: string | undefined,
): Promise<PinnedFlake> {
  const phase: Phase<PinnedFlake> = {
    id: 'pin',
    observe: ({ world, signal, progress }) => {
      const flake = flakeOf(world, cluster);
      progress('Fetching the flake');
      return pinFlake(flake, ref ?? flake.ref, world.config.stateDir, signal);
    },
    steps: () => [],
  };
  return (await run.phase(phase)).facts;
}

export async function buildRunner(
  run: RunContext<World>,
  guest: string,
  pinned: PinnedFlake,
): Promise<Build> {
  const { recall } = await run.phase({
    id: `build-${guest}`,
    observe: async () => null,
    steps: () => [buildStep(guest, pinned)],
  });
  return recall(built) ?? raise(new Error('The build left no result'));
}
