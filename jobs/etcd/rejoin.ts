import { z } from 'zod';
import { type Block, listed } from '../../src/common/blocks.ts';
import { Refusal } from '../../src/common/errors.ts';
import { count, inWords } from '../../src/common/format.ts';
import type { Program } from '../../src/distros/distribution.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { resetOf } from '../../src/state/resets.ts';
import * as buttons from '../problems/buttons.ts';
import { isReachable, observeServers, type ReachableServer, whyNotRejoin } from '../steps/etcd/servers.ts';
import { failingGatesOf, gatesLeftFailing, passServiceGates } from '../steps/gates/services.ts';
import type { Consent, Runbook, World } from '../world.ts';
import { containerWarning, findServer, namesOf, requireWorkable, whereDataIs } from './reset/facts.ts';
import { finishJoining, leftJoining, rejoinSteps } from './reset/join.ts';
import { requireSameData } from './reset/same-data.ts';

const input = z.object({ cluster: z.string(), server: z.string() });
type Input = z.output<typeof input>;

interface Facts {
  server: ReachableServer;
  through: ReachableServer;
  isMember: boolean;
  /** The note of the last reset still lists it. */
  isPending: boolean;
  /** Other servers with old data that are on. They make etcd's members disagree until they are rejoined too. */
  alsoBack: string[];
  failingGates: string[];
}

async function observe(world: World, { cluster, server: typed }: Input): Promise<Facts> {
  const [servers, reset] = await Promise.all([
    observeServers(world, cluster),
    resetOf(world.config, cluster).read(),
  ]);
  const server = findServer(servers, typed);
  const others = servers.filter(isReachable).filter((other) => other !== server);
  const isPending = ({ node }: ReachableServer): boolean => reset?.pending.includes(node) ?? false;
  const quorate = others.filter(({ inside: { probe } }) => probe.readSucceeded);
  // A recovery keeps the cluster's ID, so only the note of the reset tells the old cluster from the new.
  const [through, ...rest] = quorate.filter(
    (other) =>
      !isPending(other) && (!isPending(server) || other.inside.probe.status?.clusterId === reset?.clusterId),
  );
  if (!through)
    throw new Refusal(
      quorate.length > 0
        ? `Only ${inWords(namesOf(quorate))} could take ${server.machine} in, and that is the cluster from before the reset.`
        : `No other server of ${cluster} has quorum, so there is nothing to join.`,
      { details: [buttons.etcdStatus(cluster)] },
    );
  const { status, members = [] } = through.inside.probe;
  const outsiders = rest.filter(({ inside }) => !members.some(({ id }) => id === inside.probe.status?.id));
  if (outsiders.length > 0)
    throw new Refusal(
      `${through.machine} and ${inWords(namesOf(outsiders))} are different clusters, and Slipway can't tell which is yours.`,
      {
        details: ['Stop the wrong one first.'],
      },
    );
  const own = server.inside.probe.status;
  const isMember = own?.clusterId === status?.clusterId && members.some(({ id }) => id === own?.id);
  const refusal = isMember
    ? undefined
    : whyNotRejoin({ cluster, node: server.node }, through.machine, through.inside.probe);
  if (refusal) throw refusal;
  await requireWorkable(world, cluster, server);
  return {
    server,
    through,
    isMember,
    isPending: isPending(server),
    alsoBack: namesOf(others.filter(isPending)),
    failingGates: await failingGatesOf(world, cluster),
  };
}

function describe({ server, through }: Facts): Block[] {
  const { status, members = [] } = through.inside.probe;
  return [
    { heading: `Rejoin ${server.machine}?` },
    `It starts without etcd data, and gets that of ${through.machine}'s cluster: ${count(members.length, 'member')}, at revision ${status?.revision}.`,
    ...(server.inside.probe.readSucceeded
      ? [
          `⚠️ ${server.machine} is part of a second cluster that has quorum. What was written to that is left behind.`,
        ]
      : []),
  ];
}

function consentTo(facts: Facts, program: Program): Consent {
  const { server, through } = facts;
  return {
    key: 'rejoin',
    describe: async () => ({
      blocks: describe(facts),
      warnings: containerWarning(program, [server.machine]),
      label: 'Confirm rejoin',
      typed: server.machine,
      boundTo: [server.inside.install.machineId, through.inside.probe.status?.clusterId],
    }),
  };
}

function plan(facts: Facts, program: Program): Plan | undefined {
  const { server, through, isMember, isPending } = facts;
  const boundTo = [server.inside.install.machineId, through.inside.probe.status?.clusterId, isMember];
  if (!isMember)
    return {
      blocks: [...describe(facts), '', 'A typed confirmation follows.'],
      warnings: containerWarning(program, [server.machine]),
      label: 'Confirm plan',
      boundTo,
      disturbs: [server.node],
    };
  if (!isPending) return undefined;
  return {
    blocks: [
      { heading: `Finish rejoining ${server.machine}?` },
      `It has joined. Slipway takes its join URL and token off it, and compares its data with ${through.machine}'s. Nothing restarts.`,
    ],
    label: 'Confirm finish',
    boundTo,
  };
}

export const etcdRejoin: Runbook<Input> = {
  name: 'etcd-rejoin',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: ({ server }) => `Rejoin ${server}`,

  async run(run, given) {
    const { cluster } = given;
    const { program } = run.world.cluster(cluster);
    const { facts, recall } = await run.phase<Facts>({
      id: 'rejoin',
      observe: ({ world }) => observe(world, given),
      touches: ({ server }) => [{ cluster }, { machine: server.machine }],
      plan: (seen) => plan(seen, program),
      steps(seen) {
        const { server, through, isMember, isPending } = seen;
        if (!isMember) return rejoinSteps(cluster, server, through.machine, consentTo(seen, program));
        return isPending ? finishJoining(cluster, server, through.machine) : [];
      },
    });
    const { machine, node } = facts.server;
    if (facts.isMember) {
      requireSameData(cluster, facts.through.machine, recall);
      const done = facts.isPending ? 'Its rejoin is now finished.' : 'There is nothing to do.';
      return {
        blocks: [`${machine} is a member already. ${done}`],
        result: { server: machine, rejoined: false },
      };
    }
    const oldData = whereDataIs(run, cluster, [machine]);
    if (recall(leftJoining(machine)))
      return {
        blocks: [
          `⚠️ ${machine} is still trying to join.`,
          'Once it has, rejoin it again to finish.',
          ...oldData,
          buttons.nodeLogs(cluster, node),
          buttons.rejoin(cluster, machine),
        ],
        result: { server: machine, rejoined: false },
      };
    run.ifEndedEarly(oldData);
    requireSameData(cluster, facts.through.machine, recall);
    const gates = await run.phase<null>({
      id: 'gates',
      observe: async () => null,
      disturbs: () => [node],
      // Its vote has been seen, and the member's gate would wait for the others to agree.
      steps: () => [
        passServiceGates(cluster, [machine], { failingBefore: facts.failingGates, excused: ['member'] }),
      ],
    });
    return {
      blocks: [
        `${machine} has rejoined ${cluster}, and votes.`,
        ...listed('⚠️ Still failing:', gates.recall(gatesLeftFailing) ?? []),
        ...oldData,
        ...facts.alsoBack.map((other) => buttons.rejoin(cluster, other)),
        buttons.etcdStatus(cluster),
      ],
      result: { server: machine, rejoined: true },
    };
  },
};
