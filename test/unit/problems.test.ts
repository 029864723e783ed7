import { describe, expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { problemsIn } from '../../jobs/problems/index.ts';
import { incidentsOf } from '../../jobs/problems/problem.ts';
import { buttonsForRun, disturbedBy, expectedAmong } from '../../jobs/problems/runs.ts';
import { parseCommand } from '../../src/dispatch/command-text.ts';
import { diagnose } from '../../src/kube/diagnosis.ts';
import { instanceSchema, vmSchema } from '../../src/kube/kubevirt/vms.ts';
import { chooseLog } from '../../src/kube/logs.ts';
import { volumeSchema } from '../../src/kube/longhorn/volumes.ts';
import { parseDf } from '../../src/ssh/disk-usage.ts';
import { meta, node, pod } from '../support/kube-objects.ts';
import { app, CRASHING, EVERY_MS, surveyOf } from '../support/surveys.ts';

const calm = surveyOf();
const withNode = (name, own) => ({
  nodes: calm.nodes.map((one) => (one.metadata.name === name ? node(name, own) : one)),
});
const withVm = (runStrategy, nodeName) => ({
  vms: {
    all: [vmSchema.parse({ metadata: meta('db'), spec: { runStrategy } })],
    instances: nodeName
      ? [instanceSchema.parse({ metadata: meta('db'), spec: {}, status: { phase: 'Running', nodeName } })]
      : [],
  },
});
const diskAt = (percent) => ({ disks: [{ machine: 'host-a', mount: '/', percent, freeBytes: 2 ** 30 }] });
const faulted = volumeSchema.parse({ metadata: meta('data'), status: { robustness: 'faulted' } });
const askedAgo = (looks) => ({
  runs: [
    {
      id: 'abc',
      title: 'Drain worker-1',
      cluster: 'lab',
      state: 'waiting',
      prompt: { kind: 'question' },
      requester: { name: 'admin' },
      workedAt: -looks * EVERY_MS,
    },
  ],
});
const silentOnSsh = { hosts: [{ name: 'host-a', state: 'silent' }] };

test.each([
  ['nothing wrong', {}],
  ['a dead host', { dead: ['host-c'] }, 'host-c is down', 'Power on host-c'],
  ['a host that is silent on SSH alone', silentOnSsh, "host-a doesn't answer on SSH", 'Nodes'],
  [
    'every host dead',
    { dead: ['host-a', 'host-b', 'host-c'], nodes: undefined },
    'Nothing of lab answers',
    'Start lab',
  ],
  [
    'a cluster that was shut down',
    { dead: ['host-a', 'host-b', 'host-c'], nodes: undefined, rest: 'shut-down' },
  ],
  ['a stopped server', { stopped: ['master-2'] }, 'master-2 is stopped', 'Start master-2'],
  [
    'a silent kubelet',
    withNode('worker-1', { status: { conditions: [] } }),
    'The Node worker-1 is not Ready',
    'Restart worker-1',
  ],
  [
    'a cordon',
    withNode('worker-1', { spec: { unschedulable: true } }),
    'worker-1 is cordoned',
    'Uncordon worker-1',
  ],
  [
    'an app that is down',
    app('web', ['worker-1'], () => CRASHING),
    'ns/web has no Ready replica',
    'Logs of ns/web',
  ],
  [
    'a crash loop in one replica',
    app('web', ['worker-1', 'worker-2'], (on) => (on === 'worker-1' ? CRASHING : undefined)),
    'ns/web is in a crash loop',
    'Logs of ns/web',
  ],
  ['an app that is scaled to zero', app('web', [])],
  ['a VM that runs', withVm('Always', 'worker-1')],
  ['a VM that was stopped', withVm('Halted')],
  ["a VM that should run and doesn't", withVm('RerunOnFailure'), 'The VM ns/db is down', 'Start ns/db'],
  [
    'a VM on a dead host',
    { ...withVm('Always', 'worker-3'), dead: ['host-c'] },
    'host-c is down',
    'Power on host-c',
  ],
  [
    'a faulted volume',
    { longhorn: { volumes: [faulted], replicas: [] } },
    expect.stringContaining('faulted'),
    'Nodes',
  ],
  ['a disk with room', diskAt(84)],
  ['a filling disk', diskAt(85), 'The disk of host-a is filling up', 'Health'],
  ['a fresh question', askedAgo(19)],
  ['an old question', askedAgo(20), '"Drain worker-1" waits for a person', 'Show abc'],
])('%s', (...[, state, title, remedy]) => {
  const problems = problemsIn(surveyOf(state));
  const found = incidentsOf(problems).map(({ cause }) => [cause.title, cause.buttons[0].button]);
  expect(found).toEqual(title ? [[title, remedy]] : []);
  for (const { command } of problems.flatMap(({ buttons }) => buttons))
    expect(() => parseCommand(command, commands, { clusters: ['lab'], guests: [] })).not.toThrow();
});

test.each([
  ['admin has frozen other: holidays', ['/unfreeze cluster:other']],
  ['⏸ Paused. lab counts as frozen until an admin types /unfreeze.', ['/unfreeze cluster:lab']],
  ['homelab counts as frozen until an admin types /unfreeze.', []],
  ['lab is read-only', []],
])('a run that is held because "%s" offers only an unfreeze that helps', (activity, commands) => {
  const run = { id: 'abc', state: 'queued', isHeld: true, activity, scope: { clusters: ['lab', 'other'] } };
  expect(buttonsForRun(run).map(({ command }) => command)).toEqual(['/runs show id:abc', ...commands]);
});

describe('what a run causes', () => {
  const run = (disturbs, rest = {}) => ({
    cluster: 'other',
    scope: { clusters: ['other', 'lab'] },
    state: 'running',
    phases: [{ status: 'running', disturbs, memos: {}, steps: [{ effect: 'reversible', begunAt: 1 }] }],
    ...rest,
  });
  const news = (state, going) => {
    const all = problemsIn(surveyOf(state));
    const expected = expectedAmong(all, disturbedBy(going, 'lab'));
    return incidentsOf(all.filter((one) => !expected.includes(one))).map(({ cause }) => cause.title);
  };

  test.each([
    ['is no news in a cluster that shares the host', { dead: ['host-c'] }, run(['host-c']), []],
    [
      'excuses no other machine',
      { dead: ['host-c'], stopped: ['worker-1'] },
      run(['host-c']),
      ['worker-1 is stopped'],
    ],
    ["doesn't excuse a guest's host", { dead: ['host-c'] }, run(['worker-3']), ['host-c is down']],
    [
      'is news once the run needs attention',
      { stopped: ['worker-3'] },
      run(['worker-3'], { state: 'needs-attention' }),
      ['worker-3 is stopped'],
    ],
    [
      'is never a lost quorum',
      { stopped: ['master-2', 'master-3'] },
      run(['master-2', 'master-3']),
      ['etcd has no proven quorum'],
    ],
  ])('%s', (_, state, going, expected) => {
    expect(news(state, going)).toEqual(expected);
  });
});

const container = (own) => ({ containerStatuses: [{ ...CRASHING.containerStatuses[0], ...own }] });
const unschedulable = { type: 'PodScheduled', status: 'False', reason: 'Unschedulable' };

test.each([
  [{ status: CRASHING }, 'in CrashLoopBackOff: the container app exits with 1'],
  [
    { status: container({ lastState: { terminated: { exitCode: 137, reason: 'OOMKilled' } } }) },
    'in CrashLoopBackOff: the container app runs out of memory (OOMKilled)',
  ],
  [
    {
      status: container({
        lastState: {},
        state: { waiting: { reason: 'ImagePullBackOff', message: 'no such tag' } },
      }),
    },
    'in ImagePullBackOff',
    'no such tag',
  ],
  [
    { status: { conditions: [{ ...unschedulable, message: '3 Insufficient cpu. preemption: none' }] } },
    'Pending, with no node to run on',
    '3 Insufficient cpu',
  ],
  [{ status: CRASHING, nodeName: 'away' }, 'on away, which is not Ready'],
  [{}, 'running, but not Ready', 'Readiness probe failed'],
])('why pod %# is not Ready', (...[own, text, quote]) => {
  const warnings = [{ kind: 'Pod', name: 'web', namespace: 'ns', message: 'Readiness probe failed' }];
  const nodes = [node('away', { status: { conditions: [] } })];
  const found = diagnose(pod('web', own), { now: 0, nodes, warnings });
  expect([found.text, found.quote]).toEqual([text, quote]);
});

test.each([
  ['a sound pod', {}, undefined, 'proxy', false],
  ['a crashed container', CRASHING, undefined, 'app', true],
  ['one that has just ended', container({ state: { terminated: { exitCode: 1 } } }), undefined, 'app', false],
  ['another container, asked for by name', CRASHING, 'proxy', 'proxy', false],
])('the log of %s', (_, status, named, expected, isPrevious) => {
  const twoContainers = pod('web', { status, containers: [{ name: 'proxy' }, { name: 'app' }] });
  expect(chooseLog(twoContainers, 0, named)).toMatchObject({ container: expected, isPrevious });
});

test('a filesystem that holds several folders is one disk', () => {
  const header = 'Filesystem 1024-blocks Used Available Capacity Mounted on\n';
  const rows = [
    '/dev/sda2 100 90 10 90% /',
    '/dev/sda2 100 90 10 90% /nix/store',
    'tank/vm s 9 1 8 12% /var/lib/my vms',
  ];
  expect(parseDf(rows.map((row) => `${header}${row}\n`).join(''))).toEqual(
    expect.arrayContaining([
      { mount: '/', percent: 90, freeBytes: 10_240 },
      { mount: '/var/lib/my vms', percent: 12, freeBytes: 8192 },
    ]),
  );
  expect(parseDf(rows.join('\n'))).toHaveLength(2);
});
