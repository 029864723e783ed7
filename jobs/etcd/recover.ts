import { z } from 'zod';
import { type Block, type Button, button } from '../../src/common/blocks.ts';
import { Failure, Refusal, raise } from '../../src/common/errors.ts';
import { inWords } from '../../src/common/format.ts';
import { startUnits, unitsToStart } from '../../src/distros/reset.ts';
import { readyzProblem } from '../../src/kube/readiness.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { done, retry, skipped } from '../../src/runs/api/index.ts';
import { resetOf } from '../../src/state/resets.ts';
import { readHoldings, withExpiredEtcd } from '../cluster/certs/expiry.ts';
import * as buttons from '../problems/buttons.ts';
import { changeOn } from '../steps/change-on.ts';
import { requireEtcd } from '../steps/etcd/observe.ts';
import { observeServers, probeServer, type ReachableServer, type Server } from '../steps/etcd/servers.ts';
import type { Consent, Runbook, Step, World } from '../world.ts';
import { conclude } from './reset/conclusion.ts';
import {
  describeWork,
  findServer,
  identitiesOf,
  namesOf,
  observeReset,
  type ResetFacts,
  touchesOf,
  warningsOf,
  whereDataIs,
} from './reset/facts.ts';
import { resetSteps } from './reset/steps.ts';
import {
  describeSurvivors,
  harmlessWayOut,
  revisionOf,
  staleAmong,
  survivorsAmong,
  type WayOut,
  writesLostWith,
} from './reset/survivors.ts';

const input = z.object({ cluster: z.string(), survivor: z.string().optional() });
type Input = z.output<typeof input>;

interface Starting {
  units: ReachableServer[];
  /** The survivor to reset on, should this not work. */
  newest: string;
}
interface Resetting {
  reset: ResetFacts;
  survivors: ReachableServer[];
  wayOut?: WayOut;
  /** The survivor missed the last reset. */
  isStale: boolean;
}
type Facts = Starting | Resetting;

const resetOn = (cluster: string, survivor: string): Button =>
  button(`Reset on ${survivor}`, `/etcd recover survivor:${survivor} cluster:${cluster}`);

/** The servers that Slipway can't reach may have a quorum among themselves, which the API would show. */
async function requireNoQuorum(world: World, name: string, servers: Server[]): Promise<void> {
  const { etcd, kube } = world.cluster(name);
  const [view, problem] = await Promise.all([etcd.observe(), readyzProblem(kube).catch(() => 'it is down')]);
  const isProven = view.quorumProven || servers.some(({ inside }) => inside?.probe.readSucceeded);
  if (!isProven && problem) return;
  throw new Refusal(
    isProven
      ? `${name} has quorum, so there is nothing to recover.`
      : `The API of ${name} is ready, so etcd has quorum, although Slipway can't see it.`,
    {
      details: [
        'If its data is wrong, restore a snapshot.',
        buttons.etcdStatus(name),
        buttons.restoreEtcd(name),
      ],
    },
  );
}

function offerWayOut(cluster: string, { units, machines }: WayOut, newest: string | undefined): Refusal {
  const starts = machines.map(({ away, machine, host }) =>
    away === 'stopped' ? buttons.startGuest(machine) : buttons.powerOn(host),
  );
  return new Refusal('Quorum may come back without a reset.', {
    details: [
      `Bring back ${inWords(namesOf(machines))} first. That loses nothing.`,
      ...(units.length > 0 ? [`Then /etcd recover starts ${inWords(namesOf(units))}.`] : []),
      `${newest ? 'Reset' : 'Restore a snapshot'} only if that can't be done.`,
      ...new Map(starts.map((start) => [start.command, start])).values(),
      newest ? resetOn(cluster, newest) : buttons.restoreEtcd(cluster),
    ],
  });
}

/** Expired certificates look like a lost quorum, and a reset would not cure them. */
async function requireValidCertificates(world: World, cluster: string, newest: string): Promise<void> {
  const expired = withExpiredEtcd(await readHoldings(world, cluster));
  if (expired.length > 0)
    throw new Refusal(`etcd's certificates have expired on ${inWords(expired)}.`, {
      details: [
        'Renew them first. That loses nothing, and may bring quorum back.',
        buttons.renewCertificates(cluster),
        resetOn(cluster, newest),
      ],
    });
}

async function observe(world: World, { cluster, survivor }: Input): Promise<Facts> {
  await requireEtcd(world, world.cluster(cluster));
  const servers = await observeServers(world, cluster);
  await requireNoQuorum(world, cluster, servers);
  const stale = staleAmong(servers, (await resetOf(world.config, cluster).readIfIntact())?.pending);
  const current = servers.filter((server) => !stale.includes(server));
  const wayOut = harmlessWayOut(current);
  const [newest] = survivorsAmong(current);
  if (wayOut && !survivor) {
    if (wayOut.machines.length > 0 || !newest) throw offerWayOut(cluster, wayOut, newest?.machine);
    return { units: wayOut.units, newest: newest.machine };
  }
  if (newest && !survivor) await requireValidCertificates(world, cluster, newest.machine);
  const withoutData = (who: string): Refusal =>
    new Refusal(`${who}, and a reset without it would found an empty cluster.`, {
      details: [
        ...survivorsAmong(stale).map(
          ({ machine }) => `${machine} has only the data from before the last reset.`,
        ),
        newest ? resetOn(cluster, newest.machine) : buttons.restoreEtcd(cluster),
      ],
    });
  const on = survivor
    ? findServer(servers, survivor)
    : (newest ?? raise(withoutData("No server that answers has etcd's data")));
  const isStale = stale.includes(on);
  const survivors = survivorsAmong(isStale ? stale : current);
  if (!survivors.includes(on)) throw withoutData(`${on.machine} doesn't have a voter's data`);
  // A server whose revision can't be read may have been ahead.
  const isSurelyNewest =
    !isStale && writesLostWith(on, survivors) === 0 && survivors.filter(revisionOf).length === current.length;
  return {
    reset: await observeReset(world, cluster, servers, on, !isSurelyNewest),
    survivors,
    wayOut,
    isStale,
  };
}

function planStart({ units }: Starting, program: string): Plan {
  return {
    blocks: [
      { heading: `Start ${program} on ${inWords(namesOf(units))}?` },
      "It is only stopped there, and etcd's data is in place. Starting it should bring quorum back, with no reset and no loss.",
    ],
    label: 'Confirm start',
    boundTo: units.map(({ inside }) => inside.install.machineId),
    disturbs: ['*'],
  };
}

function startSteps(world: World, cluster: string, { units, newest }: Starting): Step[] {
  const { program, config } = world.cluster(cluster);
  const starts = units.map(
    ({ machine, inside }): Step => ({
      id: `start-${machine}`,
      title: `Start ${program} on ${machine}`,
      effect: 'reversible',
      act: (step) =>
        changeOn(
          step,
          machine,
          `Starting ${program}`,
          startUnits(unitsToStart(program, inside.install)),
        ).then(() => done(`Started ${program} on ${machine}`)),
    }),
  );
  const quorum: Step = {
    id: 'quorum',
    title: 'Wait for quorum',
    effect: 'read',
    timeoutMs: config.timeouts.gate,
    act: async () =>
      (await probeServer(world, cluster, newest)).readSucceeded
        ? done('A linearizable read went through')
        : retry('no read goes through'),
    onTimeout: async (_, reason) =>
      raise(new Failure(`Quorum did not come back: ${reason}.`, { details: [resetOn(cluster, newest)] })),
  };
  return [...starts, quorum];
}

function describeChoice({ reset, survivors, wayOut, isStale }: Resetting): Block[] {
  const harmless = wayOut && namesOf([...wayOut.units, ...wayOut.machines]);
  return [
    ...(isStale
      ? [`⚠️ ${reset.on.machine} has the data from before the last reset. All that was written since is lost.`]
      : []),
    ...(harmless ? [`Bringing back ${inWords(harmless)} instead would lose nothing.`] : []),
    ...describeSurvivors(reset.on, survivors),
    ...(reset.missing.length > 0 ? ['Writes that reached only the missing servers are lost.'] : []),
  ];
}

const boundTo = ({ reset, survivors }: Resetting): unknown => [
  identitiesOf(reset),
  survivors.map(revisionOf),
];

function planReset(facts: Resetting): Plan {
  const { reset } = facts;
  return {
    blocks: [
      { heading: `Recover ${reset.cluster} from ${reset.on.machine}?` },
      ...describeChoice(facts),
      ...describeWork(reset, 'reset it to a cluster of one'),
      '',
      'A typed confirmation follows.',
    ],
    warnings: warningsOf(reset),
    label: 'Confirm plan',
    boundTo: boundTo(facts),
    disturbs: ['*'],
  };
}

function recoverySteps(facts: Resetting): Step[] {
  const { reset } = facts;
  const { cluster, on } = reset;
  const consent: Consent = {
    key: 'reset',
    describe: async () => ({
      blocks: [{ heading: `Reset etcd on ${on.machine}?` }, ...describeChoice(facts)],
      warnings: warningsOf(reset),
      label: 'Confirm reset',
      typed: cluster,
      downtimeIn: [cluster],
      boundTo: boundTo(facts),
    }),
  };
  const lastLook: Step = {
    id: 'still-lost',
    title: 'Check that quorum is still lost',
    effect: 'read',
    async act({ world }) {
      await requireNoQuorum(world, cluster, await observeServers(world, cluster));
      return skipped();
    },
  };
  const source = { revision: revisionOf(on) ?? '0' };
  return resetSteps(reset, { consent, lastLook, source, again: buttons.recoverEtcd(cluster) });
}

export const etcdRecover: Runbook<Input> = {
  name: 'etcd-recover',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: () => "Recover etcd's quorum",

  async run(run, given) {
    const { cluster } = given;
    const phase = await run.phase<Facts>({
      id: 'recover',
      observe: ({ world }) => observe(world, given),
      touches: (facts) =>
        'reset' in facts ? touchesOf(facts.reset) : facts.units.map(({ machine }) => ({ machine })),
      plan: (facts) =>
        'reset' in facts ? planReset(facts) : planStart(facts, run.world.cluster(cluster).program),
      steps: (facts) => ('reset' in facts ? recoverySteps(facts) : startSteps(run.world, cluster, facts)),
    });
    const { facts } = phase;
    if (!('reset' in facts))
      return {
        blocks: [`${cluster} has quorum again, with no reset.`, buttons.health(cluster)],
        result: { wasReset: false, started: namesOf(facts.units) },
      };
    const { on, peers } = facts.reset;
    run.ifEndedEarly(whereDataIs(run, cluster, namesOf([on, ...peers])));
    const { blocks, result } = await conclude(run, facts.reset, phase, [
      `${cluster} is back, with ${on.machine}'s data.`,
    ]);
    return { blocks, result: { wasReset: true, ...result } };
  },
};
