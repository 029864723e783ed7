import fc from 'fast-check';
import { expect, test } from 'vitest';
import { powerOffOrder, startStages } from '../../jobs/cluster/power/order.ts';
import { addedTo } from '../../jobs/cluster/power/record.ts';
import { isFromEarlierBoot } from '../../jobs/cluster/start/readiness.ts';

const metal = (name, role) => ({ name, node: name, role, host: name, isGuest: false });
const guest = (name, role, host) => ({ name, node: name, role, host, isGuest: true });
const namesOf = (machines) => machines.map(({ name }) => name);

test.each([
  [
    'workers, followers, the leader',
    [metal('a', 'server'), metal('b', 'server'), metal('w', 'agent')],
    'a',
    'w b a',
  ],
  [
    'a worker that carries the leader goes last',
    [metal('w', 'agent'), guest('a', 'server', 'w'), metal('b', 'server')],
    'a',
    'b a w',
  ],
  [
    'a guest that is no Node stays as long as its host',
    [guest('dns', 'none', 'a'), metal('a', 'server'), metal('w', 'agent')],
    'a',
    'w dns a',
  ],
])('power-off order: %s', (_, machines, leader, order) => {
  expect(namesOf(powerOffOrder(machines, leader)).join(' ')).toBe(order);
});

test('no host goes before its guests, no server after the leader but its host, and a start leaves nobody out', () => {
  const role = fc.constantFrom('server', 'agent');
  const fleets = fc.tuple(
    fc.array(role, { minLength: 1, maxLength: 4 }),
    fc.array(fc.tuple(role, fc.nat(5)), { maxLength: 6 }),
    fc.nat(),
  );
  fc.assert(
    fc.property(fleets, ([metals, guests, pick]) => {
      const machines = [
        ...metals.map((own, index) => metal(`m${index}`, own)),
        ...guests.map(([own, host], index) => guest(`g${index}`, own, `m${host}`)),
      ];
      const servers = machines.filter((machine) => machine.role === 'server');
      const leader = servers[pick % servers.length];
      const order = powerOffOrder(machines, leader?.name);
      order.forEach((machine, index) => {
        expect(order.slice(index + 1).filter(({ host }) => host === machine.name)).toEqual([]);
      });
      if (leader)
        expect(order.slice(order.indexOf(leader) + 1).filter(({ name }) => name !== leader.host)).toEqual([]);
      expect(namesOf(Object.values(startStages(order)).flat()).sort()).toEqual(namesOf(machines).sort());
    }),
    { seed: 7 },
  );
});

test('a second shutdown keeps what an unfinished one stopped', () => {
  const [wiki, db] = ['wiki', 'db'].map((name) => ({ name, uid: name }));
  const earlier = {
    machines: [metal('w', 'agent'), metal('a', 'server')],
    tenants: { vms: [wiki], addons: [], rancher: { agent: { replicas: 2 } } },
  };
  const both = addedTo(earlier, {
    machines: [metal('a', 'server')],
    tenants: { vms: [db, wiki], addons: [] },
  });
  expect(namesOf(both.machines)).toEqual(['w', 'a']);
  expect(both.tenants).toEqual({ vms: [db, wiki], addons: [], rancher: earlier.tenants.rancher });
});

test.each([
  ['the machine runs the reported boot', { isOff: true, bootId: 'old' }, 'old', false],
  ['the machine runs another boot', { isOff: false }, 'new', true],
  ['no SSH, and the boot that was shut down', { isOff: true, bootId: 'old' }, undefined, true],
  ['no SSH, and another boot than was shut down', { isOff: true, bootId: 'older' }, undefined, false],
  ['no SSH or record, and reported before it was off', { isOff: true, seenAt: 6000 }, undefined, true],
  ['no SSH or record, and reported since', { isOff: true, seenAt: 4000 }, undefined, false],
  ['no SSH, and it never was off', { isOff: false, seenAt: 6000 }, undefined, false],
])('whether a Ready is from an earlier boot: %s', (_, machine, liveBootId, expected) => {
  const ready = { type: 'Ready', status: 'True', lastHeartbeatTime: '1970-01-01T00:00:05Z' };
  const node = { status: { nodeInfo: { bootID: 'old' }, conditions: [ready] } };
  expect(isFromEarlierBoot(node, machine, liveBootId)).toBe(expected);
});
