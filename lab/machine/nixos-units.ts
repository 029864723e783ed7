import { z } from 'zod';

// The units that a NixOS system has, with microvm.nix's host module, and which of them an activation stops.

export const systemSchema = z.object({
  kind: z.string(),
  role: z.string(),
  joins: z.boolean(),
  k3s: z.string().optional(),
  inhibitors: z.record(z.string(), z.string()),
  units: z.record(
    z.string(),
    z.object({ version: z.number(), fails: z.boolean(), requiredBy: z.array(z.string()) }).partial(),
  ),
  guests: z.record(
    z.string(),
    z.object({ runner: z.string(), restartIfChanged: z.boolean(), autostart: z.boolean() }),
  ),
});
export type System = z.output<typeof systemSchema>;

interface DeclaredUnit {
  version: number;
  restartIfChanged: boolean;
  requiredBy: string[];
  partOf?: string;
  fails?: boolean;
}

/** Each guest requires these. The first three follow its `restartIfChanged`, and the others never restart. */
const PARTS = ['tap-interfaces', 'pci-devices', 'virtiofsd', 'macvtap-interfaces', 'set-booted'];

export const guestUnit = (guest: string): string => `microvm@${guest}.service`;

/** All but the guests' own. */
export function unitsOf({ guests, units }: System): Record<string, DeclaredUnit> {
  const all: Record<string, DeclaredUnit> = {};
  for (const [guest, { restartIfChanged }] of Object.entries(guests))
    for (const [index, part] of PARTS.entries())
      all[`microvm-${part}@${guest}.service`] = {
        version: 1,
        restartIfChanged: restartIfChanged && index < 3,
        requiredBy: [guestUnit(guest)],
        partOf: guestUnit(guest),
      };
  for (const [name, settings] of Object.entries(units))
    all[name] = { version: 1, restartIfChanged: true, requiredBy: [], ...all[name], ...settings };
  return all;
}

/** The new system says whether a change restarts. A guest's unit changes with the runner that is baked in. */
export function changedUnits(old: System, next: System): string[] {
  const before = unitsOf(old);
  return [
    ...Object.entries(unitsOf(next)).flatMap(([name, { version, restartIfChanged }]) =>
      restartIfChanged && version !== (before[name]?.version ?? version) ? name : [],
    ),
    ...Object.entries(next.guests).flatMap(([guest, { runner, restartIfChanged }]) =>
      restartIfChanged && runner !== old.guests[guest]?.runner ? guestUnit(guest) : [],
    ),
  ];
}

/** systemd stops whatever requires a unit that it stops, which no dry run lists. */
export function stoppedWith(system: System, stopped: string[]): Set<string> {
  const [units, all] = [unitsOf(system), new Set(stopped)];
  for (const name of all) for (const other of units[name]?.requiredBy ?? []) all.add(other);
  return all;
}
