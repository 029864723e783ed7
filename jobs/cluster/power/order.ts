import type { PoweredMachine } from '../../../src/state/shutdowns.ts';

/** Workers, then followers, then `leader`. A machine that carries guests goes after the last of them. */
export function powerOffOrder<T extends PoweredMachine>(machines: T[], leader: string | undefined): T[] {
  const ownRank = ({ name, role }: T): number => (name === leader ? 2 : Number(role === 'server'));
  const rank = (machine: T): number =>
    machine.isGuest && machine.role !== 'none'
      ? ownRank(machine)
      : Math.max(...machines.filter(({ host }) => host === machine.host).map(ownRank));
  return machines.toSorted((a, b) => rank(a) - rank(b) || Number(b.isGuest) - Number(a.isGuest));
}

export interface Stages<T> {
  first: T[];
  servers: T[];
  rest: T[];
}

/** The other way round: the server that went last, the other servers, and the rest once there is an API. */
export function startStages<T extends PoweredMachine>(inPowerOffOrder: T[]): Stages<T> {
  const machines = inPowerOffOrder.toReversed();
  const servers = machines.filter(({ role }) => role === 'server');
  return {
    first: servers.slice(0, 1),
    servers: servers.slice(1),
    rest: machines.filter(({ role }) => role !== 'server'),
  };
}
