import { z } from 'zod';
import { type Block, type Button, button } from '../../src/common/blocks.ts';
import { messageOf } from '../../src/common/errors.ts';
import { truncate } from '../../src/common/format.ts';
import { MINUTE, withTimeLimit } from '../../src/common/time.ts';
import { allGuests, type Machine } from '../../src/config/inventory.ts';
import { majorityOf, votersOf } from '../../src/etcd/quorum.ts';
import { isTrue, type Node } from '../../src/kube/objects.ts';
import { type MicrovmState, readBakedRunner, readMicrovm } from '../../src/nix/microvm.ts';
import type { Deployment } from '../../src/state/deployments.ts';
import * as buttons from '../problems/buttons.ts';
import { waysToBringBack } from '../problems/remedies.ts';
import { evaluateGuest, pin } from '../steps/nix/build.ts';
import { historyOf, nameRelease } from '../steps/nix/deployments.ts';
import { nodesIfApiUp } from '../steps/power/presence.ts';
import type { Context, Runbook } from '../world.ts';

/** Evaluating a NixOS system takes a while, and a reply must come. */
const EVALUATE_WITHIN_MS = 3 * MINUTE;

const WELL = ['current', 'running'];
const BEHIND = 'behind the flake';
const REVERTED = 'due to be reverted by its host';
const NOT_READY = 'its Node is not Ready';

/** `latest` is the flake's runner, if it could be evaluated. */
export function statesOf(vm: MicrovmState, baked: string | undefined, latest: string | undefined): string[] {
  if (!vm.current) return ['not installed'];
  const states = [
    vm.isStopped && 'stopped',
    !vm.isStopped && !vm.isRunning && vm.unit,
    vm.booted !== undefined && vm.booted !== vm.current && 'installed but not booted',
    latest !== undefined && latest !== vm.current && BEHIND,
    baked !== undefined && baked !== vm.current && REVERTED,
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

interface Row {
  guest: Machine;
  states: string[];
  /** Its commit, if Slipway deployed what it runs. */
  release?: Deployment;
  node?: Node;
}

interface HostRows {
  host: string;
  rows: Row[];
  problem?: string;
}

async function readRow(
  { world }: Context,
  guest: Machine,
  latest: Promise<string | undefined>,
  nodes: Promise<Node[] | undefined>,
): Promise<Row> {
  const host = world.ssh(guest.host);
  const [vm, baked, history] = [
    await readMicrovm(host, guest.name),
    await readBakedRunner(host, guest.name),
    await historyOf(world, guest.name),
  ];
  const node = (await nodes)?.find(({ metadata }) => metadata.name === guest.node);
  const states = statesOf(vm, baked, await latest);
  const isUnready = vm.isRunning && node !== undefined && !isTrue(node, 'Ready');
  return {
    guest,
    node,
    states: isUnready ? [NOT_READY, ...states.filter((state) => !WELL.includes(state))] : states,
    release: history?.runners.find(({ runner }) => runner === (vm.booted ?? vm.current)),
  };
}

function markOf([state = '']: string[]): string {
  if (WELL.includes(state)) return '🟢';
  if (state === 'stopped' || state === 'not installed') return '⚪';
  return state === NOT_READY || state === 'activating/auto-restart' ? '🔴' : '🟡';
}

function describeRow({ guest, states, release, node }: Row): string[] {
  const version = node?.status.nodeInfo.kubeletVersion;
  const said = states.map((state) => (state === REVERTED ? `${guest.host}'s next boot reverts it` : state));
  const isWell = WELL.includes(states[0] ?? '');
  return [
    `${markOf(states)} ${guest.name}: ${[said.join('; '), ...(version && isWell ? [version] : [])].join(' · ')}`,
    ...(isWell
      ? []
      : [[release?.commit && nameRelease(release), version].filter(Boolean).join(' · ')].filter(Boolean)),
  ];
}

function remedyFor({ guest: { name, host, cluster, node }, states, release }: Row): Button[] {
  if (states.includes(NOT_READY)) return [buttons.nodeLogs(cluster, node)];
  if (states.includes('activating/auto-restart')) return [buttons.guestLogs(name)];
  if (states.includes('stopped')) return [buttons.startGuest(name)];
  return states.includes(REVERTED) && release?.commit ? [buttons.switchHost(host)] : [];
}

export const guestList: Runbook<{ cluster: string }> = {
  name: 'guest-list',
  version: 1,
  kind: 'read',
  isShared: true,
  input: z.object({ cluster: z.string() }),
  title: () => 'List guests',

  async run(run, { cluster }) {
    const { world } = run;
    const guests = allGuests(world.config).filter((guest) => guest.cluster === cluster);
    const latest = latestRunners(run, cluster, guests);
    const nodes = nodesIfApiUp(world.cluster(cluster)).catch(() => undefined);
    const readHost = (host: string): Promise<HostRows> =>
      Promise.all(
        guests
          .filter((guest) => guest.host === host)
          .map((guest) =>
            readRow(
              run,
              guest,
              latest.then(({ runners }) => runners.get(guest.name)),
              nodes,
            ),
          ),
      ).then(
        (rows) => ({ host, rows }),
        (error) => ({ host, rows: [], problem: messageOf(error) }),
      );
    const [hosts, view, { problem }] = await Promise.all([
      Promise.all([...new Set(guests.map(({ host }) => host))].map(readHost)),
      world.cluster(cluster).etcd.observe(),
      latest,
    ]);

    const voters = votersOf(view.members);
    const isCritical = (host: string): boolean =>
      voters.length > 1 && voters.filter((voter) => voter.host === host).length >= majorityOf(voters.length);
    const all = hosts.flatMap(({ rows }) => rows);
    const silent = hosts.filter((one) => one.problem).map(({ host }) => host);
    const blocks: Block[] = [
      ...hosts.flatMap(({ host, rows, problem: unreachable }) => [
        { heading: host },
        ...(unreachable ? [`🔴 Unreachable: ${truncate(unreachable, 100)}`] : []),
        ...(isCritical(host) ? ['⚠️ It carries a quorum of etcd: losing it stops the cluster.'] : []),
        ...rows.flatMap(describeRow),
      ]),
      ...(problem ? ['', `⚠️ Not all were compared with the flake: ${problem}`] : []),
      ...(silent.length > 0
        ? [...(await waysToBringBack(world, cluster, silent)), buttons.health(cluster)]
        : []),
      ...all.flatMap(remedyFor),
      ...(all.some(({ states }) => states.includes(BEHIND))
        ? [button('Roll out', `/rollout cluster:${cluster}`)]
        : []),
    ];
    return {
      blocks: guests.length === 0 ? [`${cluster} has no guests in the config.`] : blocks,
      result: {
        hosts: hosts.map(({ rows, ...host }) => ({
          ...host,
          guests: rows.map(({ guest, states, release }) => ({
            name: guest.name,
            states,
            commit: release?.commit ?? null,
          })),
        })),
      },
    };
  },
};
