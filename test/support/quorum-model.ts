import { expect } from 'vitest';
import { judge } from '../../src/etcd/quorum.ts';
import { observed } from './members.ts';

// An independent model. It has no formula for a majority, and no rule from the module: it tries every way that
// the unproven members might really be, plays each order of steps, and looks for a moment without quorum.

const CONDITIONS = ['healthy', 'lagging', 'no-quorum', 'stopped', 'never-started', 'unknown'];
const KINDS = CONDITIONS.flatMap((condition) => [false, true].map((learner) => ({ condition, learner })));

/** The rules don't look at names, so each multiset of kinds stands for all its orderings. */
function* clustersOf(size, from = 0) {
  if (size === 0) yield [];
  else
    for (let kind = from; kind < KINDS.length; kind += 1)
      for (const rest of clustersOf(size - 1, kind)) yield [KINDS[kind], ...rest];
}

// Sets of members are bit masks.
const SIZES = Array.from({ length: 128 }, (_, set) => set.toString(2).replaceAll('0', '').length);
const SUBSETS = SIZES.map((_, set) =>
  SIZES.map((_, subset) => subset).filter((subset) => (subset & set) === subset),
);
const setOf = (members, belongs) =>
  members.reduce((set, member, index) => (belongs(member) ? set | (1 << index) : set), 0);
const canCommit = (voters, up) => SIZES[voters & up] > SIZES[voters & ~up];

function survives(voters, up, target, order) {
  let [now, alive] = [voters, up];
  for (const move of order) {
    if (move === 'remove') {
      if (!canCommit(now, alive)) return false;
      now &= ~target;
    } else if (move !== 'move-leader') alive &= ~target;
    if (!canCommit(now, alive)) return false;
  }
  return true;
}

function searchTolerance(voters, up) {
  const fatal = SUBSETS[up & voters].filter((failed) => !canCommit(voters, up & ~failed));
  return Math.min(...fatal.map((failed) => SIZES[failed])) - 1;
}

// The same few thousand pairs of sets come up in every cluster, so each is searched once.
const TOLERANCES = SIZES.map((_, voters) => SIZES.map((_, up) => searchTolerance(voters, up)));
const tolerance = (voters, up) => TOLERANCES[voters][up];

const setsOf = (kinds) => ({
  voters: setOf(kinds, ({ learner }) => !learner),
  proven: setOf(kinds, ({ condition }) => condition === 'healthy'),
  uncertain: setOf(kinds, ({ condition }) => ['lagging', 'no-quorum', 'unknown'].includes(condition)),
});

function disagreement(cluster, { voters, proven, uncertain }, index, action) {
  const { members } = cluster;
  const target = 1 << index;
  const isSafe = (order) => SUBSETS[uncertain].every((up) => survives(voters, proven | up, target, order));

  const orders =
    action === 'remove'
      ? [
          ['stop', 'remove'],
          ['remove', 'stop'],
        ]
      : [[action]];
  const changesNoVote =
    action !== 'remove' && (members[index].learner || members[index].condition === 'stopped');
  const isInherent = ['restart', 'defragment'].includes(action) && SIZES[voters] <= 2;
  const expected = changesNoVote || orders.some(isSafe) ? 'safe' : isInherent ? 'downtime' : 'refused';

  const verdict = judge(cluster, { action, targets: [members[index].id] });
  if (verdict.decision !== expected) return `expected ${expected}, got ${verdict.decision}`;
  if (expected === 'safe' && !changesNoVote && !isSafe(verdict.order)) return `unsafe order ${verdict.order}`;
  if (verdict.toleratedBefore !== tolerance(voters, proven)) return 'tolerance before';
  if (verdict.toleratedAfter !== tolerance(action === 'remove' ? voters & ~target : voters, proven & ~target))
    return 'tolerance after';
  const mustHandOver = members[index].leader && expected !== 'refused' && SIZES[voters & proven] > 1;
  return (verdict.order[0] === 'move-leader') === mustHandOver ? undefined : 'hand-over';
}

export function expectRulesToAgreeWithModel(size) {
  const failures = [];
  let cases = 0;
  for (const kinds of clustersOf(size)) {
    if (kinds.every(({ learner }) => learner)) continue;
    const sets = setsOf(kinds);
    for (const [index, kind] of kinds.entries()) {
      if (kinds.indexOf(kind) !== index) continue;
      for (const leads of kind === KINDS[0] ? [false, true] : [false]) {
        const members = kinds.map(({ condition, learner }, at) => ({
          condition,
          learner,
          id: `${at}`,
          node: `m${at}`,
          leader: leads && at === index,
        }));
        const cluster = observed(members);
        for (const action of ['stop', 'restart', 'defragment', 'remove']) {
          cases += 1;
          const problem = disagreement(cluster, sets, index, action);
          if (problem) failures.push({ action, index, kinds, problem });
        }
      }
    }
  }
  expect(failures.slice(0, 3)).toEqual([]);
  expect(cases).toBeGreaterThanOrEqual(24 * size);
}
