import { z } from 'zod';
import { type Block, button, listed } from '../../../src/common/blocks.ts';
import { Failure } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import { findPhysical } from '../../../src/config/inventory.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import type { StepRecord } from '../../../src/runs/api/index.ts';
import { health } from '../../problems/buttons.ts';
import { copySystem } from '../../steps/nix/activation.ts';
import { buildRunner, buildSystem, pinCommit, type SystemBuild } from '../../steps/nix/build.ts';
import { copyAhead } from '../../steps/nix/copy.ts';
import { nameRelease } from '../../steps/nix/deployments.ts';
import { restartGuest } from '../../steps/nix/guest-turn.ts';
import { explainRevert } from '../../steps/nix/rolled-back.ts';
import {
  concludeReboot,
  describeStillFailing,
  hasFailedOwnGate,
  stillCordoned,
} from '../../steps/reboot/conclusion.ts';
import { askOnlyIfNew } from '../../steps/rolling.ts';
import { awaitStorage } from '../../steps/storage.ts';
import { machinesOf, observeSwitch, planSwitch, type Switch, switchSteps } from '../../steps/switch/index.ts';
import type { Runbook, RunContext } from '../../world.ts';
import {
  type Builds,
  chooseMachines,
  guestsIn,
  type HostTurn,
  labelOf,
  observeUpdate,
  stillLeftOut,
  switchOptionsFor,
  type Update,
  type UpdateTurn,
} from './facts.ts';
import {
  changesOfGuest,
  changesOfHost,
  countMachines,
  planUpdate,
  termsOfSwitch,
  termsOfUpdate,
} from './plan.ts';
import { shipToHosts } from './ship.ts';

const input = z.object({ cluster: z.string(), ref: z.string().optional() });

const phaseOf = (turn: UpdateTurn): string => `${'guest' in turn ? 'replace' : 'switch'}-${labelOf(turn)}`;

async function buildAll(
  run: RunContext,
  cluster: string,
  chosen: { guests: string[]; hosts: string[] },
  pinned: PinnedFlake,
): Promise<Builds> {
  const builds: Builds = { guests: new Map(), hosts: new Map() };
  for (const guest of chosen.guests) builds.guests.set(guest, await buildRunner(run, guest, pinned));
  for (const host of chosen.hosts)
    builds.hosts.set(host, await buildSystem(run, cluster, findPhysical(run.world.config, host), pinned));
  for (const [host, build] of builds.hosts) await copySystem(run, host, build, `copy-${host}`);
  return builds;
}

/** Returns what the summary must warn of. */
async function switchHost(
  run: RunContext,
  turn: HostTurn,
  build: SystemBuild,
  approved: string[],
): Promise<Block[]> {
  const { host, carries } = turn;
  const { timeouts } = run.world.cluster(build.cluster).config;
  const { facts, steps } = await run
    .phase<Switch | null>({
      id: phaseOf(turn),
      observe: (context) => observeSwitch(context, host, build, switchOptionsFor(carries)),
      touches: () => [{ machine: host }],
      plan: (seen) =>
        seen
          ? askOnlyIfNew(planSwitch(seen, build, timeouts), termsOfSwitch(host, seen), approved)
          : undefined,
      steps: (seen) => (seen ? switchSteps(seen, build, timeouts) : []),
    })
    .catch((error) => explainRevert(run.world, host, build.flake, error));
  if (!facts) return [];
  if ('reboot' in facts) return concludeReboot(host, machinesOf(facts), steps).blocks.slice(1);
  const details = describeStillFailing(steps);
  // A guest that only ran on through the switch could not have been cured by it.
  const isOfRestarted = ({ id }: StepRecord): boolean =>
    facts.machines.length > 0 && !facts.bystanders.some(({ subject }) => id.startsWith(`${subject.name}/`));
  if (hasFailedOwnGate(steps.filter(isOfRestarted)))
    throw new Failure(`${host} is switched, and not all that it restarted is well.`, { details });
  return [...stillCordoned(facts.machines), ...details];
}

function summarise(turns: UpdateTurn[]): Block[] {
  const hosts = turns.filter((turn) => 'host' in turn);
  const rebooted = hosts.filter(({ change }) => 'reboot' in change).map(({ host }) => host);
  return [
    ...listed('Guests:', [...new Set(turns.flatMap(guestsIn).flatMap(changesOfGuest))]),
    ...listed('Hosts:', [...new Set(hosts.flatMap(changesOfHost))]),
    ...(rebooted.length > 0 ? [`Rebooted ${inWords(rebooted)}.`] : []),
  ];
}

export const clusterUpdate: Runbook<z.output<typeof input>> = {
  name: 'cluster-update',
  version: 1,
  kind: 'change',
  input,
  title: () => 'Update the cluster',
  // After a failure, the release must be fixed first.
  next: ({ cluster, ref }, { kind, left }) =>
    kind === 'cancel' && left.length > 0
      ? [button('Update the rest', `/cluster update${ref ? ` ref:${ref}` : ''} cluster:${cluster}`)]
      : [],

  async run(run, { cluster, ref }) {
    const { timeouts } = run.world.cluster(cluster).config;
    const pinned = await pinCommit(run, cluster, ref);
    const { facts: chosen } = await run.phase({
      id: 'choose',
      observe: (context) => chooseMachines(context, cluster),
      steps: () => [],
    });
    const builds = await buildAll(run, cluster, chosen, pinned);

    const { facts } = await run.phase<Update>({
      id: 'update',
      observe: (context) => observeUpdate(context, cluster, builds),
      touches: ({ turns }) => [{ cluster }, ...turns.map((turn) => ({ machine: labelOf(turn) }))],
      plan: (seen) =>
        planUpdate(seen, { pinned, builds, leftOut: stillLeftOut(chosen.leftOut, seen.turns), timeouts }),
      headStart: (context, { turns }) => copyAhead(context, turns.flatMap(guestsIn)),
      // A guest with a turn of its own is copied in that turn.
      steps({ turns }) {
        const carried = turns.filter((turn) => 'host' in turn).flatMap(guestsIn);
        return carried.length > 0 ? [shipToHosts(carried)] : [];
      },
    });
    const { turns, current, unwellStorage } = facts;
    if (turns.length > 0)
      await run.showBoard(turns.map((turn) => ({ label: labelOf(turn), phase: phaseOf(turn) })));

    const approved = termsOfUpdate(turns);
    const caveats: Block[] = [];
    for (const turn of turns) {
      if ('guest' in turn) {
        const guest = await restartGuest(run, phaseOf(turn), labelOf(turn), turn.guest.wanted, approved);
        caveats.push(...stillCordoned([guest]), ...listed('⚠️ Still failing:', guest.stillFailing));
      } else
        caveats.push(...(await switchHost(run, turn, builds.hosts.get(turn.host) as SystemBuild, approved)));
      const isOutage = 'guest' in turn || machinesOf(turn.change).length > 0;
      if (unwellStorage && isOutage)
        await awaitStorage(run, run.world.cluster(cluster), labelOf(turn), unwellStorage);
    }

    return {
      blocks: [
        turns.length > 0
          ? `Updated ${countMachines(turns)} to ${nameRelease(pinned)}.`
          : `No machine is behind ${nameRelease(pinned)}. Nothing to do.`,
        ...caveats,
        ...summarise(turns),
        ...listed('Left out:', stillLeftOut(chosen.leftOut, turns)),
        health(cluster),
      ],
      result: {
        commit: pinned.commit,
        hosts: turns.flatMap((turn) => ('host' in turn ? turn.host : [])),
        rebooted: turns.flatMap((turn) => ('host' in turn && 'reboot' in turn.change ? turn.host : [])),
        guests: turns.flatMap(guestsIn).map(({ subject }) => subject.name),
        current,
      },
    };
  },
};
