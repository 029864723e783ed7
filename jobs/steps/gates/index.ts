import { pause, SECOND } from '../../../src/common/time.ts';
import type { Machine } from '../../../src/config/inventory.ts';
import { detectAgents, podOfAgent } from '../../../src/kube/node-agents.ts';
import type { DaemonSet, Pod } from '../../../src/kube/objects.ts';
import type { Cluster, World } from '../../world.ts';
import { type Check, problemWith, type Subject } from './checks.ts';

export interface Gate {
  id: string;
  title: string;
  check: Check;
  /** About the guest itself, as opposed to the cluster around it. */
  isOwn: boolean;
  needsApi: boolean;
  timeoutMs: number;
  /** Why it failed before the run. Such a gate is reported, and causes no rollback. */
  failingBefore?: string;
  /** It failed before, for a reason that restarting this guest does not cure. */
  isBeyondRepair?: boolean;
}

export interface Surroundings {
  hasMember: boolean;
  /** Slipway can log in to the guest itself. */
  hasSsh: boolean;
  /** It runs no API server. */
  isWitness: boolean;
  daemonSets: DaemonSet[];
  /** Absent for a node that does not exist yet. */
  pods?: Pod[];
}

/** The gates that apply to this guest, in the order in which they come true. */
export function gatesFor(
  cluster: Cluster,
  machine: Machine,
  { hasMember, hasSsh, isWitness, daemonSets, pods }: Surroundings,
): Gate[] {
  const { timeouts, gates: configured } = cluster.config;
  const gate = (id: string, title: string, check: Check, rest: Partial<Gate> = {}): Gate => {
    return { id, title, check, isOwn: true, needsApi: true, timeoutMs: timeouts.gate, ...rest };
  };
  const ofTheMachine = { needsApi: false, timeoutMs: timeouts.boot };
  const gates = machine.isGuest
    ? [gate('booted', 'The runner is booted', { kind: 'booted' }, ofTheMachine)]
    : [];
  if (machine.role === 'none') {
    if (machine.address) gates.push(gate('ssh', 'It answers on SSH', { kind: 'ssh' }, ofTheMachine));
  } else {
    gates.push(gate('node', 'The Node is Ready', { kind: 'node' }));
    gates.push(gate('readyz', 'The API is ready', { kind: 'readyz' }, { isOwn: false }));
    if (machine.role === 'server' && hasSsh && !isWitness)
      gates.push(gate('own-readyz', 'Its own API is ready', { kind: 'own-readyz' }));
    if (hasMember)
      gates.push(gate('member', 'Its etcd member is caught up', { kind: 'member' }, { needsApi: false }));
    for (const agent of detectAgents(daemonSets)) {
      if (pods && !podOfAgent(pods, agent)) continue;
      const check: Check = { kind: 'agent', agent, ifPresent: !pods && agent.kind === 'storage' };
      gates.push(gate(`agent-${agent.daemonSet}`, `${agent.label} is Ready`, check));
    }
  }
  for (const { name, guests, workload, timeout = timeouts.gate } of configured) {
    if (guests && !guests.includes(machine.name)) continue;
    const rest = { isOwn: false, needsApi: workload !== undefined, timeoutMs: timeout };
    gates.push(gate(`configured-${name}`, `Gate "${name}" passes`, { kind: 'configured', name }, rest));
  }
  return gates;
}

/** Asked twice, because writing a gate off for one flicker would switch off its rollback. */
export async function failureBefore(
  world: World,
  subject: Subject,
  { check }: Gate,
): Promise<string | undefined> {
  if (!(await problemWith(world, subject, check))) return undefined;
  await pause(SECOND / 2);
  return await problemWith(world, subject, check);
}
