import { Refusal } from '../../../src/common/errors.ts';
import { allMachines, findMachine } from '../../../src/config/inventory.ts';
import type { ClosureDiff } from '../../../src/nix/closure.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { compareWithBooted, readCurrentSystem } from '../../../src/nix/nixos.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { Build, SystemBuild } from '../../steps/nix/build.ts';
import { chooseGuests, observeTurn } from '../../steps/nix/guest-turn.ts';
import { type Replacement, wantedFrom } from '../../steps/nix/replace-runner.ts';
import { guardVersions, isServerUpgrade } from '../../steps/nix/versions.ts';
import { type UnwellStorage, unwellStorage } from '../../steps/storage.ts';
import { machinesOf, observeSwitch, type Switch, type SwitchOptions } from '../../steps/switch/index.ts';
import type { Context } from '../../world.ts';
import { inUpdateOrder, serversToGoFirst } from './order.ts';

export interface Builds {
  guests: Map<string, Build>;
  hosts: Map<string, SystemBuild>;
}

export interface HostTurn {
  host: string;
  change: Switch;
  /** Its own, without its guests'. */
  versions: ClosureDiff['versions'];
  /** The guests that get their new runners from it. */
  carries: Replacement[];
}

export type UpdateTurn = { guest: Replacement } | HostTurn;

export interface Update {
  turns: UpdateTurn[];
  current: string[];
  unwellStorage: UnwellStorage;
}

export const labelOf = (turn: UpdateTurn): string => ('guest' in turn ? turn.guest.subject.name : turn.host);
export const guestsIn = (turn: UpdateTurn): Replacement[] => ('guest' in turn ? [turn.guest] : turn.carries);

/** A stopped guest is not chosen, but its host's turn may start it. */
export function stillLeftOut(leftOut: string[], turns: UpdateTurn[]): string[] {
  const started = turns.flatMap((turn) => ('host' in turn ? machinesOf(turn.change) : []));
  return leftOut.filter((line) => !started.some(({ subject }) => line.startsWith(`${subject.name} `)));
}

/** The cluster's running guests, and the NixOS machines that carry its guests or are its Nodes. */
export async function chooseMachines(
  context: Context,
  cluster: string,
): Promise<{ guests: string[]; hosts: string[]; leftOut: string[] }> {
  const { world } = context;
  const { chosen: guests, leftOut } = await chooseGuests(context, cluster);
  const own = allMachines(world.config).filter((machine) => machine.cluster === cluster);
  const hosts: string[] = [];
  for (const host of new Set(own.map((machine) => machine.host))) {
    const isOnlyANode = own.every((machine) => machine.host !== host || !machine.isGuest);
    if (isOnlyANode && (await removalOf(world.config, cluster, host).read()))
      leftOut.push(`${host} was removed`);
    else if (await readCurrentSystem(world.ssh(host))) hosts.push(host);
    else leftOut.push(`${host} is not NixOS`);
  }
  return { guests, hosts, leftOut };
}

/** Otherwise the host's switch would undo the guest's update. */
function requireSameRunner(guest: string, host: string, { guests, hosts }: Builds): void {
  const baked = hosts.get(host)?.bakedRunners[guest];
  if (!baked || baked === guests.get(guest)?.runner) return;
  throw new Refusal(
    `In this commit, ${host}'s system has another runner for ${guest} than ${guest}'s own configuration builds.`,
    {
      details: [`Set "attribute" for ${guest} to the configuration that ${host} uses.`],
    },
  );
}

export const switchOptionsFor = (guests: Replacement[]): SwitchOptions => ({
  bootsKernel: true,
  runners: Object.fromEntries(guests.map(({ subject, wanted }) => [subject.name, wanted.runner])),
});

async function observeDue(context: Context, builds: Builds): Promise<Replacement[]> {
  const { world } = context;
  const due = [...builds.guests].map(async ([guest, build]) => {
    const { host } = findMachine(world.config, guest);
    requireSameRunner(guest, host, builds);
    if ((await readMicrovm(world.ssh(host), guest)).booted === build.runner) return [];
    return [await observeTurn(context, guest, wantedFrom(build), { isAhead: true })];
  });
  return (await Promise.all(due)).flat();
}

export async function observeUpdate(context: Context, cluster: string, builds: Builds): Promise<Update> {
  const { world } = context;
  const [due, view] = await Promise.all([observeDue(context, builds), world.cluster(cluster).etcd.observe()]);
  const machineOf = (name: string): ReturnType<typeof findMachine> => findMachine(world.config, name);
  const members = due.map(({ subject, version }) => ({
    ...machineOf(subject.name),
    isServerUpgrade: isServerUpgrade(version),
  }));
  const doneFirst = serversToGoFirst(members, allMachines(world.config));

  const switching = [...builds.hosts].map(async ([host, build]) => {
    // A runner that isn't baked into the system is not on the host yet, so `runners` must wait for the host's turn.
    const change = await observeSwitch(context, host, build, { bootsKernel: true, doneFirst, isAhead: true });
    return change
      ? [{ host, change, versions: (await compareWithBooted(world.ssh(host), build.toplevel)).versions }]
      : [];
  });
  const hosts = (await Promise.all(switching)).flat();
  const leader = view.members.find((member) => member.leader)?.node;
  const order = inUpdateOrder({
    guests: members,
    hosts: hosts.map(({ host, change }) => ({
      host,
      goesDown: machinesOf(change).map(({ subject }) => machineOf(subject.name)),
    })),
    doneFirst,
    isMinorUpgrade: [...due, ...hosts.flatMap(({ change }) => machinesOf(change))].some(({ version }) =>
      isServerUpgrade(version),
    ),
    leader: allMachines(world.config).find(
      (machine) => machine.cluster === cluster && machine.node === leader,
    )?.name,
  });
  const named = (names: string[]): Replacement[] => due.filter(({ subject }) => names.includes(subject.name));
  const turns = order.flatMap((turn): UpdateTurn[] =>
    'guest' in turn
      ? named([turn.guest]).map((guest) => ({ guest }))
      : hosts
          .filter(({ host }) => host === turn.host)
          .map((host) => ({ ...host, carries: named(turn.carries) })),
  );
  await guardVersions(
    world,
    turns.map((turn) =>
      [...guestsIn(turn), ...('host' in turn ? machinesOf(turn.change) : [])].map(({ version }) => version),
    ),
  );
  const isDue = (name: string): boolean =>
    named([name]).length > 0 || hosts.some(({ host }) => host === name);
  return {
    turns,
    current: [...builds.hosts.keys(), ...builds.guests.keys()].filter((name) => !isDue(name)),
    unwellStorage: await unwellStorage(world.cluster(cluster)).catch(() => undefined),
  };
}
