import { basename } from 'node:path/posix';
import type { Details } from '../common/blocks.ts';
import { formatBytes } from '../common/format.ts';
import { type Script, sh } from '../ssh/shell.ts';

export type Closure = { path: string; bytes: number }[];

export interface ClosureDiff {
  /** Version changes first, then additions and removals. */
  changes: string[];
  /** Those of the changes that go to an older version. */
  downgrades: string[];
  /** Packages whose contents changed under the same version. */
  rebuilt: string[];
  sizeChange: number;
  /** Absent for one that a closure has in several versions, or not at all. */
  versions: Record<'from' | 'to', Versions>;
}

const WELL_KNOWN = ['k3s', 'rke2', 'linux', 'systemd'] as const;
export type Versions = Partial<Record<(typeof WELL_KNOWN)[number], string>>;

/** `nix-store` prints the same in every version of Nix, which `nix path-info --json` does not. */
export function listClosure(path: string): Script {
  return sh`
    set -e
    paths=$(nix-store --query --requisites ${path})
    echo "$paths"
    echo "$paths" | xargs nix-store --query --size`;
}

export function parseClosure(output: string): Closure {
  const lines = output.trim().split('\n');
  const half = lines.length / 2;
  return lines.slice(0, half).map((path, index) => ({ path, bytes: Number(lines[half + index]) }));
}

interface Package {
  versions: Set<string>;
  paths: Set<string>;
}

/** As in Nix, the version starts at the first dash that no letter follows. */
function packagesOf(closure: Closure): Map<string, Package> {
  const packages = new Map<string, Package>();
  for (const { path } of closure) {
    const [, name = '', version] = /^\w{32}-(.*?)(?:-([^a-zA-Z].*))?$/.exec(basename(path)) ?? [];
    const found = packages.get(name) ?? { versions: new Set(), paths: new Set() };
    if (version) found.versions.add(version.replace(/-(bin|dev|doc|info|lib|man|modules|out)$/, ''));
    found.paths.add(path);
    packages.set(name, found);
  }
  return packages;
}

/** Only dotted numbers have an order. What follows them, such as a commit's hash, has none. */
function isOlder(a: Package, b: Package): boolean {
  const order = new Intl.Collator('en', { numeric: true }).compare;
  const [ours, theirs] = [a, b].map(({ versions }) =>
    [...versions]
      .flatMap((version) => /^\d+(\.\d+\b)+/.exec(version)?.[0] ?? [])
      .sort(order)
      .at(-1),
  );
  return ours !== undefined && theirs !== undefined && order(ours, theirs) < 0;
}

function versionsAmong(packages: Map<string, Package>): Versions {
  return Object.fromEntries(
    WELL_KNOWN.flatMap((name) => {
      const versions = [...(packages.get(name)?.versions ?? [])];
      const numbers = new Set(versions.flatMap((version) => /^\d+(\.\d+)*/.exec(version)?.[0] ?? []));
      return numbers.size === 1 ? [[name, ...numbers]] : [];
    }),
  );
}

export const versionsIn = (paths: string[]): Versions =>
  versionsAmong(packagesOf(paths.map((path) => ({ path, bytes: 0 }))));

/** Such as `k3s 1.34.1 → 1.34.2`, for each that changes. */
export function describeVersions({ from, to }: ClosureDiff['versions']): string[] {
  return WELL_KNOWN.flatMap((name) =>
    to[name] && to[name] !== from[name]
      ? `${name === 'linux' ? 'kernel' : name} ${from[name] ? `${from[name]} → ` : ''}${to[name]}`
      : [],
  );
}

export function diffClosures(before: Closure, after: Closure): ClosureDiff {
  const [old, fresh] = [packagesOf(before), packagesOf(after)];
  const list = (items: Set<string>): string => [...items].sort().join(', ');
  const groups = {
    upgraded: [] as string[],
    downgraded: [] as string[],
    added: [] as string[],
    removed: [] as string[],
    rebuilt: [] as string[],
  };
  for (const name of [...new Set([...old.keys(), ...fresh.keys()])].sort()) {
    const [from, to] = [old.get(name), fresh.get(name)];
    if (from && to) {
      if (list(from.versions) !== list(to.versions)) {
        groups[isOlder(to, from) ? 'downgraded' : 'upgraded'].push(
          `${name} ${list(from.versions) || '∅'} → ${list(to.versions) || '∅'}`,
        );
      } else if (list(from.paths) !== list(to.paths)) groups.rebuilt.push(name);
    } else if (to) groups.added.push(`${name} ${list(to.versions)}`.trim().concat(' added'));
    else if (from) groups.removed.push(`${name} ${list(from.versions)}`.trim().concat(' removed'));
  }
  const total = (closure: Closure): number => closure.reduce((sum, { bytes }) => sum + bytes, 0);
  return {
    downgrades: groups.downgraded,
    changes: [...groups.downgraded, ...groups.upgraded, ...groups.added, ...groups.removed],
    rebuilt: groups.rebuilt,
    versions: { from: versionsAmong(old), to: versionsAmong(fresh) },
    sizeChange: total(after) - total(before),
  };
}

function describeSizeChange({ sizeChange }: ClosureDiff): string {
  return sizeChange === 0 ? 'same size' : `${sizeChange > 0 ? '+' : '−'}${formatBytes(Math.abs(sizeChange))}`;
}

/** People know a release by its commit, so store paths are for Details. */
export function describePaths(path: string, change?: { from: string; diff: ClosureDiff }): Details {
  return {
    details: change
      ? ['From:', { code: change.from }, `To (${describeSizeChange(change.diff)}):`, { code: path }]
      : [{ code: path }],
  };
}
