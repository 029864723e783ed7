import type { Button } from '../../../src/common/blocks.ts';
import { messageOf, Unreachable } from '../../../src/common/errors.ts';
import { truncate } from '../../../src/common/format.ts';
import { pause, SECOND, withDeadline } from '../../../src/common/time.ts';
import { allMachines, type Machine } from '../../../src/config/inventory.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { describeCondition, isHealthy } from '../../../src/etcd/quorum.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { cordonerOf, getNode } from '../../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../../src/kube/objects.ts';
import { type MicrovmState, readMicrovm } from '../../../src/nix/microvm.ts';
import { readCurrentSystem, readSystemProfile } from '../../../src/nix/nixos.ts';
import { rollBackGuest, startGuest, uncordon } from '../../problems/buttons.ts';
import { historyOf } from '../../steps/nix/deployments.ts';
import type { World } from '../../world.ts';
import type { Trail } from './trail.ts';

// What a machine that a lost run touched is like now. Each part is read on its own, so that one silence hides no other.

const READ_WITHIN_MS = 5 * SECOND;
/** A restart goes on without its run, and its end is more use to people than its middle. */
const SETTLE_WITHIN_MS = 15 * SECOND;

export interface MachineState {
  text: string;
  remedy?: Button;
}

/** The value, or the error that stands for it. */
const attempt = <T>(name: string, read: () => Promise<T>): Promise<T | Error> =>
  withDeadline((async () => read())(), READ_WITHIN_MS, name).catch((error) =>
    error instanceof Error ? error : new Error(String(error)),
  );

const silence = (who: string, error: Error): string =>
  error instanceof Unreachable ? `${who} doesn't answer` : `${who}: ${truncate(messageOf(error), 100)}`;

async function readSettledVm(world: World, { name, host }: Machine): Promise<MicrovmState | Error> {
  const deadline = Date.now() + SETTLE_WITHIN_MS;
  for (;;) {
    const vm = await attempt(host, () => readMicrovm(world.ssh(host), name));
    if (vm instanceof Error || !vm.hasJob || Date.now() > deadline) return vm;
    await pause(SECOND / 2);
  }
}

export function describeVm({ name, host }: Machine, vm: MicrovmState | Error, unproven?: string): string {
  if (vm instanceof Error) return `${name} can't be seen, since ${silence(host, vm)}.`;
  if (vm.hasJob) return `${name} is being started or stopped.`;
  const runner = vm.booted ?? vm.current;
  if (!runner) return `${name} is not installed.`;
  const doing = vm.isRunning ? 'runs' : vm.isStopped ? 'is stopped' : 'keeps failing to start';
  return `${name} ${doing}${runner === unproven ? ', on a release that has not passed its gates' : ''}.`;
}

/** A Node's Ready lingers for most of a minute, so it counts only if it is of the boot that runs now. */
export function readinessOf(node: Node, isUp: boolean, bootId?: string): string {
  if (!isTrue(node, 'Ready')) return 'is not Ready';
  if (!isUp) return 'still shows an earlier Ready';
  if (!bootId) return 'last reported Ready';
  return node.status.nodeInfo.bootID === bootId ? 'is Ready' : 'has not reported since the boot';
}

function describeNode(
  node: Node | Error | undefined,
  runId: string,
  readiness: (node: Node) => string,
): string {
  if (node instanceof Error) return `Its Node can't be seen, since ${silence('the API', node)}.`;
  if (!node) return 'It has no Node.';
  const whose = cordonerOf(node) === runId ? "has this run's cordon" : 'is cordoned';
  return `Its Node ${readiness(node)}, and ${node.spec.unschedulable ? whose : 'is not cordoned'}.`;
}

async function describeMember(world: World, { cluster, node, role }: Machine): Promise<string[]> {
  if (role !== 'server') return [];
  const view = await attempt('etcd', () => world.cluster(cluster).etcd.observe());
  if (view instanceof Error || view.members.length === 0) return ['No etcd member answers.'];
  const member = memberOnNode(view, node);
  if (!member) return ['It has no etcd member.'];
  return [isHealthy(member) ? 'Its etcd member is healthy.' : `etcd: ${describeCondition(member)}.`];
}

async function describePhysical(world: World, name: string): Promise<string> {
  const systems = await attempt(name, () =>
    Promise.all([readCurrentSystem(world.ssh(name)), readSystemProfile(world.ssh(name))]),
  );
  if (systems instanceof Error) return `${silence(name, systems)}.`;
  const [running, boots] = systems;
  return running && boots && running !== boots
    ? `${name} runs one system, and would boot another.`
    : `${name} answers.`;
}

function uncordonIfOurs(node: Node | Error | undefined, { id }: Trail, cluster: string): Button | undefined {
  return node && !(node instanceof Error) && cordonerOf(node) === id
    ? uncordon(cluster, node.metadata.name)
    : undefined;
}

async function stateOfMachine(world: World, trail: Trail, machine: Machine): Promise<MachineState> {
  const { name, cluster, isGuest, role } = machine;
  const vm = isGuest ? await readSettledVm(world, machine) : undefined;
  const hasLogin = role === 'server' || !isGuest || machine.address !== undefined;
  const [node, bootId, member, history, physical] = await Promise.all([
    role === 'none'
      ? undefined
      : attempt('The API', () => getNode(world.cluster(cluster).kube, machine.node)),
    hasLogin ? attempt(name, () => readBootId(world.ssh(name))) : undefined,
    describeMember(world, machine),
    historyOf(world, name),
    isGuest ? '' : describePhysical(world, name),
  ]);
  const seen = vm instanceof Error ? undefined : vm;
  const isUp = !seen || seen.isRunning;
  const readiness = (one: Node): string =>
    readinessOf(one, isUp, bootId instanceof Error ? undefined : bootId);
  const text = [
    vm ? describeVm(machine, vm, history?.unproven?.runner) : physical,
    ...(role === 'none' ? [] : [describeNode(node, trail.id, readiness)]),
    ...member,
  ].join(' ');
  const runner = seen?.booted ?? seen?.current;
  if (runner && runner === history?.unproven?.runner) return { text, remedy: rollBackGuest(name) };
  if (seen?.isStopped && runner) return { text, remedy: startGuest(name) };
  return { text, remedy: uncordonIfOurs(node, trail, cluster) };
}

export async function stateOf(world: World, trail: Trail, name: string): Promise<MachineState> {
  const machine = allMachines(world.config).find((candidate) => candidate.name === name);
  if (machine) return await stateOfMachine(world, trail, machine);
  if (name in world.config.hosts) return { text: await describePhysical(world, name) };
  const { cluster = '' } = trail;
  const node = await attempt('The API', () => getNode(world.cluster(cluster).kube, name));
  const text = describeNode(node, trail.id, (one) => readinessOf(one, true));
  return { text: `${name}: ${text}`, remedy: uncordonIfOurs(node, trail, cluster) };
}
