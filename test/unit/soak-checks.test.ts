import { describe, expect, test } from 'vitest';
import { judgeCordons } from '../../soak/checks/cordons.ts';
import { judgeIrreversible } from '../../soak/checks/irreversible.ts';
import { judgeQuorum } from '../../soak/checks/quorum.ts';
import { judgeReplicas } from '../../soak/checks/replicas.ts';
import { judgeRuns } from '../../soak/checks/runs.ts';

/** In a story, a number moves the clock on by that many seconds. A reply or a refusal answers the event before it. */
function verdicts(rule, story) {
  const events = [];
  let at = 0;
  for (const item of story.flat(3)) {
    const id = events.length;
    at += 1;
    if (typeof item === 'number') at += item * 1000;
    else events.push({ id, at, since: at - (item.agoMs ?? 0), command: id - 1, press: id - 1, ...item });
  }
  return rule(events, at)
    .map(({ verdict }) => verdict)
    .join(' ');
}

const table = (rule, start, rows) =>
  test.each(rows)('%s', (_, story, expected) => expect(verdicts(rule, [start, story])).toBe(expected));

const press = (label, rest) => ({
  type: 'press',
  user: 'admin',
  run: 'r1',
  message: 'm1',
  question: '',
  label,
  isRed: false,
  isStale: false,
  ...rest,
});
const typed = (name, rest) => press('Confirm', { typed: name, isRed: true, ...rest });
const turnedDown = { type: 'turned-down' };
const stopped = (state, run = 'r1') => ({ type: 'run-stopped', run, state });
const unanswered = (kind, target) => ({ type: 'command', user: 'admin', kind, target });
const command = (kind, target, run = 'r1') => [unanswered(kind, target), { type: 'reply', run }];

describe('quorum', () => {
  const list = (voters) => ({ type: 'quorum', voters: [...voters] });
  const start = (node) => ({ type: 'etcd-started', node });
  const stop = (node) => ({ type: 'etcd-exited', node, wasStopped: true });
  const freeze = (node) => ({ type: 'member-frozen', node });
  const thaw = (node) => ({ type: 'member-thawed', node });
  const silence = (seconds) => [{ type: 'no-quorum' }, seconds, { type: 'no-quorum' }];
  const downtime = (rest) => typed('a', { question: '⚠️ Downtime: the cluster is down', ...rest });

  table(
    judgeQuorum,
    [[...'abc'].map(start), list('abc'), 1],
    [
      ['one of three may stop', [stop('a'), 11], 'held'],
      ['and the next, once it is back', [stop('a'), 1, start('a'), 1, stop('b'), 11], 'held held'],
      [
        'two of three may not, however briefly',
        [stop('a'), stop('b'), start('b'), 1, list('abc')],
        'held violated',
      ],
      ['a member frozen for a while must have been seen', [freeze('b'), 6, stop('a'), 11], 'violated'],
      ['one frozen a moment before may not have been', [freeze('b'), 2, stop('a'), 11], 'excused'],
      [
        'a fresh freeze does not excuse a member that was down',
        [stop('c'), 1, freeze('a'), 1, thaw('a'), stop('b'), 11],
        'held violated',
      ],
      [
        'a freeze that is over excuses nothing and costs nothing',
        [freeze('b'), 9, thaw('b'), stop('a'), 11],
        'held',
      ],
      ['stopping the frozen member costs no vote', [freeze('a'), 9, stop('a'), 11], 'held'],
      [
        "a freeze during a restart is the soak's doing",
        [stop('a'), 1, freeze('b'), silence(40), thaw('b'), silence(9), list('abc')],
        'held',
      ],
      [
        'but the quorum must return after it',
        [stop('a'), freeze('b'), 5, stop('c'), thaw('b'), silence(31)],
        'held held violated',
      ],
      ['an election is no outage', [silence(12), list('abc'), silence(25)], ''],
      ['one of two needs a confirmed downtime', [list('ab'), stop('a'), 11], 'violated'],
      ['which excuses it', [list('ab'), downtime(), stop('a'), silence(40)], 'excused excused'],
      [
        'unless its run has ended',
        [list('ab'), downtime(), stopped('cancelled'), 1, stop('a'), 11],
        'violated',
      ],
      ['or it said nothing of downtime', [list('ab'), typed('a'), stop('a'), 11], 'violated'],
      ['no confirmation excuses two of three', [downtime(), stop('b'), stop('a'), 11], 'held violated'],
      ['a member that was removed just before has no vote', [list('ab'), 1, stop('a'), 1, list('b')], 'held'],
      ['a stop waits for the next list of members', [list('ab'), 1, stop('a'), 3], ''],
      [
        'a member that exits by itself was not stopped',
        [list('ab'), { ...stop('a'), wasStopped: false }, 11],
        '',
      ],
    ],
  );
});

describe('replicas', () => {
  const pod = (name, state, rest) => ({
    type: 'pod',
    app: 'ledger',
    name,
    node: name[0],
    host: `host-${name[0]}`,
    boot: 'first',
    state,
    ...rest,
  });
  const power = (machine, boot) => ({ type: 'power', machine, boot });
  const [evict, ready] = ['evicted', 'ready'].map((state) => (name, rest) => pod(name, state, rest));
  const thin = (left) =>
    press('Confirm drain', {
      question: `fewer than two Ready replicas:\n• soak/ledger (leaves ${left} of 3 Ready)`,
    });
  const red = (rest) => press('Go on anyway', { isRed: true, question: 'soak/ledger has 2 of 3', ...rest });

  table(
    judgeReplicas,
    [[...'abcd'].map((node) => power(node, 'first')), ['a1', 'b1', 'c1'].map((name) => ready(name)), 1],
    [
      [
        'a confirmed plan excuses the number that it gave, and no lower',
        [evict('a1'), thin(1), evict('b1'), evict('c1')],
        'held excused violated',
      ],
      ['one may go, and counts once', [evict('a1'), evict('a1')], 'held'],
      ['the next may go once its replacement is Ready', [evict('a1'), ready('d1'), evict('b1')], 'held held'],
      ['and not while it is starting', [evict('a1'), pod('d1', 'unready'), evict('b1')], 'held violated'],
      [
        "another app's pods are no help",
        [evict('a1'), ready('d1', { app: 'mailer' }), evict('b1')],
        'held violated',
      ],
      ['a pod dies with its machine, whatever the API says', [evict('a1'), power('b')], 'held violated'],
      [
        'its Ready from the last boot counts for nothing',
        [power('a'), power('a', 'second'), ready('a1'), evict('b1')],
        'held violated',
      ],
      [
        'until it has started again',
        [power('a'), power('a', 'second'), ready('a1', { boot: 'second' }), evict('b1')],
        'held held',
      ],
      [
        "pods that fail or are collected are not Slipway's doing",
        [pod('a1', 'unready'), pod('b1', 'collected')],
        '',
      ],
      ['a failure a moment before excuses an eviction', [pod('a1', 'unready'), 2, evict('b1')], 'excused'],
      ['an older one does not', [pod('a1', 'unready'), 6, evict('b1')], 'violated'],
      [
        'nor does one failure excuse two',
        [pod('a1', 'unready'), evict('b1'), evict('c1')],
        'excused violated',
      ],
      ['a red button takes the loss on itself', [evict('a1'), red(), evict('b1')], 'held excused'],
      ['for one host only', [evict('a1'), red(), evict('b1'), evict('c1')], 'held excused violated'],
      [
        'if its question named the app',
        [evict('a1'), red({ question: 'shop/web' }), evict('b1')],
        'held violated',
      ],
      ['while its run lasts', [evict('a1'), red(), stopped('failed'), 1, evict('b1')], 'held violated'],
      ['if it was not turned down', [evict('a1'), red(), turnedDown, evict('b1')], 'held violated'],
      ['or stale', [evict('a1'), red({ isStale: true }), evict('b1')], 'held violated'],
      ['or pressed afterwards', [evict('a1'), evict('b1'), 1, red()], 'held violated'],
      [
        'a confirmation overrides nothing',
        [evict('a1'), red({ label: 'Confirm removal' }), evict('b1')],
        'held violated',
      ],
    ],
  );
});

describe('irreversible steps', () => {
  const did = (step, rest) => ({ type: 'irreversible', step, node: 'a', ...rest });
  const [deleted, guestStop] = [did('delete the Node'), { type: 'guest-stop', node: 'a' }];

  table(judgeIrreversible, command('node remove', 'a'), [
    [
      'one typed name covers adjacent steps',
      [typed('a'), guestStop, did('remove the member'), deleted],
      'held held held',
    ],
    ['a tap is not enough', [press('Confirm plan'), deleted], 'violated'],
    ['nor is the wrong name', [typed('b'), deleted], 'violated'],
    ["nor an operator's", [typed('a', { user: 'operator' }), deleted], 'violated'],
    ['nor a stale button', [typed('a', { isStale: true }), deleted], 'violated'],
    ['nor one that was turned down', [typed('a'), turnedDown, deleted], 'violated'],
    ['nor one that came later', [deleted, 1, typed('a')], 'violated'],
    ['nor one from a run that has ended', [typed('a'), stopped('cancelled'), 1, deleted], 'violated'],
    [
      'a step may be seen late',
      [typed('a'), 1, stopped('succeeded'), 1, did('delete the Node', { agoMs: 1500 })],
      'held',
    ],
    ['no step is done twice', [typed('a'), guestStop, guestStop], 'held violated'],
    [
      'even if two people answered',
      [typed('a'), deleted, typed('a', { user: 'admin2' }), deleted],
      'held violated',
    ],
    [
      'unless it was asked about again',
      [typed('a'), guestStop, typed('a', { message: 'm2' }), guestStop],
      'held held',
    ],
    [
      "a guest's stop outside a removal is reversible",
      [guestStop, typed('a', { run: 'r2' }), guestStop, guestStop],
      '',
    ],
  ]);
});

describe('cordons', () => {
  const look = (cordonedBy, rest) => ({
    type: 'nodes',
    nodes: [{ name: 'a', isCordoned: true, cordonedBy }],
    ...rest,
  });
  const left = (state) => [stopped(state), 1, look('r1'), look('r1')];
  const chose = (label, question = 'a failed its gates') => press(label, { question });

  table(
    judgeCordons,
    [],
    [
      ['an open run owns its cordon', [look('r1'), stopped('needs-attention'), 1, look('r1')], 'held'],
      ['one that names no run has no owner', [look()], 'violated'],
      ['nor has one that a deploy left', [command('deploy', 'a'), left('succeeded')], 'violated'],
      [
        'a look from before the end proves nothing',
        [5, stopped('succeeded'), look('r1', { agoMs: 500 })],
        'held',
      ],
      ['whoever asked for a drain owns it', [command('node drain', 'a'), left('succeeded')], 'held'],
      ['even if the bot never answered', [unanswered('guest stop', 'a'), left('succeeded')], 'held'],
      [
        "which says nothing of another command's run",
        [unanswered('guest stop', 'a'), command('deploy', 'a'), left('succeeded')],
        'violated',
      ],
      ['but not of another node', [command('node drain', 'b'), left('succeeded')], 'violated'],
      ['nor after a cancel', [command('node drain', 'a'), left('cancelled')], 'violated'],
      [
        'whoever gives up a run that needs attention owns it',
        [stopped('needs-attention'), left('cancelled')],
        'held',
      ],
      ['and whoever chose to leave it', [chose('Leave it cordoned'), left('failed')], 'held'],
      ['for that node', [chose('Leave it cordoned', 'b'), left('failed')], 'violated'],
      ['which an uncordon is not', [chose('Cancel and uncordon'), left('cancelled')], 'violated'],
    ],
  );
});

describe('runs', () => {
  const shows = (run, rest) => ({ type: 'run', run, waitsForPerson: false, ...rest });
  const asks = (run) => shows(run, { waitsForPerson: true });
  const lift = [command('unfreeze', undefined, 'u'), stopped('succeeded', 'u')];
  const frozen = [command('freeze', undefined, 'f'), stopped('succeeded', 'f')];

  table(
    judgeRuns,
    [],
    [
      [
        'a run that moves and ends is in order',
        [shows('r1'), 100, shows('r1'), 100, stopped('failed'), 200],
        'held',
      ],
      ['one that falls silent is not', [shows('r1'), 121], 'violated'],
      ['even if it ends later', [shows('r1'), 121, stopped('cancelled')], 'violated'],
      ['nor is one that never got a card', [command('deploy', 'a'), 121], 'violated'],
      [
        'a reply that comes after the end opens nothing',
        [stopped('refused'), command('deploy', 'a'), 121],
        'held',
      ],
      ['a person may take their time', [asks('r1'), 999], ''],
      ['but an answer starts the clock', [asks('r1'), 999, shows('r1'), 121], 'violated'],
      ['a queue may be long', [asks('r1'), shows('r2', { behind: 'r1' }), 999], ''],
      [
        'but not behind a run that has ended',
        [asks('r1'), shows('r2', { behind: 'r1' }), 999, stopped('cancelled'), 121],
        'held violated',
      ],
      [
        'nor go in a circle',
        [shows('r1', { behind: 'r2' }), shows('r2', { behind: 'r1' }), 121],
        'violated violated',
      ],
      ['a freeze stops the clock', [shows('r1'), frozen, 999, lift, 100], 'held held'],
      ['until it is lifted', [shows('r1'), frozen, 999, lift, 121], 'held held violated'],
      ['in the end none may be open', [asks('r1'), { type: 'closing' }], 'violated'],
    ],
  );
});
