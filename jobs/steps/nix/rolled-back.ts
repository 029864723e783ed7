import { findMachine, findPhysical, type Machine } from '../../../src/config/inventory.ts';
import { getNode } from '../../../src/kube/nodes.ts';
import { isTrue } from '../../../src/kube/objects.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { Recovered } from '../../../src/runs/api/index.ts';
import type { World } from '../../world.ts';
import { GATE_FAILED } from '../gates/pass.ts';
import { nameRelease } from './deployments.ts';

// How a release that was rolled back is told: the outcome, why, and how things stand now.

async function readState(
  world: World,
  { name, host, cluster, node, role, isGuest }: Machine,
): Promise<string> {
  // A Node's Ready outlasts its guest.
  if (isGuest && (await readMicrovm(world.ssh(host), name)).isStopped) return `${name} is stopped.`;
  if (role === 'none') return `${name} runs.`;
  const seen = await getNode(world.cluster(cluster).kube, node);
  if (!seen) return `${name} has no Node.`;
  if (!isTrue(seen, 'Ready')) return `${node} is not Ready.`;
  return `${node} is Ready${seen.spec.unschedulable ? ', and cordoned' : ' and takes pods'}.`;
}

const hasDone = (error: unknown, id: string): error is Recovered =>
  error instanceof Recovered &&
  error.trouble.kind === 'failure' &&
  error.recovery.some((step) => step.id === id && step.status === 'done');

async function retold(
  world: World,
  { trouble, recovery }: Recovered,
  headline: string,
  release: PinnedFlake,
  machines: Machine[],
): Promise<Recovered> {
  const states = await Promise.all(
    machines.map((one) => readState(world, one).catch(() => `The state of ${one.name} can't be read now.`)),
  );
  const isBlamed = trouble.reason.startsWith(GATE_FAILED);
  const reason = isBlamed
    ? `${nameRelease(release)} failed a gate: ${trouble.reason.slice(GATE_FAILED.length)}`
    : `${nameRelease(release)} was not kept. ${trouble.reason}`;
  const advice = isBlamed ? ['Fix or revert that commit before you try again.'] : [];
  const details = [...trouble.details, [...states, ...advice].join(' ')];
  return new Recovered({ ...trouble, headline, reason, details }, recovery);
}

/** Throws the error again, retold if the guest was put back. */
export async function explainRollback(
  world: World,
  guest: string,
  release: PinnedFlake,
  error: unknown,
): Promise<never> {
  const machines = [findMachine(world.config, guest)];
  if (hasDone(error, 'restore'))
    throw await retold(world, error, `${guest} is back on its old release`, release, machines);
  throw hasDone(error, 'stop-again')
    ? await retold(world, error, `${guest} is stopped again`, release, machines)
    : error;
}

/** The same, for a host. */
export async function explainRevert(
  world: World,
  host: string,
  release: PinnedFlake,
  error: unknown,
): Promise<never> {
  if (!hasDone(error, 'revert')) throw error;
  const { machines } = findPhysical(world.config, host);
  throw await retold(world, error, `${host} is back on its old system`, release, machines);
}
