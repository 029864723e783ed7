import { parseAddress } from '../../../src/common/dial.ts';
import { messageOf, raise } from '../../../src/common/errors.ts';
import { lastLines } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import type { GateConfig } from '../../../src/config/schema.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { describeCondition, isHealthy } from '../../../src/etcd/quorum.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { type Agent, agentProblem, podOfAgent } from '../../../src/kube/node-agents.ts';
import { getNode, isStaleSince, listNodes, podsOn } from '../../../src/kube/nodes.ts';
import { conditionOf, isTrue } from '../../../src/kube/objects.ts';
import { readyzProblem, workloadProblem } from '../../../src/kube/readiness.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Cluster, World } from '../../world.ts';
import type { BeforeRestart } from '../disruption/before-restart.ts';

// Each check returns what is wrong, or nothing.

export type Check =
  | { kind: 'booted' | 'ssh' | 'node' | 'readyz' | 'own-readyz' | 'member' }
  /** `ifPresent` is for a new node, where nobody knows yet whether the DaemonSet will run. */
  | { kind: 'agent'; agent: Agent; ifPresent: boolean }
  /** The other Nodes and etcd members that were well before. */
  | { kind: 'peers'; nodes: string[]; members: string[] }
  | { kind: 'configured'; name: string };

export interface Subject {
  cluster: string;
  /** The machine's name in the config. */
  name: string;
  host: string;
  node: string;
  isGuest: boolean;
}

export interface Expectation {
  runner?: string;
  since?: BeforeRestart;
}

const CHECK_TIMEOUT_MS = 10 * SECOND;

async function bootedProblem(
  world: World,
  { name: guest, host }: Subject,
  { runner, since }: Expectation,
): Promise<string | undefined> {
  const vm = await readMicrovm(world.ssh(host), guest);
  if (!vm.isRunning || vm.hasJob) return `microvm@${guest} is ${vm.unit}`;
  if (runner && vm.booted !== runner) {
    return `${guest} booted ${vm.booted ? 'another runner than the one planned' : 'nothing'}`;
  }
  return vm.invocationId === since?.invocationId ? `${guest} has not restarted` : undefined;
}

async function nodeProblem(
  cluster: Cluster,
  name: string,
  since?: BeforeRestart,
): Promise<string | undefined> {
  const node = await getNode(cluster.kube, name);
  if (!node) return `there is no Node ${name}`;
  const ready = conditionOf(node, 'Ready');
  if (since && isStaleSince(node, since)) return `${name} has not reported since the restart`;
  return ready?.status === 'True'
    ? undefined
    : `${name} is not Ready${ready?.message ? `: ${ready.message}` : ''}`;
}

async function memberProblem(cluster: Cluster, node: string): Promise<string | undefined> {
  const view = await cluster.etcd.observe();
  const member = memberOnNode(view, node);
  if (!member) return view.members.length > 0 ? `etcd has no member for ${node}` : 'no etcd member answers';
  if (!isHealthy(member)) return `the etcd member on ${describeCondition(member)}`;
  return member.learner ? `the etcd member on ${node} is still a learner` : view.disagreements[0];
}

async function peersProblem(
  cluster: Cluster,
  nodes: string[],
  members: string[],
): Promise<string | undefined> {
  const [listed, view] = await Promise.all([listNodes(cluster.kube), cluster.etcd.observe()]);
  const notReady = nodes.find(
    (name) => !listed.some((node) => node.metadata.name === name && isTrue(node, 'Ready')),
  );
  if (notReady) return `${notReady} is no longer Ready`;
  const unwell = members.find((id) => !view.members.some((member) => member.id === id && isHealthy(member)));
  return unwell && `the etcd member ${unwell} is no longer healthy`;
}

async function httpProblem({
  url,
  status,
  contains,
}: NonNullable<GateConfig['http']>): Promise<string | undefined> {
  const { host } = new URL(url);
  try {
    const response = await fetch(url, { redirect: 'manual', signal: AbortSignal.timeout(CHECK_TIMEOUT_MS) });
    const body = contains === undefined ? await response.body?.cancel() : await response.text();
    if (response.status !== status) return `${host} answered ${response.status}, not ${status}`;
    return contains === undefined || body?.includes(contains)
      ? undefined
      : `${host}'s answer lacks "${contains}"`;
  } catch (error) {
    return `${host}: ${messageOf(error instanceof Error && error.cause ? error.cause : error)}`;
  }
}

export async function configuredGateProblem(
  world: World,
  cluster: Cluster,
  gate: GateConfig,
): Promise<string | undefined> {
  if (gate.workload) return await workloadProblem(cluster.kube, gate.workload);
  if (gate.http) return await httpProblem(gate.http);
  const { on, run } = gate.command ?? raise(new Error(`The gate ${gate.name} checks nothing`));
  const { code, stdout, stderr } = await world.ssh(on).run(sh`${run}`);
  return code === 0
    ? undefined
    : `${run[0]} on ${on} exited ${code} ${lastLines(stderr || stdout, 1)}`.trim();
}

async function runCheck(
  world: World,
  subject: Subject,
  check: Check,
  expected: Expectation,
): Promise<string | undefined> {
  const cluster = world.cluster(subject.cluster);
  const { since } = expected;
  switch (check.kind) {
    case 'booted':
      return await bootedProblem(world, subject, expected);
    case 'ssh':
      return (await readBootId(world.ssh(subject.name))) === since?.bootId
        ? 'its boot ID is unchanged'
        : undefined;
    case 'node':
      return await nodeProblem(cluster, subject.node, since);
    case 'readyz':
      return await readyzProblem(cluster.kube);
    case 'own-readyz': {
      const address = cluster.machines.find(({ node }) => node === subject.node)?.apiAddress ?? '';
      return await readyzProblem(cluster.kube.through(world.ssh(subject.name).dial, parseAddress(address)));
    }
    case 'member':
      return await memberProblem(cluster, subject.node);
    case 'agent': {
      if (check.ifPresent && !podOfAgent(await podsOn(cluster.kube, subject.node), check.agent))
        return undefined;
      const staleness =
        since && (since.containerIds ? { containerIds: since.containerIds } : { before: since.at });
      return await agentProblem(cluster.kube, subject.node, check.agent, staleness);
    }
    case 'peers':
      return await peersProblem(cluster, check.nodes, check.members);
    case 'configured': {
      const gate = cluster.config.gates.find(({ name }) => name === check.name);
      const problem = gate && (await configuredGateProblem(world, cluster, gate).catch(messageOf));
      return problem && `"${check.name}": ${problem}`;
    }
  }
}

/** A check that can't be made has not passed. */
export function problemWith(
  world: World,
  subject: Subject,
  check: Check,
  expected: Expectation = {},
): Promise<string | undefined> {
  return runCheck(world, subject, check, expected).catch(messageOf);
}
