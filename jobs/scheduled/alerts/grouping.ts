import { PATIENT_LOOKS } from '../../problems/machines.ts';
import { byDepth, type Problem } from '../../problems/problem.ts';
import type { Alert, Memory, Tracked } from './memory.ts';
import { LOOKS_TO_CONFIRM } from './tracking.ts';

// Which alert each problem belongs to, and when an alert begins and ends. Pure.

/** An alert that returns within this many looks is the same one. */
const RELAPSE_LOOKS = 2 * PATIENT_LOOKS;

type Entry = Tracked & { source: string };

export const looksOf = ({ sources }: Memory, { source }: Alert, looks: number): number =>
  looks * (sources[source]?.everyMs ?? 0);

/** Clusters that share a host each find its problem. The graver account stands. */
function entriesIn({ sources }: Memory): Map<string, Entry> {
  const weight = ({ isConfirmed, problem }: Tracked): number =>
    2 * Number(isConfirmed) + Number(problem.isBroken);
  const all = Object.entries(sources).flatMap(([source, { tracked }]) =>
    tracked.map((entry) => ({ ...entry, source })),
  );
  return new Map(all.sort((a, b) => weight(a) - weight(b)).map((entry) => [entry.problem.key, entry]));
}

function homeOf({ key, causes = [] }: Problem, open: Alert[]): Alert | undefined {
  const withKey = (wanted: string): Alert | undefined =>
    open.find(({ cause }) => cause.key === wanted) ??
    open.find(({ symptoms }) => symptoms.some((symptom) => symptom.key === wanted));
  return [key, ...causes].map(withKey).find(Boolean);
}

/** Its cause has been seen, and is about to be confirmed. */
function awaitsCause({ problem, looks }: Entry, entries: Map<string, Entry>): boolean {
  const isComing = (cause?: Entry): boolean =>
    cause !== undefined && !cause.isConfirmed && !cause.problem.isMinor;
  return looks < 2 * LOOKS_TO_CONFIRM && (problem.causes ?? []).some((key) => isComing(entries.get(key)));
}

function begin(memory: Memory, { problem, source, since }: Entry, now: number): Alert {
  const ended = memory.alerts.find(({ cause, endedAt }) => endedAt && cause.key === problem.key);
  if (ended)
    return Object.assign(ended, {
      endedAt: undefined,
      causeGoneAt: undefined,
      symptoms: [],
      relapses: ended.relapses + 1,
      relapsedAt: now,
    });
  // A kubelet's silence takes longer to show than its etcd member's, so a cause can be found after its symptom.
  const earlier = memory.alerts.find(
    (alert) =>
      !alert.endedAt &&
      alert.cause.causes?.includes(problem.key) &&
      since - alert.since < looksOf(memory, alert, PATIENT_LOOKS),
  );
  if (earlier)
    return Object.assign(earlier, { cause: problem, symptoms: [earlier.cause, ...earlier.symptoms] });
  memory.serial += 1;
  const id = `${now.toString(36)}-${memory.serial}`;
  const alert: Alert = { id, source, cause: problem, symptoms: [], since, pingedAt: now, relapses: 0 };
  memory.alerts.push(alert);
  return alert;
}

/** It ends with its last symptom. Those that outlast it for long are let go, to become alerts of their own. */
function settle(memory: Memory, alert: Alert, entries: Map<string, Entry>, now: number): void {
  const cause = entries.get(alert.cause.key);
  alert.symptoms = alert.symptoms.flatMap(({ key }) => entries.get(key)?.problem ?? []);
  if (cause?.isConfirmed) {
    if (alert.causeGoneAt) Object.assign(alert, { relapses: alert.relapses + 1, relapsedAt: now });
    Object.assign(alert, { cause: cause.problem, causeGoneAt: undefined });
    return;
  }
  alert.causeGoneAt ??= now;
  const isSettling = alert.relapses > 0 || alert.symptoms.some(({ isMinor }) => !isMinor);
  if (!isSettling || now - alert.causeGoneAt >= looksOf(memory, alert, PATIENT_LOOKS)) alert.endedAt = now;
}

/** Brings the alerts in line with what is tracked, in place. */
export function regroup(memory: Memory, now: number): void {
  memory.alerts = memory.alerts.filter(
    (alert) => !alert.endedAt || now - alert.endedAt < looksOf(memory, alert, RELAPSE_LOOKS),
  );
  const entries = entriesIn(memory);
  const open = (): Alert[] => memory.alerts.filter(({ endedAt }) => !endedAt);
  for (const entry of [...entries.values()].sort((a, b) => byDepth(a.problem, b.problem))) {
    const { problem, isConfirmed } = entry;
    const home = homeOf(problem, open());
    if (!home && isConfirmed && !awaitsCause(entry, entries)) begin(memory, entry, now);
    else if (home && ![home.cause, ...home.symptoms].some(({ key }) => key === problem.key))
      home.symptoms.push(problem);
  }
  for (const alert of open()) settle(memory, alert, entries, now);
}
