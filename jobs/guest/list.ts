import { z } from 'zod';
import type { Block } from '../../src/common/blocks.ts';
import { messageOf } from '../../src/common/errors.ts';
import { truncate } from '../../src/common/format.ts';
import { MINUTE, withTimeLimit } from '../../src/common/time.ts';
import { allGuests, type Machine } from '../../src/config/inventory.ts';
import { majorityOf, votersOf } from '../../src/etcd/quorum.ts';
import { type MicrovmState, readBakedRunner, readMicrovm } from '../../src/nix/microvm.ts';
import { evaluateGuest, pin } from '../steps/nix/build.ts';
import type { Context, Runbook } from '../world.ts';

/** Evaluating a NixOS system takes a while, and a reply must come. */
const EVALUATE_WITHIN_MS = 3 * MINUTE;

/** `latest` is the flake's runner, if it could be evaluated. */
export function statesOf(vm: MicrovmState, baked: string | undefined, latest: string | undefined): string[] {
  if (!vm.current) return ['not installed'];
  const states = [
    vm.isStopped && 'stopped',
    !vm.isStopped && !vm.isRunning && vm.unit,
    vm.booted !== undefined && vm.booted !== vm.current && 'installed but not booted',
    latest !== undefined && latest !== vm.current && 'behind the flake',
    baked !== undefined && baked !== vm.current && 'due to be reverted by its host',
  ].filter((state) => state !== false);
  return states.length > 0 ? states : [latest ? 'current' : 'running'];
}

/** One at a time, since each evaluation can take a gigabyte. */
async function latestRunners(
  context: Context,
  cluster: string,
  guests: Machine[],
): Promise<{ runners: Map<string, string>; problem?: string }> {
  const runners = new Map<string, string>();
  let problem: string | undefined;
  const note = (error: unknown): undefined => {
    problem ??= messageOf(error);
  };
  await withTimeLimit(EVALUATE_WITHIN_MS, context.signal, async (signal) => {
    const pinned = await pin({ ...context, signal }, cluster, undefined);
    for (const guest of guests) {
      const evaluated = await evaluateGuest({ ...context, signal }, guest, pinned).catch(note);
      if (evaluated) runners.set(guest.name, evaluated.runner);
    }
  }).catch(note);
  return { runners, problem };
}

export const guestList: Runbook<{ cluster: string }> = {
  name: 'guest-list',
  version: 1,
  kind: 'read',
  input: z.object({ cluster: z.string() }),
  title: () => 'List guests',

  async run(run, { cluster }) {
    const { world } = run;
    const guests = allGuests(world.config).filter((guest) => guest.cluster === cluster);
    const latest = latestRunners(run, cluster, guests);
    const readHost = async (
      host: string,
    ): Promise<{ host: string; problem?: string; guests: { name: string; states: string[] }[] }> => {
      const machine = world.ssh(host);
      const read = async ({ name }: Machine): Promise<{ name: string; states: string[] }> => ({
        name,
        states: statesOf(
          await readMicrovm(machine, name),
          await readBakedRunner(machine, name),
          (await latest).runners.get(name),
        ),
      });
      return await Promise.all(guests.filter((guest) => guest.host === host).map(read)).then(
        (all) => ({ host, guests: all }),
        (error) => ({ host, guests: [], problem: messageOf(error) }),
      );
    };
    const [hosts, view, { problem }] = await Promise.all([
      Promise.all([...new Set(guests.map(({ host }) => host))].map(readHost)),
      world.cluster(cluster).etcd.observe(),
      latest,
    ]);

    const voters = votersOf(view.members);
    const isCritical = (host: string): boolean =>
      voters.length > 1 && voters.filter((voter) => voter.host === host).length >= majorityOf(voters.length);
    const mark = ([state]: string[]): string =>
      state === 'current' || state === 'running'
        ? '🟢'
        : state === 'stopped' || state === 'not installed'
          ? '⚪'
          : '🟡';
    const blocks = hosts.flatMap(({ host, guests: rows, problem: unreachable }): Block[] => [
      { heading: host },
      ...(unreachable ? [`🔴 Unreachable: ${truncate(unreachable, 100)}`] : []),
      ...(isCritical(host) ? ['⚠️ It carries a quorum of etcd: losing it stops the cluster.'] : []),
      ...rows.map(({ name, states }) => `${mark(states)} ${name}: ${states.join('; ')}`),
    ]);
    return {
      blocks:
        guests.length === 0
          ? [`${cluster} has no guests in the config.`]
          : [...blocks, ...(problem ? ['', `⚠️ Not all were compared with the flake: ${problem}`] : [])],
      result: { hosts },
    };
  },
};
