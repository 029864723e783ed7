import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';

// What systemd says about a host's units as a whole.

export interface ListedUnit {
  name: string;
  isStopped: boolean;
  /** Failed, or waiting to be restarted. An activation counts both against itself. */
  isFailing: boolean;
}

/** The ways in which a stop or a restart spreads from one unit to others. */
const DEPENDENTS = 'RequiredBy,RequisiteOf,BoundBy,ConsistsOf';

export const guestsAmong = (units: string[]): string[] =>
  units.flatMap((unit) => /^microvm@(.+)\.service$/.exec(unit)?.[1] ?? []);

export function parseUnitList(output: string): ListedUnit[] {
  return [...output.matchAll(/^(?:[●*] | *)(\S+) +\S+ +(\S+) +(\S+)/gm)].map(
    ([, name = '', active, sub]) => ({
      name,
      isStopped: active === 'inactive' || active === 'failed',
      isFailing: active === 'failed' || Boolean(sub?.startsWith('auto-restart')),
    }),
  );
}

export async function listUnits(machine: SshClient): Promise<ListedUnit[]> {
  return parseUnitList(
    await machine.output('Listing units', sh`systemctl list-units --plain --no-legend --full`),
  );
}

/** All that run, whether or not the config names them. */
export async function readRunningGuests(host: SshClient): Promise<string[]> {
  return guestsAmong((await listUnits(host)).flatMap(({ name, isStopped }) => (isStopped ? [] : name)));
}

/** `systemctl show` puts a name with a backslash in quotes, and doubles the backslash. */
export function parseUnitNames(output: string): string[] {
  return output
    .replace(/^\w+=/gm, '')
    .split(/\s+/)
    .filter(Boolean)
    .map((name) => (name.startsWith('"') ? name.slice(1, -1).replace(/\\(.)/g, '$1') : name));
}

/** These units, and all that systemd stops along with them. */
export async function withDependents(machine: SshClient, units: string[]): Promise<string[]> {
  const all = new Set<string>();
  for (let next = units; next.length > 0; ) {
    for (const unit of next) all.add(unit);
    const shown = await machine.output(
      'Reading what depends on units',
      sh`systemctl show --property=${DEPENDENTS} -- ${next}`,
    );
    next = [...new Set(parseUnitNames(shown))].filter((unit) => !all.has(unit));
  }
  return [...all];
}

export async function readFailingUnits(machine: SshClient): Promise<string[]> {
  return (await listUnits(machine)).flatMap(({ name, isFailing }) => (isFailing ? name : []));
}
