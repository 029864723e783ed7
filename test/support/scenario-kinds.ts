import { expect } from 'vitest';

// Scenarios and checks that several groups in test/scenarios share.

export const callsTo = (lab, machine, pattern) =>
  lab.fleet.machine(machine).history.filter((line) => pattern.test(line));
export const bootsOf = (lab, guest) => lab.fleet.microvm(guest).boots;
export const memberNodes = async (lab, via) => (await lab.members(via)).map(({ node }) => node).sort();

export function deploying(guest, kind, state, restarts) {
  let before;
  return {
    title: `a ${kind} release of ${guest}`,
    runbook: 'deploy',
    state,
    async prepare(lab) {
      if (guest.startsWith('master')) await lab.makeLeader(guest);
      before = { runner: lab.link(guest, 'booted'), restarts: lab.restartsOf(guest) };
      await lab.flake.release(guest, kind);
      return `/deploy ${guest}`;
    },
    async check(lab) {
      expect(lab.link(guest, 'booted')).toBe(kind === 'good' ? await lab.runnerOf(guest) : before.runner);
      expect(lab.restartsOf(guest) - before.restarts).toBe(restarts);
      expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
    },
  };
}

export function removing(node, { title, units, leads, via, members }) {
  return {
    title,
    runbook: 'node-remove',
    typed: node,
    async prepare(lab) {
      if (leads) await lab.makeLeader(node);
      return `/node remove ${node}`;
    },
    async check(lab) {
      expect(await memberNodes(lab, via)).toEqual(members);
      expect(await lab.names('nodes')).not.toContain(node);
      expect(callsTo(lab, node, /^(systemctl stop|uninstall)/)).toEqual([
        ...units.map((unit) => `systemctl stop ${unit}.service`),
        'uninstall',
      ]);
    },
  };
}

export const simply = (runbook, command, check, rest = {}) => ({
  title: command,
  runbook,
  prepare: async () => command,
  check,
  ...rest,
});

/** For commands that restart these guests once each, and leave them on the flake's runner. */
export function restarting(runbook, command, guests, { release = [], check } = {}) {
  let before;
  return {
    title: command,
    runbook,
    async prepare(lab) {
      for (const [name, changes] of release.map((one) => [one].flat()))
        await lab.flake.release(name, 'good', changes);
      before = guests.map((guest) => bootsOf(lab, guest));
      return command;
    },
    async check(lab) {
      expect(guests.map((guest, index) => bootsOf(lab, guest) - before[index])).toEqual(guests.map(() => 1));
      for (const guest of guests) {
        expect(lab.link(guest, 'booted')).toBe(await lab.runnerOf(guest));
        expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
      }
      await check?.(lab);
    },
  };
}
