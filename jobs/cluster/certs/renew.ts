import { z } from 'zod';
import { bullets, button, listed } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { count, inWords } from '../../../src/common/format.ts';
import { findMachine } from '../../../src/config/inventory.ts';
import { readDatastore } from '../../../src/distros/distribution.ts';
import { readInstall } from '../../../src/distros/node-install.ts';
import { judge, majorityOf } from '../../../src/etcd/quorum.ts';
import { type EtcdView, memberOnNode } from '../../../src/etcd/view.ts';
import type { Disruption, Plan } from '../../../src/runs/api/index.ts';
import { refTo } from '../../steps/etcd/observe.ts';
import { quorumRefusal } from '../../steps/etcd/quorum.ts';
import { failingGatesOf, gatesLeftFailing, passServiceGates } from '../../steps/gates/services.ts';
import { inRolloutOrder } from '../../steps/rolling.ts';
import type { Runbook, Step, World } from '../../world.ts';
import {
  CA_ADVICE,
  describeExpiry,
  expiriesOf,
  firstLeafOf,
  readHoldings,
  withExpiredEtcd,
} from './expiry.ts';
import { ownLoginsIn } from './own-logins.ts';
import { caveats, originalOf, readBack, renewOwnLogins, rotate, type Turn } from './steps.ts';

const input = z.object({ cluster: z.string() });

interface PlannedTurn extends Turn {
  node: string;
  isServer: boolean;
  disrupts: Disruption;
  /** Why the cluster is down while it restarts. */
  downtime?: string;
  /** A k3s on SQLite. */
  hasNoEtcd?: boolean;
}

interface Facts {
  turns: PlannedTurn[];
  /** etcd's own have expired, so nobody can ask it anything until a majority of the servers has new ones. */
  isLockedOut: boolean;
  leftOut: string[];
  failingGates: string[];
  logins: { name: string; isCopy: boolean }[];
}

async function disruptionOf(
  world: World,
  cluster: string,
  { machine, node }: Pick<PlannedTurn, 'machine' | 'node'>,
  view: EtcdView,
  expired: string[],
): Promise<Pick<PlannedTurn, 'disrupts' | 'downtime' | 'hasNoEtcd'>> {
  const member = memberOnNode(view, node);
  if (!member && (await readDatastore(world.ssh(machine), world.cluster(cluster).program)) === 'sqlite')
    return {
      disrupts: { action: 'outage', cluster },
      hasNoEtcd: true,
      downtime: `k3s runs on SQLite, so the API is down until ${machine} is back.`,
    };
  const verdict = judge(view, { action: 'restart', targets: member ? [member.id] : [] });
  // Servers that are silent because they have expired go first, and the disruption guard judges each of the others at its turn.
  const isLater = expired.length > 0 && !expired.includes(machine);
  if (!member || (verdict.decision === 'refused' && !isLater)) throw quorumRefusal(verdict);
  return {
    disrupts: { action: 'restart', member: refTo(cluster, member) },
    downtime: verdict.decision === 'downtime' ? verdict.reason : undefined,
  };
}

async function observe(world: World, cluster: string): Promise<Facts> {
  const { etcd, program, config } = world.cluster(cluster);
  const [holdings, view] = await Promise.all([readHoldings(world, cluster), etcd.observe()]);
  if (
    expiriesOf(world, cluster, holdings).some(
      ({ kind, expiresAt }) => kind === 'ca' && expiresAt <= Date.now(),
    )
  )
    throw new Refusal(`A CA of ${cluster} has expired, so new certificates would be no good either.`, {
      details: [CA_ADVICE],
    });
  const logins = ownLoginsIn(config);
  const expired = withExpiredEtcd(holdings).filter(
    (machine) => !memberOnNode(view, findMachine(world.config, machine).node)?.status,
  );
  const hasLoginExpired = logins.some(
    ({ name, expiresAt }) => name.includes('etcd') && expiresAt <= Date.now(),
  );
  const voters = view.members.filter(({ learner }) => !learner);
  const isMajoritySeen =
    view.quorumProven && voters.filter(({ status }) => status).length >= majorityOf(voters.length);
  const isLockedOut = (expired.length > 0 || hasLoginExpired) && !isMajoritySeen;
  const leftOut = holdings.unread.map(({ machine, reason }) => `${machine}: ${reason}`);
  const turns: PlannedTurn[] = [];
  const ordered = inRolloutOrder(
    holdings.machines.map(({ machine }) => findMachine(world.config, machine)),
    view,
  ).toSorted((a, b) => Number(expired.includes(b.name)) - Number(expired.includes(a.name)));
  for (const { name: machine, node, role } of ordered) {
    const files = holdings.machines.find((one) => one.machine === machine)?.files ?? [];
    const units = (await readInstall(world.ssh(machine), program)).units.filter(({ name }) =>
      name.startsWith(program),
    );
    const unit =
      units.find(({ isActive }) => isActive) ??
      (isLockedOut || expired.includes(machine) ? units.find(({ isEnabled }) => isEnabled) : undefined);
    if (!unit) {
      leftOut.push(`${machine}: ${program} is stopped there`);
      continue;
    }
    const isServer = role === 'server';
    const effect: Pick<PlannedTurn, 'disrupts'> = !isServer
      ? { disrupts: { action: 'restart' } }
      : isLockedOut
        ? { disrupts: { action: 'outage', cluster } }
        : await disruptionOf(world, cluster, { machine, node }, view, expired);
    turns.push({
      machine,
      node,
      isServer,
      unit: unit.name,
      leaves: files.filter(({ isCa }) => !isCa),
      ...effect,
    });
  }
  if (!turns.some(({ isServer }) => isServer))
    throw new Refusal('No server can be renewed, and the agents get their certificates from one.', {
      details: bullets(leftOut, 6),
    });
  const onServers = holdings.machines.flatMap(({ files }) => files);
  return {
    turns,
    isLockedOut,
    leftOut,
    failingGates: await failingGatesOf(world, cluster),
    logins: logins.map((login) => ({ name: login.name, isCopy: originalOf(login, onServers) !== undefined })),
  };
}

function plan({ turns, isLockedOut, leftOut, logins }: Facts, cluster: string, program: string): Plan {
  const downtime = isLockedOut
    ? "etcd's certificates have expired, so its quorum can't be checked. The API may be down until most servers have new ones."
    : turns.find((turn) => turn.downtime)?.downtime;
  return {
    blocks: [
      { heading: `Renew the certificates of ${count(turns.length, 'machine')}?` },
      ...(downtime ? [`⚠️ Downtime: ${downtime}`] : []),
      `${program} restarts on each, one at a time. Pods run on.`,
      ...bullets(
        turns.map(
          ({ machine, leaves }) => `${machine}: ${describeExpiry(firstLeafOf(leaves)?.expiresAt ?? 0)}`,
        ),
        turns.length,
      ),
      ...logins.map(({ name, isCopy }) =>
        isCopy
          ? `${name} gets the new one, and the old file is kept beside it.`
          : `⚠️ ${name} is not a server's own, so you must renew it yourself.`,
      ),
      ...listed('Left out:', leftOut, 6),
    ],
    label: 'Confirm renewal',
    isRepair: turns.some(({ leaves }) => leaves.some(({ expiresAt }) => expiresAt <= Date.now())),
    downtimeIn: downtime ? [cluster] : [],
    // The leader may move meanwhile, which changes only the order.
    boundTo: [turns.map(({ machine }) => machine).sort(), isLockedOut, logins],
  };
}

/** One machine each, unless no server can pass a gate before the others have had their turn. */
function roundsOf({ turns, isLockedOut }: Facts): PlannedTurn[][] {
  const together = isLockedOut ? turns.filter(({ isServer }) => isServer) : [];
  return [together, ...turns.filter((turn) => !together.includes(turn)).map((turn) => [turn])].filter(
    (round) => round.length > 0,
  );
}

function stepsOf(cluster: string, round: PlannedTurn[], isFirst: boolean, failingBefore: string[]): Step[] {
  const machines = round.map(({ machine }) => machine);
  const own = isFirst && machines[0] ? [renewOwnLogins(cluster, machines[0])] : [];
  return [
    ...round.flatMap((turn) => [
      rotate(cluster, turn, turn.disrupts),
      ...(round.length > 1 ? [readBack(cluster, turn, 'server/')] : []),
    ]),
    ...round.map((turn) => readBack(cluster, turn)),
    ...own,
    passServiceGates(cluster, machines, {
      failingBefore,
      excused: round.some(({ hasNoEtcd }) => hasNoEtcd) ? ['member'] : [],
    }),
  ];
}

export const clusterRenewCerts: Runbook<z.output<typeof input>> = {
  name: 'cluster-renew-certs',
  version: 1,
  kind: 'change',
  input,
  title: () => 'Renew certificates',

  async run(run, { cluster }) {
    const { facts } = await run.phase<Facts>({
      id: 'cluster',
      observe: ({ world }) => observe(world, cluster),
      touches: ({ turns }) => [{ cluster }, ...turns.map(({ machine }) => ({ machine }))],
      plan: (seen) => plan(seen, cluster, run.world.cluster(cluster).program),
      steps: () => [],
    });
    const rounds = roundsOf(facts).map((round) => ({
      round,
      label: inWords(round.map(({ machine }) => machine)),
      phase: `renew-${round[0]?.machine}`,
    }));
    await run.showBoard(rounds.map(({ label, phase }) => ({ label, phase })));

    const warnings: string[] = [];
    for (const [index, { round, phase }] of rounds.entries()) {
      const { recall } = await run.phase<null>({
        id: phase,
        observe: async () => null,
        disturbs: () =>
          round.some(({ downtime }) => downtime) || facts.isLockedOut ? ['*'] : round.map(({ node }) => node),
        steps: () => stepsOf(cluster, round, index === 0, facts.failingGates),
      });
      warnings.push(...(recall(caveats) ?? []), ...(recall(gatesLeftFailing) ?? []));
    }

    const renewed = facts.turns.map(({ machine }) => machine);
    const [first] = expiriesOf(run.world, cluster, await readHoldings(run.world, cluster));
    return {
      blocks: [
        `Renewed the certificates of ${inWords(renewed)}.`,
        ...(first ? [`The next to go is on ${first.holder}, and ${describeExpiry(first.expiresAt)}.`] : []),
        ...[...new Set(warnings)].map((warning) => `⚠️ ${warning}.`),
        ...listed('Left out:', facts.leftOut),
        'Kubeconfigs that you have copied keep their old expiry.',
        button('Certificates', `/cluster certs cluster:${cluster}`),
      ],
      result: { renewed, nextExpiry: first ? new Date(first.expiresAt).toISOString() : null },
    };
  },
};
