import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { tapRedis } from '../support/redis-tap.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const QUOTA = 16 * 2 ** 20;
const lab = useLab({ ...etcdOnly(server(1), server(2), server(3)), etcdQuotaBytes: QUOTA }, (config) => {
  config.clusters.lab.watch.every = '500ms';
  config.clusters.lab.timeouts.gate = '4s';
});

const etcdctl = (...args) => lab.member('master-1').etcdctl(...args);
const sizes = async () =>
  JSON.parse(await etcdctl('endpoint', 'status', '--cluster', '--write-out=json')).map(
    ({ Status }) => Status.dbSize,
  );
const noticesOn = (topic) => lab.notices.filter((line) => line.includes(topic));

test('the watch says once that the API is unreachable', async () => {
  await expect
    .poll(() => lab.notices)
    .toEqual([expect.stringContaining('🔴 The Kubernetes API is unreachable')]);
});

test('a real NOSPACE alarm is announced, then cleared by compact, defragment and disarm, leader last', async () => {
  const value = 'x'.repeat(120_000);
  const fill = async () => {
    for (let n = 0; n < 200; n += 1) await etcdctl('put', 'big', value);
  };
  await expect(Promise.all([fill(), fill()])).rejects.toThrow();
  expect(await etcdctl('alarm', 'list')).toContain('NOSPACE');
  expect((await lab.ask('/etcd status')).content).toContain('NOSPACE alarm');
  await expect
    .poll(() => noticesOn('NOSPACE'))
    .toEqual([expect.stringMatching(/🔴 etcd has a NOSPACE alarm[\s\S]* of \d+ MiB/)]);

  const [leader, before] = [await lab.leader(), await sizes()];
  const run = await lab.start('/etcd defrag');
  expect((await run.confirm()).content).toContain('Compact, defragment and disarm?');
  const { content } = await run.ends('succeeded');

  expect([...run.text.matchAll(/Defragmented (\S+)/g)].map(([, node]) => node === leader)).toEqual([
    false,
    false,
    true,
  ]);
  const after = await sizes();
  expect(Math.max(...after)).toBeLessThan(QUOTA / 8);
  const freed = before.reduce((sum, size, index) => sum + size - after[index], 0);
  expect(Number(/Freed ([\d.]+) MiB/.exec(content)[1])).toBeCloseTo(freed / 2 ** 20, 0);
  expect(await etcdctl('alarm', 'list')).toBe('');
  expect(await etcdctl('put', 'after', 'fine')).toContain('OK');
  expect((await etcdctl('get', 'big', '--print-value-only')).trim()).toBe(value);
  await expect
    .poll(() => noticesOn('NOSPACE'))
    .toEqual([expect.stringContaining('⚪ Over'), expect.stringContaining('🟢')]);
});

test('a stopped member is announced once, across a restart of the bot, and blocks a defrag of the others', async () => {
  await lab.makeLeader('master-1');
  await lab.fleet.powerOff('master-3');
  await expect
    .poll(() => noticesOn('master-3'))
    .toEqual([expect.stringMatching(/master-3 is stopped[\s\S]*2 of 3 voters/)]);
  await lab.killBot();
  expect(await lab.terminal('/etcd defrag')).toMatchObject({
    state: 'refused',
    stderr: expect.stringContaining('Bring back master-3 first'),
  });

  await lab.fleet.powerOn('master-3');
  await expect
    .poll(() => noticesOn('master-3'))
    .toEqual([expect.stringContaining('⚪ Over'), expect.stringContaining('🟢 master-3 runs again')]);
  expect(noticesOn('API')).toHaveLength(1);
});

test('the watch is quiet about a member that a deploy takes down on purpose', async () => {
  const before = lab.notices;
  lab.fleet.microvm('master-2').shutdownMs = 4000;
  await lab.flake.release('master-2', 'good');
  const run = await lab.start('/deploy master-2');
  await run.confirm();
  await run.saw('etcd member is caught up');
  expect(lab.notices).toEqual(before);
  // This lab has no Kubernetes, so the Node can't be seen to be Ready.
  await run.ends('failed');
});

test('a defrag waits out some seconds in which no member answers', async () => {
  const signalAll = (name) => lab.fleet.members.map(({ process }) => process.signal(name));
  // The thread lags behind the run, which could be over by the time it says that it has begun.
  const tap = await tapRedis(lab);
  tap.onWrite = ({ phases }) => {
    if (!phases.some(({ steps }) => steps.some(({ note }) => note?.startsWith('Defragmented')))) return;
    tap.onWrite = undefined;
    signalAll('SIGSTOP');
  };
  const run = await lab.start('/etcd defrag');
  await run.confirm();
  await expect
    .poll(() => run.cards[0].content)
    .toMatch(/no etcd member answers/)
    .finally(() => signalAll('SIGCONT'));
  await run.ends('succeeded');
  await lab.untilEtcdHealthy();
});

test('with quorum lost, /etcd status says who to bring back, and how old the newest snapshot is', async () => {
  await lab.terminal('/etcd snapshot');
  for (const node of ['master-2', 'master-3']) await lab.fleet.powerOff(node);
  const { content } = await lab.ask('/etcd status');
  expect(content).toContain('Quorum is unproven');
  expect(content).toContain('Bring back 1 of master-2, master-3');
  expect(content).toMatch(/restore a snapshot.\nSlipway's newest is \w+ old/);
  await expect.poll(() => noticesOn('no proven quorum')).not.toEqual([]);
});
