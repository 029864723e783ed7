import { expect, test } from 'vitest';
import { RateLimit } from '../../src/policy/rate-limit.ts';
import { holds, rightsOf } from '../../src/policy/roles.ts';

const grant = (rest) => ({ users: [], roles: [], ...rest });
const grants = {
  viewer: [grant({ roles: ['staff'] })],
  operator: [
    grant({ roles: ['staff'], clusters: ['test'] }),
    grant({ users: ['oncall'], channels: ['ops'] }),
  ],
  admin: [grant({ users: ['owner'] })],
};

test.each([
  ['someone', ['staff'], ['general'], 'viewer', 'prod', true],
  ['someone', ['staff'], ['general'], 'operator', 'prod', false],
  ['someone', ['staff'], ['general'], 'operator', 'test', true],
  ['someone', ['staff'], ['general'], 'admin', 'test', false],
  ['someone', [], ['ops'], 'viewer', 'test', false],
  ['oncall', [], ['general'], 'viewer', 'prod', false],
  ['oncall', [], ['a-thread', 'ops'], 'operator', 'prod', true],
  ['owner', [], ['general'], 'viewer', 'prod', true],
])('%s with the roles %j in %j is %s on %s: %s', (userId, roleIds, channelIds, role, cluster, expected) => {
  expect(holds({ rights: rightsOf(grants, { userId, roleIds, channelIds }) }, role, cluster)).toBe(expected);
});

test("an allowance is each person's own, and slides", () => {
  const allowance = new RateLimit(2);
  const tries = [
    ['a', 0],
    ['a', 10_000],
    ['a', 20_000],
    ['b', 20_000],
    ['a', 60_001],
    ['a', 60_002],
  ];
  expect(tries.map(([person, now]) => allowance.waitFor(person, now))).toEqual([0, 0, 40_000, 0, 0, 9998]);
});
