import type { Block } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import { normalise, unknownName } from '../../../src/common/names.ts';
import { allMachines } from '../../../src/config/inventory.ts';
import type { Program } from '../../../src/distros/distribution.ts';
import type { Install } from '../../../src/distros/node-install.ts';
import type { Worksite } from '../../../src/distros/reset.ts';
import { asideFolder, serverUnitOf } from '../../../src/distros/server-setup.ts';
import { readUnitStart, type UnitStart } from '../../../src/distros/unit-start.ts';
import { nodeNameOf } from '../../../src/etcd/view.ts';
import {
  installIfReachable,
  isReachable,
  machinesIn,
  type ReachableServer,
  type Server,
} from '../../steps/etcd/servers.ts';
import { failingGatesOf } from '../../steps/gates/services.ts';
import type { Context, World } from '../../world.ts';

/** What a recovery and a restore both go by. */
export interface ResetFacts {
  cluster: string;
  program: Program;
  /** The server that is reset. */
  on: ReachableServer;
  /** The others that can be reached, in the order in which they rejoin. */
  peers: ReachableServer[];
  missing: Server[];
  /** Members' nodes that the config doesn't list. They are as much out of reach as the missing ones. */
  unlisted: string[];
  failingGates: string[];
  /** Present if etcd's revision may go backwards, which the agents must be restarted for. */
  agents?: { machine: string; install?: Install }[];
}

export const worksite = ({ world, runId }: Context, cluster: string, machine: string): Worksite => ({
  machine: world.ssh(machine),
  program: world.cluster(cluster).program,
  runId,
});

export function serverStartOf(world: World, cluster: string, machine: string): Promise<UnitStart> {
  const { program } = world.cluster(cluster);
  return readUnitStart(world.ssh(machine), program, serverUnitOf(program));
}

export function findServer(servers: Server[], typed: string): ReachableServer {
  const server = servers.find(({ machine, node }) =>
    [machine, node].map(normalise).includes(normalise(typed)),
  );
  if (!server)
    throw unknownName(
      'server',
      typed,
      servers.map(({ machine }) => machine),
    );
  if (!isReachable(server))
    throw new Refusal(`${server.machine} doesn't answer on SSH.`, { away: [server.node] });
  return server;
}

/** Whatever would stop the work halfway is found before anything stops. */
export async function requireWorkable(
  world: World,
  cluster: string,
  { machine, inside }: ReachableServer,
): Promise<void> {
  const { program } = world.cluster(cluster);
  if (!inside.install.units.some(({ name }) => name === serverUnitOf(program)))
    throw new Refusal(
      `${machine} has no ${serverUnitOf(program)}.service. Install ${program} there, without starting it.`,
    );
  if (program === 'rke2' && !inside.install.killall)
    throw new Refusal(`${machine} has no rke2-killall.sh, without which its etcd can't be stopped.`, {
      details: ['If it is in another folder, add that to paths.scripts.'],
    });
  await serverStartOf(world, cluster, machine);
}

async function observeAgents(world: World, cluster: string): Promise<ResetFacts['agents']> {
  const withLogin = allMachines(world.config).filter(
    ({ isGuest, address }) => !isGuest || address !== undefined,
  );
  const agents = (await machinesIn(world, cluster, 'agent')).map(async ({ machine }) => ({
    machine,
    // An agent that can't be restarted is listed, and holds no repair back.
    install: withLogin.some(({ name }) => name === machine)
      ? await installIfReachable(world, cluster, machine).catch(() => undefined)
      : undefined,
  }));
  return await Promise.all(agents);
}

export async function observeReset(
  world: World,
  cluster: string,
  servers: Server[],
  on: ReachableServer,
  goesBack: boolean,
): Promise<ResetFacts> {
  const reachable = servers.filter(isReachable);
  await Promise.all(reachable.map((server) => requireWorkable(world, cluster, server)));
  const listed = reachable
    .flatMap(({ inside }) => inside.probe.members ?? [])
    .map(({ name }) => nodeNameOf(name));
  return {
    cluster,
    program: world.cluster(cluster).program,
    on,
    peers: reachable.filter((server) => server !== on),
    missing: servers.filter((server) => !isReachable(server)),
    unlisted: [...new Set(listed)]
      .filter((name) => name && !servers.some(({ node }) => node === name))
      .sort(),
    failingGates: await failingGatesOf(world, cluster),
    agents: goesBack ? await observeAgents(world, cluster) : undefined,
  };
}

export const namesOf = (servers: { machine: string }[]): string[] => servers.map(({ machine }) => machine);

export const absentees = ({ missing, unlisted }: ResetFacts): string[] => [...namesOf(missing), ...unlisted];

export const restartedAgents = ({ agents = [] }: ResetFacts): string[] =>
  namesOf(agents.filter(({ install }) => install));

export const touchesOf = (facts: ResetFacts): ({ cluster: string } | { machine: string })[] => [
  { cluster: facts.cluster },
  ...[...namesOf([facts.on, ...facts.peers]), ...restartedAgents(facts)].map((machine) => ({ machine })),
];

/** The disks that the work is done on. Each must still be the same machine. */
export const identitiesOf = (facts: ResetFacts): unknown => [
  [facts.on, ...facts.peers].map(({ inside }) => inside.install.machineId),
  absentees(facts),
];

export const containerWarning = (program: Program, servers: string[]): string[] =>
  program === 'rke2'
    ? [`RKE2's etcd stops only with all containers, so every pod and VM on ${inWords(servers, 9)} is ended.`]
    : [];

export function warningsOf(facts: ResetFacts): string[] {
  const away = absentees(facts);
  const mustStayOff = `${inWords(away, 9)} can't be reached, which is not the same as off. ${away.length > 1 ? 'They' : 'It'} must stay off until rejoined: old data can bring the old cluster back beside the new one, and then both act on your nodes and volumes.`;
  return [
    ...(away.length > 0 ? [mustStayOff] : []),
    ...containerWarning(facts.program, namesOf([facts.on, ...facts.peers])),
  ];
}

export function describeWork({ on, peers, program, agents }: ResetFacts, how: string): Block[] {
  return [
    { heading: 'In this order' },
    `• Stop ${program} on ${inWords(namesOf([on, ...peers]), 9)}${program === 'k3s' ? '. Pods run on' : ''}`,
    `• Copy ${on.machine}'s data aside, and ${how}`,
    ...peers.map(({ machine }) => `• Move ${machine}'s data aside, and rejoin it`),
    ...(agents?.some(({ install }) => install) ? [`• Restart ${program} on the agents`] : []),
  ];
}

export const asideOn = ({ world, runId }: Context, cluster: string, machine: string): string =>
  asideFolder(world.ssh(machine), world.cluster(cluster).program, runId);

/** For the end of a run that has finished its reset. Until then, the steps that move data say where. */
export function whereDataIs(context: Context, cluster: string, machines: string[]): Block[] {
  const folders = machines.map((machine) => asideOn(context, cluster, machine));
  return [...new Set(folders)].map(
    (folder) =>
      `Old data of ${inWords(
        machines.filter((_, index) => folders[index] === folder),
        9,
      )}: ${folder}`,
  );
}
