import { Failure } from '../../../src/common/errors.ts';
import { pause, SECOND } from '../../../src/common/time.ts';
import type { Machine } from '../../../src/config/inventory.ts';
import { detectAgents, podOfAgent } from '../../../src/kube/node-agents.ts';
import type { DaemonSet, Pod } from '../../../src/kube/objects.ts';
import type { StepRecord } from '../../../src/runs/api/index.ts';
import { done, retry, warned } from '../../../src/runs/api/index.ts';
import type { Cluster, Step, World } from '../../world.ts';
import { beforeRestart } from '../disruption/before-restart.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { uncordonForWaitingPods } from '../drain/cordon.ts';
import { quoteBootLog } from '../nix/logs.ts';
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

/** An API server with a sick etcd endpoint flickers, and a crash-looping unit is active for a moment. */
const PASSES_IN_A_ROW = 3;
const LONGEST_HOPELESS_WAIT_MS = 10 * SECOND;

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

const stepIdOf = (gate: Gate): string => `gate-${gate.id}`;

function passGates(
  subject: Subject,
  gates: Gate[],
  runner: string | undefined,
  isRestarted: boolean,
): Step[] {
  return gates.map((gate): Step => {
    const isHopeless = gate.isBeyondRepair || (gate.failingBefore !== undefined && !gate.isOwn);
    return {
      id: stepIdOf(gate),
      title: `Check: ${gate.title}`,
      effect: 'read',
      timeoutMs: isHopeless ? Math.min(gate.timeoutMs, LONGEST_HOPELESS_WAIT_MS) : gate.timeoutMs,
      async act(step) {
        const { world, signal } = step;
        const since = isRestarted ? step.recall(beforeRestart(subject.name, step)) : undefined;
        for (let passes = 0; passes < PASSES_IN_A_ROW; passes += 1) {
          if (passes > 0) await pause(SECOND / 5, signal);
          const problem = await problemWith(world, subject, gate.check, { runner, since });
          if (problem) return retry(problem);
        }
        return done(gate.title);
      },
      async onTimeout(step, reason) {
        if (gate.failingBefore) return warned(`${reason}. It was failing before, too`);
        const since = isRestarted ? step.recall(beforeRestart(subject.name, step)) : undefined;
        throw new Failure(`A gate failed: ${reason}.`, {
          details: await quoteBootLog(step.world, subject, since),
        });
      },
    };
  });
}

/** With `isRestarted`, whatever the machine reported before its restart does not count. */
export function passHealthGates(
  { subject, gates, node, drain }: MachineFacts,
  runner: string | undefined,
  isRestarted = true,
): Step[] {
  const configured = gates.filter(({ check }) => check.kind === 'configured');
  const builtIn = gates.filter((gate) => !configured.includes(gate));
  return [
    ...passGates(subject, builtIn, runner, isRestarted),
    ...(node && drain && configured.length > 0 ? [uncordonForWaitingPods(node)] : []),
    ...passGates(subject, configured, runner, isRestarted),
  ];
}

/** The gates that failed before the run and still do, with the latest reason. */
export function stillFailing(gates: Gate[], steps: StepRecord[]): { gate: Gate; reason: string }[] {
  return gates.flatMap((gate) => {
    const step = steps.find(({ id }) => id === stepIdOf(gate));
    return step?.status === 'warned' ? [{ gate, reason: step.note ?? gate.title }] : [];
  });
}
