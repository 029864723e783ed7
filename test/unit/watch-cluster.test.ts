import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { watchCluster } from '../../jobs/scheduled/watch.ts';
import { plainText } from '../../src/common/blocks.ts';
import { Unreachable } from '../../src/common/errors.ts';
import { assembleView } from '../../src/etcd/view.ts';
import { retirementOf } from '../../src/state/retirements.ts';
import { node as nodeNamed } from '../support/kube-objects.ts';

const EVERY_MS = 30_000;
const ROSTER = ['a', 'b', 'c'].map((id) => ({ id, name: `${id}-0123abcd`, learner: false }));

/** etcd at a raft index. Each letter of `stalled` fails its read, and each of `stopped` refuses to connect. */
function etcd(index, { stalled = '', stopped = '', status = {} } = {}) {
  const probes = ROSTER.map(({ id }) =>
    stopped.includes(id)
      ? { route: id, expectedId: id, readSucceeded: false, refused: true }
      : {
          route: id,
          members: ROSTER,
          readSucceeded: !stalled.includes(id),
          status: {
            id,
            clusterId: '1',
            leaderId: 'a',
            raftIndex: index,
            appliedIndex: index,
            alarms: [],
            ...status[id],
          },
        },
  );
  return assembleView(probes, { hostOf: () => undefined });
}

const node = (status) => nodeNamed('a', { status: { conditions: [{ type: 'Ready', status }] } });
const runThatDisturbs = (name) => ({
  kind: 'change',
  cluster: 'lab',
  scope: { clusters: ['lab'] },
  state: 'running',
  phases: [{ status: 'running', disturbs: [name], memos: {}, steps: [{ effect: 'reversible', begunAt: 1 }] }],
});

let site;
beforeEach(() => {
  vi.useFakeTimers({ toFake: ['Date'] });
  site = {
    stateDir: mkdtempSync(join(tmpdir(), 'slipway-test-')),
    clusters: { lab: { watch: { enabled: true }, guests: {}, nodes: {} } },
    alerts: { ping: {}, remindEvery: Number.POSITIVE_INFINITY },
    nodes: [node('True')],
    runs: [],
    posts: [],
  };
});
afterEach(() => {
  vi.useRealTimers();
  rmSync(site.stateDir, { recursive: true });
});

/** `seen` is the view, or a function that is called while the watch looks and gives it. */
function look(seen, afterMs = EVERY_MS) {
  vi.setSystemTime(Date.now() + afterMs);
  const cluster = {
    name: 'lab',
    config: { watch: { every: EVERY_MS }, etcd: { quota: 2 ** 31, snapshots: {} } },
    etcd: { isConfigured: true, observe: async () => (typeof seen === 'function' ? seen() : seen) },
    kube: {
      list: async (path) =>
        path === '/api/v1/nodes' ? (site.nodes ?? Promise.reject(new Unreachable('down'))) : [],
      listIfServed: async () => undefined,
    },
  };
  const world = {
    config: site,
    cluster: () => cluster,
    client: { store: { activeRuns: async () => site.runs } },
    notices: {
      memory: async () => site.memory,
      async revise(_topic, change) {
        const { memory = site.memory, notices = [] } = change(structuredClone(site.memory)) ?? {};
        site.posts.push(...notices.filter(({ isEdit }) => !isEdit).map(({ blocks }) => plainText(blocks)));
        site.memory = memory;
      },
    },
  };
  return watchCluster(world, 'lab');
}

/** A look that has begun, and ends when the function that this gives is called. */
async function slowLook(view) {
  let ended;
  const answer = await new Promise((begun) => {
    ended = look(() => new Promise(begun));
  });
  return () => {
    answer(view);
    return ended;
  };
}

const AT_RISK = expect.stringContaining('etcd: 2 of 3 voters. One more failure stops the cluster.');
const NO_QUORUM = expect.stringContaining('There is no proven quorum.');

describe('a member whose reads stall', () => {
  test.each(['b', 'abc'])('is no news while it applies new entries (%s)', async (stalled) => {
    for (const index of [10, 20, 30, 40, 50]) await look(etcd(index, { stalled }));
    expect(site.posts).toEqual([]);
  });

  test.each([
    ['applies nothing', { raftIndex: 10, appliedIndex: 10 }],
    ['knows of no leader', { leaderId: undefined }],
  ])('is announced if it %s', async (_, b) => {
    for (const index of [10, 20, 30]) await look(etcd(index, { stalled: 'b', status: { b } }));
    expect(site.posts).toEqual([AT_RISK]);
  });

  test('proves nothing by working off entries that were committed before', async () => {
    for (const appliedIndex of [10, 20, 30])
      await look(etcd(30, { stalled: 'a', stopped: 'bc', status: { a: { appliedIndex } } }));
    expect(site.posts).toEqual([NO_QUORUM, NO_QUORUM]);
  });
});

test('a lost quorum is announced at its third look, whatever was written just before it', async () => {
  await look(etcd(10));
  const lost = etcd(20, { stalled: 'a', stopped: 'bc' });
  await look(lost);
  await look(lost);
  expect(site.posts).toEqual([]);
  await look(lost);
  expect(site.posts).toEqual([NO_QUORUM, NO_QUORUM]);
});

describe('looks', () => {
  const oneStopped = etcd(10, { stopped: 'c' });

  test('that bunch up count as one', async () => {
    for (const afterMs of [EVERY_MS, 10, 10, 10]) await look(oneStopped, afterMs);
    expect(site.posts).toEqual([]);
  });

  test('that overlap each count, and post once', async () => {
    const ends = [];
    for (let n = 0; n < 4; n += 1) ends.push(await slowLook(oneStopped));
    for (const end of ends) await end();
    expect(site.posts).toEqual([AT_RISK]);
  });

  test('that a later one has overtaken are dropped', async () => {
    await look(oneStopped);
    await look(oneStopped);
    const end = await slowLook(oneStopped);
    await look(etcd(10));
    await end();
    await look(oneStopped);
    expect(site.posts).toEqual([]);
  });

  test('go on counting after the clock is set back', async () => {
    for (const afterMs of [EVERY_MS, -3_600_000, EVERY_MS]) await look(oneStopped, afterMs);
    expect(site.posts).toEqual([AT_RISK]);
  });

  test.each([
    ['begins', [], [runThatDisturbs('c')]],
    ['ends', [runThatDisturbs('c')], []],
  ])('excuse a member whose run %s meanwhile', async (_, before, after) => {
    for (let n = 0; n < 3; n += 1) {
      site.runs = before;
      await look(() => {
        site.runs = after;
        return oneStopped;
      });
    }
    expect(site.posts).toEqual([]);
  });
});

describe('a retired cluster', () => {
  const record = () => retirementOf(site, 'lab');
  beforeEach(() => record().write({ at: '2026-01-01T00:00:00Z', by: 'admin', run: 'abcdefg' }));

  test('is watched again once it has a Ready Node', async () => {
    await look(etcd(10));
    expect(await record().read()).toBeUndefined();
    site.nodes = undefined;
    for (let n = 0; n < 3; n += 1) await look(etcd(10));
    expect(site.posts).toEqual([expect.stringContaining('🔴 The Kubernetes API is unreachable')]);
  });

  test.each([
    ['its API is down', { nodes: undefined }],
    ['no Node is Ready', { nodes: [node('False')] }],
    ['a run is erasing it', { runs: [runThatDisturbs('lab/*')] }],
  ])('stays retired while %s', async (_, state) => {
    Object.assign(site, state);
    await look(etcd(10));
    expect(await record().read()).toBeDefined();
  });
});
