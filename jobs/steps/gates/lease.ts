import { Failure, messageOf } from '../../../src/common/errors.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { hasStatus } from '../../../src/kube/api.ts';
import { readLeaseRenewal } from '../../../src/kube/leases.ts';
import type { Memo, Outcome } from '../../../src/runs/api/index.ts';
import { done, retry } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { problemWith, type Subject } from './checks.ts';
import { passHealthGates } from './pass.ts';

/** Kubernetes leaves a silent Node Ready for 40 to 50 s, and looks every 5 s. */
const READY_LINGERS_MS = MINUTE;

const readySince = ({ undoing }: StepContext): Memo<number> => ({
  key: `ready-since/${undoing ?? 'forward'}`,
});

/** Without the right to read Leases, only outlasting a lingering Ready proves anything. */
async function outlastReady(step: StepContext, subject: Subject): Promise<Outcome> {
  const problem = await problemWith(step.world, subject, { kind: 'node' });
  const since = problem ? undefined : (step.recall(readySince(step)) ?? Date.now());
  if (since !== step.recall(readySince(step))) await step.remember(readySince(step), since);
  if (since && Date.now() - since >= READY_LINGERS_MS)
    return done(`${subject.node} has stayed Ready for a minute`);
  return retry(problem ?? `Slipway may not read Leases, so ${subject.node} must stay Ready for a minute`);
}

async function awaitRenewal(step: StepContext, subject: Subject): Promise<Outcome> {
  const { cluster, node } = subject;
  const firstSeen: Memo<string> = { key: `lease/${step.undoing ?? 'forward'}` };
  const renewal = (await readLeaseRenewal(step.world.cluster(cluster).kube, node)) ?? '';
  if (step.recall(firstSeen) === undefined) await step.remember(firstSeen, renewal);
  return renewal && renewal !== step.recall(firstSeen)
    ? done(`${node} has renewed its Lease`)
    : retry(`${node} has not renewed its Lease, so its kubelet does not reach the API`);
}

function leaseGate({ subject, gates }: MachineFacts): Step[] {
  const nodeGate = gates.find(({ check }) => check.kind === 'node');
  if (!nodeGate || nodeGate.failingBefore) return [];
  return [
    {
      id: 'gate-lease',
      title: 'Check: The kubelet reports',
      effect: 'read',
      timeoutMs: nodeGate.timeoutMs,
      act: (step) =>
        awaitRenewal(step, subject).catch((error) =>
          hasStatus(error, 403) ? outlastReady(step, subject) : retry(messageOf(error)),
        ),
      async onTimeout(step, reason) {
        // The minute is not cut short by a gate's time-out.
        if (step.recall(readySince(step))) return retry(reason);
        throw new Failure(`A gate failed: ${reason}.`);
      },
    },
  ];
}

/**
 * For a machine that ran on through a change. No new boot ID shows that its Ready is fresh, so its Lease must.
 * Nothing was done that could cure a gate which was failing before, so those are not waited for.
 */
export function passGatesWithoutRestart(machine: MachineFacts): Step[] {
  const gates = machine.gates.map((gate) => (gate.failingBefore ? { ...gate, isBeyondRepair: true } : gate));
  return [...leaseGate(machine), ...passHealthGates({ ...machine, gates }, { wasRestarted: false })];
}
