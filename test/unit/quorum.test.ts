import { describe, expect, test } from 'vitest';
import { chooseLeader, criticalHosts, hostRisksWith, judge } from '../../src/etcd/quorum.ts';
import { observed, seats } from '../support/members.ts';

const verdictOn = (members, action, ...targets) =>
  judge(observed(seats(members)), { action, targets: targets.map(String) });

describe.each([
  ['restart', 'healthy*', 1, 'downtime', 'inherent-downtime'],
  ['restart', 'stopped', 1, 'safe', 'no-vote-lost'],
  ['restart', 'healthy* healthy', 2, 'downtime', 'inherent-downtime'],
  ['stop', 'healthy* healthy', 2, 'refused', 'majority-must-remain'],
  ['restart', 'healthy* healthy healthy', 1, 'safe', 'majority-remains'],
  ['restart', 'healthy* healthy unknown', 2, 'refused', 'majority-must-remain'],
  ['restart', 'healthy* healthy lagging', 2, 'refused', 'majority-must-remain'],
  ['restart', 'healthy* healthy never-started', 2, 'refused', 'majority-must-remain'],
  ['restart', 'healthy* healthy unknown', 3, 'safe', 'majority-remains'],
  ['restart', 'no-quorum stopped stopped', 2, 'safe', 'no-vote-lost'],
  ['restart', 'no-quorum unknown stopped', 2, 'refused', 'majority-must-remain'],
  ['restart', 'healthy* healthy stopped healthy+', 2, 'refused', 'majority-must-remain'],
  ['restart', 'healthy* healthy stopped healthy+', 4, 'safe', 'no-vote-lost'],
  ['defragment', 'healthy* healthy healthy stopped', 2, 'refused', 'majority-must-remain'],
  ['remove', 'healthy*', 1, 'refused', 'last-voter'],
  ['remove', 'healthy* healthy+', 1, 'refused', 'last-voter'],
  ['remove', 'healthy* healthy', 2, 'safe', 'majority-remains'],
  ['remove', 'no-quorum stopped', 2, 'refused', 'no-quorum'],
  ['remove', 'healthy* healthy stopped', 3, 'safe', 'majority-remains'],
  ['remove', 'healthy* healthy stopped', 2, 'refused', 'majority-must-remain'],
  ['remove', 'healthy* healthy healthy', 9, 'refused', 'members-unknown'],
])('%s in [%s] of member %i', (action, members, target, decision, rule) => {
  test(`is ${decision}, by the rule ${rule}`, () => {
    const verdict = verdictOn(members, action, target);
    expect(verdict).toMatchObject({ decision, rule });
    expect(verdict.remedy !== undefined).toBe(decision === 'refused');
  });
});

test('a refusal says who is away, and who to bring back', () => {
  expect(verdictOn('healthy* healthy unknown', 'restart', 2)).toMatchObject({
    reason: 'Without m2, 1 of 3 voters is healthy, and quorum needs 2. m3 does not answer.',
    remedy: 'Bring back m3 first.',
  });
});

test.each([
  ['healthy* healthy healthy', 1, ['move-leader', 'stop', 'remove']],
  ['healthy* healthy healthy', 2, ['stop', 'remove']],
  ['healthy* healthy', 2, ['remove', 'stop']],
  ['healthy* healthy', 1, ['move-leader', 'remove', 'stop']],
  ['healthy* healthy healthy stopped', 2, ['remove', 'stop']],
])('removing from [%s] member %i goes %j', (members, target, order) => {
  expect(verdictOn(members, 'remove', target).order).toEqual(order);
});

test('members that go down together are judged together', () => {
  expect(verdictOn('healthy* healthy healthy', 'restart', 2, 3).decision).toBe('refused');
  expect(verdictOn('healthy* healthy healthy healthy healthy', 'restart', 2, 3)).toMatchObject({
    decision: 'safe',
    toleratedBefore: 2,
    toleratedAfter: 0,
  });
});

test.each([
  [{ disagreements: ['Members disagree on the leader'] }, 'split-view'],
  [{ alarms: [{ memberId: '3', alarm: 'CORRUPT' }] }, 'corruption'],
])('%j stops everything but a repair', (trouble, rule) => {
  const view = observed(seats('healthy* healthy healthy healthy stopped'), trouble);
  for (const action of ['stop', 'restart', 'defragment', 'remove'])
    expect(judge(view, { action, targets: ['2'] })).toMatchObject({ decision: 'refused', rule });
  expect(judge(view, { action: 'restart', targets: ['5'] }).decision).toBe('safe');
});

test('an even remainder, a full database and a crowded host are warnings', () => {
  expect(verdictOn('healthy* healthy healthy', 'remove', 3).warnings).toEqual([
    expect.stringContaining('odd number'),
  ]);
  const crowded = seats('healthy* healthy healthy', [{ host: 'a' }, { host: 'a' }, { host: 'b' }]);
  expect(criticalHosts(crowded)).toEqual(['a']);
  const verdict = judge(observed(crowded, { alarms: [{ memberId: '1', alarm: 'NOSPACE' }] }), {
    action: 'restart',
    targets: ['3'],
  });
  expect(verdict).toMatchObject({
    decision: 'safe',
    warnings: [expect.stringContaining('Losing a alone'), expect.stringContaining('NOSPACE')],
  });
});

test.each([
  ['a learner', 'healthy* healthy+ healthy', [], 'm3'],
  ['a lagging voter', 'healthy* lagging healthy', [], 'm3'],
  ['a witness', 'healthy* healthy healthy', [{}, { witness: true }], 'm3'],
  [
    "a voter on the leader's host",
    'healthy* healthy healthy',
    [{ host: 'a' }, { host: 'a' }, { host: 'b' }],
    'm3',
  ],
  ['nobody when the witness is all there is', 'healthy* healthy stopped', [{}, { witness: true }], 'm2'],
  ['everybody when nobody is fit', 'healthy* healthy+ unknown', [], undefined],
])('the choice of a new leader passes over %s', (_, members, extras, expected) => {
  expect(chooseLeader(seats(members, extras), ['1'])?.node).toBe(expected);
});

test.each([
  ['a b c', 'a', ['a would hold 2 of 4 voters, so losing it stops the cluster.']],
  ['a b c', 'd', []],
  ['a b c d', 'a', []],
  ['a a b c', 'a', ['a would hold 3 of 5 voters, so losing it stops the cluster.']],
])('with voters on %s, a new one on %s', (hosts, host, expected) => {
  const members = hosts.split(' ').map((name) => ({ host: name }));
  const voters = seats(members.map(() => 'healthy').join(' '), members);
  expect(hostRisksWith(voters, { node: 'new', host })).toEqual(expected);
});
