import { expect, test } from 'vitest';
import { disruptionGuard } from '../../jobs/steps/disruption/guard.ts';
import { removeMember } from '../../jobs/steps/etcd/remove-member.ts';
import { observed, seats } from '../support/members.ts';

const removal = removeMember({ cluster: 'lab', id: '2', label: 'm2' });
const seeing = (view) => ({
  world: { config: { redis: {} }, cluster: () => ({ etcd: { observe: async () => view } }) },
});

test('a member that is off the list is waited for until a quorum says so, and is no cause to refuse', async () => {
  const unproven = seeing(observed(seats('no-quorum*'), { quorumProven: false }));
  expect(await removal.isDone(unproven)).toBe(false);
  expect(await disruptionGuard.check(unproven, removal.disrupts)).toEqual({
    status: 'retry',
    reason: expect.stringContaining('no longer lists m2'),
  });
  expect(await removal.isDone(seeing(observed(seats('healthy*'), { quorumProven: true })))).toBe(true);
});

test('silence from every member is not taken for a removal', async () => {
  const silent = seeing(observed([], { quorumProven: false }));
  expect(await removal.isDone(silent)).toBe(false);
  expect((await disruptionGuard.check(silent, removal.disrupts)).refusal.message).toContain(
    'No etcd member answers',
  );
});
