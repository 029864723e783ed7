import type { Block } from '../../../src/common/blocks.ts';
import { Failure } from '../../../src/common/errors.ts';
import { capitalise } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { cordon } from '../../../src/kube/nodes.ts';
import type { Outcome, StepRecord } from '../../../src/runs/api/index.ts';
import { done, retry, warned } from '../../../src/runs/api/index.ts';
import { nodeLogs, rollBackGuest, uncordon } from '../../problems/buttons.ts';
import type { Step, StepContext } from '../../world.ts';
import { askWhetherToWait, choseToGoOn } from '../ask-to-wait.ts';
import { type BeforeRestart, beforeRestart } from '../disruption/before-restart.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { uncordonForWaitingPods } from '../drain/cordon.ts';
import { apiFor, readIfPresent } from '../drain/node.ts';
import { failedGate, recordFailure } from '../nix/deployments.ts';
import { quoteBootLog } from '../nix/logs.ts';
import { isServerUpgrade } from '../nix/versions.ts';
import { problemWith } from './checks.ts';
import type { Gate } from './index.ts';
import { Settling } from './settling.ts';

const LONGEST_HOPELESS_WAIT_MS = 10 * SECOND;

export const GATE_FAILED = 'A gate failed: ';

const stepIdOf = (gate: Gate): string => `gate-${gate.id}`;

interface Gating {
  /** The runner that it must have booted. */
  runner?: string;
  /** Without a restart, what it reported before still counts. */
  wasRestarted?: boolean;
  /** There is no earlier release to go back to, so a failed gate is a question. */
  asks?: boolean;
}

/** Pods that fit nowhere else may have been let back already. They stay, and no more come. */
async function cordonAgain(step: StepContext, { node, drain }: MachineFacts): Promise<boolean> {
  const seen = node && (await readIfPresent(step, node).catch(() => undefined));
  if (!node || !seen || seen.spec.unschedulable || !drain || drain.staysInPlace)
    return seen?.spec.unschedulable ?? false;
  return await cordon(apiFor(step, node), node, step.runId).then(
    () => true,
    () => false,
  );
}

const hasNewRunner = ({ vm }: MachineFacts, runner: string | undefined): boolean =>
  Boolean(runner && vm.booted && runner !== vm.booted);

function whyNoRollback(facts: MachineFacts, runner: string | undefined): string {
  if (isServerUpgrade(facts.version))
    return 'It is on a new minor version of Kubernetes, so it is not rolled back.';
  return hasNewRunner(facts, runner)
    ? 'Its host has booted it on a new release. Leave it, and you can roll it back.'
    : 'It has no earlier release to go back to, so it is not booted again.';
}

async function askAboutGate(
  step: StepContext,
  facts: MachineFacts,
  gate: Gate,
  reason: string,
  log: Block[],
  runner: string | undefined,
): Promise<never> {
  const { name } = facts.subject;
  const isCordoned = await cordonAgain(step, facts);
  const blocks = [
    { heading: `${name} has booted, and a gate fails` },
    `${capitalise(reason)}.`,
    ...log,
    `${whyNoRollback(facts, runner)}${isCordoned ? ' It stays cordoned.' : ''}`,
  ];
  const leave = step.isCommitted() ? `Leave it ${isCordoned ? 'cordoned' : 'as it is'}` : 'Stop it again';
  return await askWhetherToWait(step, { key: stepIdOf(gate), blocks, covers: [] }, 'Go on regardless', leave);
}

function passGate(
  facts: MachineFacts,
  gate: Gate,
  settling: Settling,
  { runner, wasRestarted = true, asks = false }: Gating,
): Step {
  const { subject, node, drain, vm } = facts;
  const isHopeless = gate.isBeyondRepair || (gate.failingBefore !== undefined && !gate.isOwn);
  const sinceRestart = (step: StepContext): BeforeRestart | undefined =>
    wasRestarted ? step.recall(beforeRestart(subject.name, step)) : undefined;
  const isWaived = (step: StepContext, one: Gate): boolean => asks && choseToGoOn(step, stepIdOf(one), []);
  const goOn = async (step: StepContext, note: string): Promise<Outcome> => {
    if (gate.isOwn && !gate.isBeyondRepair) await step.remember(failedGate(subject.name), true);
    return warned(note);
  };
  return {
    id: stepIdOf(gate),
    title: `Check: ${gate.title}`,
    effect: 'read',
    makesSafe: asks,
    ifLeft:
      node && drain && !drain.staysInPlace
        ? [
            `${node.name} fails a gate, and stays cordoned. Uncordon it once it is well.`,
            ...(hasNewRunner(facts, runner) ? [rollBackGuest(subject.name)] : []),
            nodeLogs(node.cluster, node.name),
            uncordon(node.cluster, node.name),
          ]
        : [`${subject.name} fails a gate.`],
    timeoutMs: isHopeless ? Math.min(gate.timeoutMs, LONGEST_HOPELESS_WAIT_MS) : gate.timeoutMs,
    async act(step) {
      const trouble = await settling.watch(gate, {
        signal: step.signal,
        isWaived: (other) => isWaived(step, other),
        problemWith: ({ check }) =>
          problemWith(step.world, subject, check, { runner, since: sinceRestart(step) }),
      });
      if (!trouble) return done(gate.title);
      return isWaived(step, gate) ? await goOn(step, trouble) : retry(trouble);
    },
    async onTimeout(step, reason) {
      if (runner && runner !== vm.booted && !isHopeless && !step.undoing)
        await recordFailure(step, subject.name, runner, reason.replace(/ \(waited .*/, ''));
      if (gate.failingBefore) return await goOn(step, `${reason}. It was failing before, too`);
      const details = await quoteBootLog(step.world, subject, sinceRestart(step));
      if (asks) return await askAboutGate(step, facts, gate, reason, details, runner);
      throw new Failure(`${GATE_FAILED}${reason}.`, { details });
    },
  };
}

export function passHealthGates(facts: MachineFacts, gating: Gating): Step[] {
  const { gates, node, drain } = facts;
  const configured = gates.filter(({ check }) => check.kind === 'configured');
  const builtIn = gates.filter((gate) => !configured.includes(gate));
  const settling = new Settling(builtIn);
  return [
    ...builtIn.map((gate) => passGate(facts, gate, settling, gating)),
    ...(node && drain && configured.length > 0 ? [uncordonForWaitingPods(node)] : []),
    ...configured.map((gate) => passGate(facts, gate, settling, gating)),
  ];
}

/** The gates that the run went past although they fail, with the latest reason. */
export function stillFailing(gates: Gate[], steps: StepRecord[]): { gate: Gate; reason: string }[] {
  return gates.flatMap((gate) => {
    const step = steps.find(({ id }) => id === stepIdOf(gate));
    return step?.status === 'warned' ? [{ gate, reason: step.note ?? gate.title }] : [];
  });
}

/** A machine answers on SSH long before its Node is Ready: Harvester takes a quarter of an hour. */
export function withBootTime<Facts extends MachineFacts>(facts: Facts, bootMs: number): Facts {
  const gates = facts.gates.map((gate) =>
    gate.id === 'node' && !facts.subject.isGuest
      ? { ...gate, timeoutMs: Math.max(gate.timeoutMs, bootMs) }
      : gate,
  );
  return { ...facts, gates };
}
