import type { Machine } from '../../../src/config/inventory.ts';

// Who takes a turn, and when. Pure.

export type Member = Pick<Machine, 'name' | 'role'>;

export interface HostWork {
  host: string;
  /** What its switch or reboot takes down, be it due or not. */
  goesDown: Member[];
}

export interface Work {
  /** The guests that are due, each with its host. */
  guests: (Member & { host: string })[];
  hosts: HostWork[];
  /** Due guests that must take a turn of their own, even if their host restarts them again. */
  doneFirst: string[];
  /** A server goes up a minor version, so no agent may come before the last server. */
  isMinorUpgrade: boolean;
  /** The machine whose etcd member leads. */
  leader?: string;
}

/** `carries` are the due guests that get their new runners from it. */
export type Turn = { guest: string } | { host: string; carries: string[] };

/** On a new minor version, a host that would bring an agent along must wait, so its servers go first by themselves. */
export function serversToGoFirst(
  due: (Member & { host: string; isServerUpgrade: boolean })[],
  all: (Member & { host: string })[],
): string[] {
  const hasAgent = (host: string): boolean =>
    all.some((other) => other.host === host && other.role === 'agent');
  return due.filter(({ isServerUpgrade, host }) => isServerUpgrade && hasAgent(host)).map(({ name }) => name);
}

const RANKS = { follower: 0, leader: 1, lastServer: 2, agent: 3, none: 4, emptyHost: 5 };

/** A guest that goes down with its host needs no turn of its own. A turn ranks as its most senior machine. */
export function inUpdateOrder({ guests, hosts, doneFirst, isMinorUpgrade, leader }: Work): Turn[] {
  const rankOf = ({ name, role }: Member): number =>
    role === 'server' ? (name === leader ? RANKS.leader : RANKS.follower) : RANKS[role];
  const ofHosts = hosts.map(({ host, goesDown }) => {
    const own = guests.filter((guest) => guest.host === host);
    const carries = own
      .map(({ name }) => name)
      .filter((name) => goesDown.some((one) => one.name === name) && !doneFirst.includes(name));
    const ranks = goesDown.map(rankOf);
    const senior = ranks.includes(RANKS.leader) ? RANKS.leader : Math.min(RANKS.emptyHost, ...ranks);
    const waits = isMinorUpgrade && [...own, ...goesDown].some(({ role }) => role === 'agent');
    const isServer = goesDown.some(({ name, role }) => name === host && role === 'server');
    return {
      turn: { host, carries },
      name: host,
      rank: waits ? Math.max(senior, isServer ? RANKS.lastServer : RANKS.agent) : senior,
    };
  });
  const carried = ofHosts.flatMap(({ turn }) => turn.carries);
  const ofGuests = guests
    .filter(({ name }) => !carried.includes(name))
    .map((guest) => ({ turn: { guest: guest.name }, name: guest.name, rank: rankOf(guest) }));
  return [...ofGuests, ...ofHosts]
    .sort((a, b) => a.rank - b.rank || a.name.localeCompare(b.name, 'en', { numeric: true }))
    .map(({ turn }) => turn);
}
