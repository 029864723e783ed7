import { coerce, satisfies } from 'semver';
import type { Program } from './distribution.ts';

// Which steps between Kubernetes versions are supported. Neither k3s nor RKE2 enforces any of it. Pure.

export interface VersionStep {
  node: string;
  role: 'server' | 'agent';
  /** Absent for a Node that is new in its role. */
  from?: string;
  to: string;
}

/** The cluster around a step. Versions are by Node, without the step's own. */
export interface Surroundings {
  program: Program;
  servers: Record<string, string>;
  agents: Record<string, string>;
  etcd: string[];
}

export interface Skew {
  rule: 'goes-back' | 'skips-a-minor' | 'leads-the-servers' | 'trails-too-far' | 'etcd-too-old';
  reason: string;
  remedy: string;
}

const MOST_MINORS_BEHIND = 3;
/** Below it, members that were removed can come back under etcd 3.6. */
const ETCD_BEFORE_3_6 = '3.5.26';
const SHIPS_ETCD_3_6: Record<Program, string> = { k3s: '>=1.34.0', rke2: '>=1.33.11' };

export const minorOf = (version: string): number => coerce(version)?.minor ?? Number.NaN;
export const seriesOf = (version: string): string => `1.${minorOf(version)}`;
const isIn = (version: string, range: string): boolean => satisfies(coerce(version) ?? '', range);

const oldestFirst = (versions: Record<string, string>): { node: string; version: string }[] =>
  Object.entries(versions)
    .map(([node, version]) => ({ node, version }))
    .sort((a, b) => minorOf(a.version) - minorOf(b.version));

function skipping({ node, from, to }: VersionStep): Skew | undefined {
  if (!from || !(minorOf(to) > minorOf(from) + 1)) return undefined;
  return {
    rule: 'skips-a-minor',
    reason: `${node} would go from Kubernetes ${seriesOf(from)} to ${seriesOf(to)}, and no minor version may be skipped.`,
    remedy: `Bring the cluster to 1.${minorOf(from) + 1} first.`,
  };
}

function skewOfServer(step: VersionStep, { program, servers, agents, etcd }: Surroundings): Skew | undefined {
  const { node, to } = step;
  const [[server], [agent]] = [oldestFirst(servers), oldestFirst(agents)];
  const from = step.from ?? server?.version;
  if (!from) return undefined;
  if (minorOf(to) < minorOf(from))
    return {
      rule: 'goes-back',
      reason: `${node} would go back from Kubernetes ${seriesOf(from)} to ${seriesOf(to)}, and a server can't go back a minor version.`,
      remedy: `That takes the old release on every server, and /etcd restore with a snapshot from ${seriesOf(to)}.`,
    };
  const isUpgrade = minorOf(to) > minorOf(from);
  const skipped = skipping({ ...step, from });
  if (skipped) return skipped;
  const tooOld = [
    server && minorOf(to) > minorOf(server.version) + 1 && server,
    agent && minorOf(to) > minorOf(agent.version) + MOST_MINORS_BEHIND && agent,
  ].find(Boolean);
  if (isUpgrade && tooOld)
    return {
      rule: 'trails-too-far',
      reason: `${tooOld.node} still runs Kubernetes ${seriesOf(tooOld.version)}, which is too far behind a server on ${seriesOf(to)}.`,
      remedy: `Update ${tooOld.node} first.`,
    };
  const oldEtcd = etcd.find((version) => isIn(version, `<${ETCD_BEFORE_3_6}`));
  if (oldEtcd && isIn(to, SHIPS_ETCD_3_6[program]) && !isIn(from, SHIPS_ETCD_3_6[program]))
    return {
      rule: 'etcd-too-old',
      reason: `${program} ${to} has etcd 3.6, and a member still runs ${oldEtcd}. Members that were removed could come back.`,
      remedy: `First bring every server to a patch release with etcd ${ETCD_BEFORE_3_6} or later, such as 1.33.7+${program === 'k3s' ? 'k3s3' : 'rke2r3'}.`,
    };
  return undefined;
}

function skewOfAgent(step: VersionStep, { servers }: Surroundings): Skew | undefined {
  const { node, from, to } = step;
  if (from && minorOf(from) === minorOf(to)) return undefined;
  const [oldest, newest] = [oldestFirst(servers).at(0), oldestFirst(servers).at(-1)];
  if (oldest && minorOf(to) > minorOf(oldest.version))
    return (
      skipping(step) ?? {
        rule: 'leads-the-servers',
        reason: `${node} would run Kubernetes ${seriesOf(to)} while the server ${oldest.node} runs ${seriesOf(oldest.version)}, and an agent may not lead the servers.`,
        remedy: 'Update every server first. /cluster update takes them in that order.',
      }
    );
  const isCatchingUp = from !== undefined && minorOf(to) > minorOf(from);
  if (newest && !isCatchingUp && minorOf(to) < minorOf(newest.version) - MOST_MINORS_BEHIND)
    return {
      rule: 'trails-too-far',
      reason: `${node} would run Kubernetes ${seriesOf(to)}, which is too far behind the servers' ${seriesOf(newest.version)}.`,
      remedy: `Give it 1.${minorOf(newest.version) - MOST_MINORS_BEHIND} or later.`,
    };
  return skipping(step);
}

/** Nothing if the step is supported. */
export const skewOf = (step: VersionStep, around: Surroundings): Skew | undefined =>
  step.role === 'server' ? skewOfServer(step, around) : skewOfAgent(step, around);
