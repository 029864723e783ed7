import { join } from 'node:path';
import { Failure, messageOf, raise, UsageError } from '../../../src/common/errors.ts';
import { truncate } from '../../../src/common/format.ts';
import { lineRedactor } from '../../../src/common/redact.ts';
import { findGuest, type Machine } from '../../../src/config/inventory.ts';
import type { FlakeConfig } from '../../../src/config/schema.ts';
import { BuildLog } from '../../../src/nix/build-log.ts';
import { type PinnedFlake, pinFlake, tokenEnvironment } from '../../../src/nix/flake.ts';
import type { EvaluatedGuest, EvaluatedSystem, EvaluationOptions } from '../../../src/nix/nix.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Context, RunContext, Step, World } from '../../world.ts';

interface Built {
  flake: PinnedFlake;
  /** Built on the machine that it is for, so it is in that store and not in the bot's. */
  isOnHost: boolean;
}

export type Build = EvaluatedGuest & Built;
export type SystemBuild = EvaluatedSystem & Built & { cluster: string };

interface Order<T> extends Pick<Machine, 'name' | 'cluster' | 'host' | 'buildOn'> {
  evaluate(options: EvaluationOptions): Promise<T>;
  outputOf(evaluated: T): string;
}

export type Looking = Pick<Context, 'world' | 'signal'>;

type Evaluated = { derivation: string; system: string };

export function flakeOf(world: Pick<World, 'config'>, cluster: string): FlakeConfig {
  return (
    world.config.clusters[cluster]?.flake ??
    raise(new UsageError(`The cluster ${cluster} has no flake in the config.`))
  );
}

export function describeCommit({ commit, subject }: PinnedFlake): string {
  return `${commit.slice(0, 7)} ${truncate(subject, 72)}`;
}

export function optionsFor({ world, signal }: Looking, cluster: string): EvaluationOptions {
  return {
    signal,
    timeoutMs: world.cluster(cluster).config.timeouts.build,
    env: tokenEnvironment(flakeOf(world, cluster)),
  };
}

export function pin(
  { world, signal }: Looking,
  cluster: string,
  ref: string | undefined,
): Promise<PinnedFlake> {
  const flake = flakeOf(world, cluster);
  return pinFlake(flake, ref ?? flake.ref, world.config.stateDir, signal);
}

export function evaluateGuest(
  context: Looking,
  guest: Machine,
  pinned: PinnedFlake,
): Promise<EvaluatedGuest> {
  return context.world.nix.evaluateGuest(pinned.url, guest.attribute, optionsFor(context, guest.cluster));
}

async function evaluateAndBuild<T extends Evaluated>(
  world: World,
  order: Order<T>,
  options: EvaluationOptions,
): Promise<T & Pick<Built, 'isOnHost'>> {
  const flake = flakeOf(world, order.cluster);
  const evaluated = await order.evaluate(options);
  const builderName =
    (order.buildOn ?? flake.buildOn) === 'host' ? order.host : flake.builders[evaluated.system];
  const builder = builderName === undefined ? undefined : world.ssh(builderName);
  const isOnHost = builderName === order.host;
  await world.nix.build(order.name, evaluated.derivation, builder, options);
  if (builder && !isOnHost) {
    await world.nix.copyFrom(builder, order.outputOf(evaluated), options);
    await world.nix.build(order.name, order.outputOf(evaluated), undefined, options);
  }
  return { ...evaluated, isOnHost };
}

interface Work<T> {
  name: string;
  cluster: string;
  make(context: Context, options: EvaluationOptions): Promise<T>;
}

/** A phase that builds, shows Nix's progress, and attaches its log to a failure. */
export async function buildPhase<T>(
  run: RunContext,
  order: Work<T>,
  pinned: PinnedFlake,
): Promise<T & Pick<Built, 'flake'>> {
  const built: Memo<T & Pick<Built, 'flake'>> = { key: 'built' };
  const what = `${order.name} at ${pinned.commit.slice(0, 7)}`;
  const step: Step = {
    id: 'build',
    title: `Build ${what}`,
    effect: 'read',
    async act(context) {
      const attachment = `build-${order.name}.log`;
      const log = new BuildLog(
        join(context.folder(), attachment),
        lineRedactor(context.redact),
        context.progress,
      );
      try {
        const result = await order.make(context, {
          ...optionsFor(context, order.cluster),
          onErrorLine: log.add,
        });
        await context.remember(built, { ...result, flake: pinned });
        return done(`Built ${what}`);
      } catch (error) {
        if (!(error instanceof Failure) || !log.tail) throw error;
        throw new Failure(messageOf(error), { details: [{ code: log.tail }], attachment });
      } finally {
        log.close();
      }
    },
  };
  const { recall } = await run.phase({
    id: `build-${order.name}`,
    observe: async () => null,
    steps: () => [step],
  });
  return recall(built) ?? raise(new Error('The build left no result'));
}

function build<T extends Evaluated>(
  run: RunContext,
  order: Order<T>,
  pinned: PinnedFlake,
): Promise<T & Built> {
  return buildPhase<T & Pick<Built, 'isOnHost'>>(
    run,
    { ...order, make: ({ world }, options) => evaluateAndBuild(world, order, options) },
    pinned,
  );
}

/** Pins the flake to one commit, so that a resumed run never builds a newer one. */
export async function pinCommit(
  run: RunContext,
  cluster: string,
  ref: string | undefined,
): Promise<PinnedFlake> {
  const observe = (context: Context): Promise<PinnedFlake> => {
    context.progress('Fetching the flake');
    return pin(context, cluster, ref);
  };
  return (await run.phase({ id: 'pin', observe, steps: () => [] })).facts;
}

export function buildRunner(run: RunContext, name: string, pinned: PinnedFlake): Promise<Build> {
  const guest = findGuest(run.world.config, name);
  const evaluate = (options: EvaluationOptions): Promise<EvaluatedGuest> =>
    run.world.nix.evaluateGuest(pinned.url, guest.attribute, options);
  return build(run, { ...guest, evaluate, outputOf: ({ runner }) => runner }, pinned);
}

export async function buildSystem(
  run: RunContext,
  cluster: string,
  { name, attribute }: Pick<Machine, 'name' | 'attribute'>,
  pinned: PinnedFlake,
): Promise<SystemBuild> {
  const evaluate = (options: EvaluationOptions): Promise<EvaluatedSystem> =>
    run.world.nix.evaluateSystem(pinned.url, attribute, options);
  const built = await build(
    run,
    { name, cluster, host: name, evaluate, outputOf: ({ toplevel }) => toplevel },
    pinned,
  );
  return { ...built, cluster };
}
