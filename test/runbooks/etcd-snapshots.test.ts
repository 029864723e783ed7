import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { SnapshotFolder } from '../../src/snapshots/folder.ts';
import { useLab } from '../support/lab.ts';
import { startS3 } from '../support/s3.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const lab = useLab(etcdOnly(server(1)));

const folder = () => join(lab.dir, 'state/snapshots/lab');
const newest = async () => (await lab.terminal('/etcd snapshots')).result.snapshots[0];

test('a snapshot needs no confirmation, is for its owner only, and never goes to Discord', async () => {
  await lab.member('master-1').etcdctl('put', 'greeting', 'hello from before');
  const end = await (await lab.start('/etcd snapshot', 'operator')).ends('succeeded');
  const { name, path } = await newest();
  expect(end.content).toContain(name);
  expect([statSync(path).mode & 0o777, statSync(dirname(path)).mode & 0o777]).toEqual([0o600, 0o700]);
  expect(lab.discord.messages.files.size).toBe(0);
  expect((await lab.ask('/etcd snapshots', 'viewer')).content).toContain(name);
});

test('etcdctl restores it, and the key is there', async () => {
  const { site } = lab.lab;
  const [client, peer] = [22379, 22380].map((port) => `http://${site.addressOf('restored')}:${port}`);
  const identity = [
    `--data-dir=${lab.dir}/restored`,
    '--name=restored',
    `--initial-cluster=restored=${peer}`,
    `--initial-advertise-peer-urls=${peer}`,
  ];
  await site.run([site.tool('etcdctl'), 'snapshot', 'restore', (await newest()).path, ...identity]);
  const etcd = site.processes.start('restored', [
    site.tool('etcd'),
    ...identity,
    `--listen-peer-urls=${peer}`,
    `--listen-client-urls=${client}`,
    `--advertise-client-urls=${client}`,
  ]);
  const value = await until('the restored etcd', () =>
    site.run([site.tool('etcdctl'), `--endpoints=${client}`, 'get', 'greeting', '--print-value-only']),
  );
  await etcd.stop();
  expect(value).toBe('hello from before\n');
});

test.each([
  ['cut in the middle', (whole) => whole.subarray(0, 9000), 'cut short'],
  ['cut just before its hash', (whole) => whole.subarray(0, -32), 'cut short'],
  ['cut where a hash could be', (whole) => whole.subarray(0, 4096 + 32), "doesn't match its SHA-256"],
  [
    'with one bit flipped',
    (whole) => whole.map((byte, index) => (index === 5000 ? byte ^ 1 : byte)),
    "doesn't match its SHA-256",
  ],
  ['empty', () => Buffer.alloc(0), 'cut short'],
])('a snapshot that is %s is rejected, and leaves no file', async (_, damage, message) => {
  const [name] = readdirSync(folder());
  const damaged = damage(readFileSync(join(folder(), name)));
  const chunks = Array.from({ length: Math.ceil(damaged.length / 1000) }, (_, n) =>
    damaged.subarray(n * 1000, (n + 1) * 1000),
  );
  const target = new SnapshotFolder(join(lab.dir, 'elsewhere'), 'lab');
  await expect(target.save(Readable.from(chunks), 'run', () => {})).rejects.toThrow(message);
  expect(readdirSync(target.path)).toEqual([]);
});

describe('with a bucket', () => {
  let s3;

  test('the newest few are kept here and there, byte for byte, and other files are left alone', async () => {
    s3 = await startS3(lab.lab);
    writeFileSync(join(folder(), 'by-hand.db'), 'mine');
    await lab.restartBot((_, cluster) =>
      Object.assign(cluster.etcd, { snapshots: { keep: 2, keepFor: 0, keepDays: 0, s3: s3.settings } }),
    );
    const names = [];
    for (let n = 0; n < 3; n += 1) names.push((await lab.terminal('/etcd snapshot')).result.name);

    expect(
      readdirSync(folder())
        .filter((name) => name.endsWith('.db'))
        .sort(),
    ).toEqual(['by-hand.db', ...names.slice(1)]);
    const keys = (await s3.client.listObjectsV2('backups', 'etcd/').toArray()).map(({ name }) => name);
    expect(keys).toEqual([...names.slice(1).map((name) => `etcd/${name}`), 'etcd/notes.txt']);
    expect(await buffer(await s3.client.getObject('backups', `etcd/${names[2]}`))).toEqual(
      readFileSync(join(folder(), names[2])),
    );
  });

  test('snapshots in a row delete no backup that its age keeps, and a run names what it deleted', async () => {
    const [daily, sameDay, tooOld] = ['20200102T120000', '20200102T060000', '20200101T120000'].map(
      (time) => `lab-${time}Z-old.db`,
    );
    for (const name of [daily, sameDay, tooOld]) {
      writeFileSync(join(folder(), name), 'old');
      await s3.client.putObject('backups', `etcd/${name}`, 'old');
    }
    const recent = (await lab.terminal('/etcd snapshots')).result.snapshots
      .slice(0, 2)
      .map(({ name }) => name);
    // Just after midnight, yesterday has snapshots too.
    const keepDays =
      new Date().toISOString().slice(0, 10).replaceAll('-', '') > recent[1].slice(4, 12) ? 2 : 1;
    await lab.restartBot((_, cluster) =>
      Object.assign(cluster.etcd, { snapshots: { keep: 2, keepDays, s3: s3.settings } }),
    );
    const runs = [];
    for (let n = 0; n < 3; n += 1) runs.push(await lab.terminal('/etcd snapshot'));

    const kept = [daily, ...recent, ...runs.map(({ result }) => result.name)].sort();
    expect((await lab.terminal('/etcd snapshots')).result.snapshots.map(({ name }) => name).sort()).toEqual(
      kept,
    );
    const keys = (await s3.client.listObjectsV2('backups', 'etcd/lab-').toArray()).map(({ name }) => name);
    expect(keys).toEqual(kept.map((name) => `etcd/${name}`));
    expect(runs[0].stderr).toContain(
      `Deleted ${sameDay}, ${tooOld} here, and ${sameDay}, ${tooOld} from the bucket backups`,
    );
    expect(runs[1].stderr).not.toMatch(/delete/i);
    expect((await lab.ask('/etcd snapshots', 'viewer')).content).toContain(
      'Kept: the newest 2, all from the last 24h, and one a day for',
    );
  });

  test('a snapshot that cannot be deleted is only a warning', async () => {
    const stuck = join(folder(), 'lab-20190101T000000Z-stuck.db');
    mkdirSync(stuck);
    const { state, stderr } = await lab.terminal('/etcd snapshot');
    rmSync(stuck, { recursive: true });
    expect([state, stderr]).toEqual([
      'succeeded',
      expect.stringContaining("Can't delete old snapshots here"),
    ]);
  });

  test('a failed upload fails the run, and keeps the local copy', async () => {
    await s3.process.stop();
    const expired = join(folder(), 'lab-20190101T000000Z-old.db');
    writeFileSync(expired, 'old');
    const { id, state, stderr } = await lab.terminal('/etcd snapshot');
    expect(state).toBe('failed');
    expect(stderr).toContain('The local copy is good');
    expect(await newest()).toMatchObject({ name: expect.stringContaining(id), uploaded: false });
    // Or a bucket that stays down would fill the disk.
    expect(existsSync(expired)).toBe(false);
  });
});

test('a schedule takes snapshots silently, and announces a failed one and an overdue one', async () => {
  const cards = () =>
    lab.discord.messages.all.filter(({ content }) => content.includes('Scheduled etcd snapshot'));
  const { name } = await newest();
  await lab.restartBot((_, cluster) => {
    cluster.etcd.snapshots = { schedule: '*/3 * * * * *', overdueAfter: '4s' };
    cluster.watch.every = '500ms';
  });
  await expect.poll(async () => (await newest()).name).not.toBe(name);
  expect([cards(), lab.notices.filter((line) => line.includes('snapshot'))]).toEqual([[], []]);

  await until('the folder to go', () => {
    rmSync(folder(), { recursive: true });
    writeFileSync(folder(), 'in the way');
    return true;
  });
  await expect
    .poll(() =>
      cards()
        .map(({ content }) => content)
        .join('\n'),
    )
    .toContain("Can't write the snapshot");
  await expect.poll(() => lab.notices).toContainEqual(expect.stringContaining('snapshot is overdue'));
  rmSync(folder());
  await expect.poll(() => lab.notices).toContainEqual(expect.stringContaining('on time again'));
});
