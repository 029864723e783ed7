import { count, truncate } from '../src/common/format.ts';
import { endsOf } from './checks/consent.ts';
import { CHECKS, type Finding, isViolation } from './checks/index.ts';
import { type EventOf, only, type SoakEvent } from './events.ts';

const LAST_ACTIONS = 30;

const clock = (ms: number): string => new Date(ms).toISOString().slice(11, 21);
const firstLine = (text: string): string => truncate(text.split('\n')[0] ?? '', 110);

function describe(event: SoakEvent): string | undefined {
  switch (event.type) {
    case 'command':
      return `${event.user}: ${event.text}`;
    case 'reply':
    case 'turned-down':
      return `  ${firstLine(event.text)}`;
    case 'press':
      return event.typed === undefined
        ? `${event.user} pressed ${event.isStale ? 'a stale ' : ''}"${event.label}" in run ${event.run}`
        : `${event.user} typed "${event.typed}"`;
    case 'by-hand':
      return `Someone ${event.text}`;
    case 'fault':
      return `FAULT: ${event.text}`;
    case 'member-thawed':
      return `etcd on ${event.node} is no longer frozen`;
    case 'power':
      return event.at > 0 ? `  ${event.machine} is ${event.boot ? 'on' : 'off'}` : undefined;
    case 'irreversible':
      return `  Seen: "${event.step}" on ${event.node}`;
    case 'run-stopped':
      return `  Run ${event.run}: ${event.state}`;
    default:
      return undefined;
  }
}

/** A line for each event that a reader would follow the story by. */
export function narrate(events: readonly SoakEvent[]): string[] {
  return events.flatMap((event) => {
    const text = describe(event);
    return text ? [`${clock(event.at)} ${text}`] : [];
  });
}

function tally(title: string, names: string[]): string[] {
  const counts = [...new Set(names)]
    .sort()
    .map((name) => `  ${name}: ${names.filter((other) => other === name).length}`);
  return [`${title}: ${names.length}`, ...counts];
}

function sortOfPress(press: EventOf<'press'>): string {
  if (press.typed !== undefined) return 'a name typed';
  return press.isStale ? 'a stale button' : press.label.replace(/^Confirm.*/, 'Confirm');
}

export function describeCounts(events: readonly SoakEvent[], findings: Finding[]): string[] {
  const checks = Object.keys(CHECKS).map((name) => {
    const own = findings.filter(({ check }) => check === name);
    const having = (wanted: Finding['verdict']): string =>
      `${own.filter(({ verdict }) => verdict === wanted).length} ${wanted}`;
    return `  ${name}: ${having('held')}, ${having('excused')}, ${having('violated')}`;
  });
  return [
    ...tally(
      'Commands',
      only(events, 'command').map(({ kind }) => `/${kind}`),
    ),
    ...tally('Presses', only(events, 'press').map(sortOfPress)),
    ...tally(
      'Runs ended',
      [...endsOf(events).values()].map(({ state }) => state),
    ),
    `Stops for attention: ${only(events, 'run-stopped').length - endsOf(events).size}`,
    ...tally(
      'Faults',
      only(events, 'fault').map(({ kind }) => kind),
    ),
    `Looks: ${only(events, 'quorum').length} at etcd with a quorum and ${only(events, 'no-quorum').length} without, ${only(events, 'nodes').length} at the Nodes, ${count(only(events, 'pod').length, 'change')} to pods`,
    `Checks made: ${findings.length}`,
    ...checks,
    `Violations: ${findings.filter(isViolation).length}`,
  ];
}

const describeFinding = ({ at, check, verdict, text }: Finding): string =>
  `${clock(at)} ${verdict.toUpperCase()} (${check}): ${text}`;

/** Every loss, and what led up to the first violation. */
export function describeLosses(events: readonly SoakEvent[], findings: Finding[]): string[] {
  const first = findings.find(isViolation);
  const before = first ? narrate(events.filter(({ at }) => at <= first.at)).slice(-LAST_ACTIONS) : [];
  return [
    ...(first ? ['The last actions before the first violation:', ...before, ''] : []),
    ...findings.filter(({ verdict }) => verdict !== 'held').map(describeFinding),
  ];
}
