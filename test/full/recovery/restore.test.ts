import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { deflateRawSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import { stopOf } from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { configMaps, dataOf, expectOneCluster, resetsOn, write } from '../../support/recovery.ts';
import { startS3 } from '../../support/s3.ts';
import { callsTo } from '../../support/scenario-kinds.ts';
import { metal } from '../../support/topologies.ts';

const SERVERS = ['one', 'two', 'three'];
const lab = useLab({
  distribution: 'rke2',
  nodes: [
    ...SERVERS.map((name) => metal(name, 'server')),
    metal('early', 'agent'),
    metal('late', 'agent', { isAbsent: true }),
  ],
});

const folder = () => join(lab.dir, 'state/snapshots/lab');
const takeSnapshot = async () => (await lab.terminal('/etcd snapshot')).result;
const stops = () => SERVERS.flatMap((machine) => callsTo(lab, machine, /^systemctl stop/)).length;
const flipABit = (file) => writeFileSync(file, readFileSync(file).fill(7, 9000, 9010));
const configOf = (machine) => lab.fleet.machine(machine).path('etc/rancher/rke2/config.yaml');

async function withConfig(machine, change, work) {
  const before = readFileSync(configOf(machine), 'utf8');
  await work(() => writeFileSync(configOf(machine), change(before))).finally(() =>
    writeFileSync(configOf(machine), before),
  );
}
const withOtherToken = (text) => text.replace(/^token: .*/m, 'token: other');

/** Once the plan's checks are behind, and before the restore. */
const whenStopped = (machine, work) => {
  const { events } = lab.fleet.machine(machine);
  const listener = (line) => line.startsWith('systemctl stop') && events.off('ran', listener) && work();
  events.on('ran', listener);
};

test('with no snapshot it is refused', async () => {
  expect((await lab.refusalOf('/etcd restore')).content).toContain('No snapshot of lab can be found');
});

test('a damaged snapshot and a wrong token are refused before anything stops', async () => {
  await write(lab, 'precious');
  await takeSnapshot();
  await until('the next second', () => new Promise((resolve) => setTimeout(resolve, 1000, true)));
  const { path } = await takeSnapshot();
  flipABit(path);
  const refusal = await lab.refusalOf('/etcd restore');
  expect([refusal.content, labelsOf(refusal)]).toEqual([
    expect.stringContaining("doesn't match its SHA-256"),
    expect.arrayContaining(['Use the one before']),
  ]);
  rmSync(path);
  await withConfig('one', withOtherToken, async (change) => {
    change();
    expect((await lab.refusalOf('/etcd restore on:one')).content).toContain('another server token');
  });
  expect(
    (await lab.refusalOf('/etcd restore nonsense').catch(({ message }) => ({ content: message }))).content,
  ).toContain('Unknown snapshot');
  expect(stops()).toBe(0);
});

test('a snapshot that is corrupted at the last moment leaves the old cluster, which is put back', async () => {
  await write(lab, 'newer');
  const before = await lab.members('one');
  whenStopped('one', () => {
    for (const aside of readdirSync(dataOf(lab, 'one')).filter((name) => name.startsWith('slipway-aside')))
      flipABit(dataOf(lab, 'one', aside, 'snapshot.db'));
  });
  const end = await lab.carryOut('/etcd restore on:one', { state: 'rolled-back', typed: 'lab' });
  expect(end.content).toMatch(/The restore on one failed[\s\S]*sha256/i);
  expect(readdirSync(dataOf(lab, 'one', 'server/db'))).toContainEqual(expect.stringMatching(/^etcd-old-/));
  await lab.untilEtcdHealthy('one');
  expect(await lab.members('one')).toEqual(before);
  expect(await configMaps(lab)).toContain('newer');
});

test('so does a token that turns out wrong after the swap', async () => {
  const before = await lab.members('one');
  await withConfig('one', withOtherToken, async (change) => {
    whenStopped('one', change);
    const end = await lab.carryOut('/etcd restore on:one', { state: 'rolled-back', typed: 'lab' });
    expect(end.content).toContain('encrypted with different token');
  });
  await lab.untilEtcdHealthy('one');
  expect(await lab.members('one')).toEqual(before);
});

test('a server that comes back while the typed confirmation waits stops the run before anything else does', async () => {
  const { path } = await takeSnapshot();
  await lab.fleet.powerOff('three');
  await until('a leader', () => lab.member('one').isHealthy());
  const before = stops();
  const run = await lab.start('/etcd restore on:one');
  await run.confirm();
  const prompt = await run.prompt();
  await lab.fleet.powerOn('three');
  await lab.untilEtcdHealthy('one');
  await run.confirm({ prompt, typed: 'lab' });
  const { content } = await stopOf(run);
  expect(content).toContain('three can be reached again');
  expect(content).toContain(`/etcd restore snapshot:${basename(path)} on:one cluster:lab`);
  expect(stops()).toBe(before);
});

test("RKE2's own zipped snapshot goes to another server, names the newer Node, and can be undone", async () => {
  const { path } = await takeSnapshot();
  const name = `on-demand-three-${Math.floor(Date.now() / 1000)}.zip`;
  const file = dataOf(lab, 'three', 'server/db/snapshots', name);
  const header = Buffer.from(`504b0304140008000800${'00'.repeat(16)}01000000`, 'hex');
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, Buffer.concat([header, Buffer.from('x'), deflateRawSync(readFileSync(path))]));
  appendFileSync(configOf('two'), 'etcd-s3: true\n');
  await lab.kubectl('delete', 'configmap/precious');
  await lab.fleet.powerOn('late');
  await until('the new Node', async () => (await lab.node('late')).ready);
  const { uid } = (await lab.get('node/late')).metadata;
  expect((await lab.ask('/etcd snapshots')).content).toContain("rke2's own");

  const run = await lab.start(`/etcd restore ${name} two`);
  expect((await run.confirm()).content).toMatch(
    /on three. Verified: checksum, token,? and version[\s\S]*joined since.*\n• late\n[\s\S]*Other snapshots/,
  );
  await run.confirm({ typed: 'lab' });
  const end = await run.ends('succeeded');
  await expectOneCluster(lab, SERVERS);
  expect(await configMaps(lab)).toContain('precious');
  expect((await lab.get('node/late')).metadata.uid).not.toBe(uid);
  expect([existsSync(file), resetsOn(lab, 'two')]).toEqual([true, 1]);

  const undo = lab.runIn(await lab.press(end, 'Undo the restore'));
  await undo.confirm();
  await undo.confirm({ typed: 'lab' });
  await undo.ends('succeeded');
  expect(await configMaps(lab)).not.toContain('precious');
});

test("a fresh snapshot that was promised and can't be taken is asked about before anything stops", async () => {
  await write(lab, 'kept');
  await takeSnapshot();
  const before = stops();
  const run = await lab.start('/etcd restore on:one');
  await run.confirm();
  const consent = await run.prompt();
  for (const machine of SERVERS) await lab.fleet.service(machine).stop();
  await run.confirm({ prompt: consent, typed: 'lab' });
  const question = await run.prompt();
  expect([question.content, stops()]).toEqual([
    expect.stringContaining('Restore without a fresh snapshot?'),
    before,
  ]);
  await run.confirm({ prompt: question });
  expect(labelsOf(await run.ends('succeeded'))).not.toContain('Undo the restore');
  await expectOneCluster(lab, SERVERS);
  expect(await configMaps(lab)).toContain('kept');
});

let s3;

test("a snapshot in RKE2's own bucket is found by the keys in a server's config, and verified", async () => {
  s3 = await startS3(lab.lab);
  const { endpoint, bucket, accessKey, secretKey } = s3.settings;
  const name = `etcd-snapshot-two-${Math.floor(Date.now() / 1000) + 5}`;
  await s3.client.fPutObject(bucket, `own/${name}`, (await takeSnapshot()).path);
  const settings = {
    endpoint: new URL(endpoint).host,
    insecure: true,
    bucket,
    folder: 'own',
    'access-key': accessKey,
    'secret-key': secretKey,
  };
  const lines = Object.entries(settings).map(([key, value]) => `etcd-s3-${key}: ${value}\n`);
  await withConfig(
    'two',
    (text) => text + lines.join(''),
    async (change) => {
      change();
      expect((await lab.carryOut(`/etcd restore ${name} dry-run:true`)).content).toContain(
        `${name}, in the bucket backups. Verified: checksum`,
      );
    },
  );
});

test('with every disk and every local snapshot gone, one from the bucket brings it all back', async () => {
  await lab.restartBot((config) => {
    config.clusters.lab.etcd.snapshots = { s3: s3.settings };
  });
  await write(lab, 'uploaded');
  await takeSnapshot();
  rmSync(folder(), { recursive: true });
  for (const machine of SERVERS) {
    await lab.fleet.service(machine).stop();
    lab.fleet.machine(machine).wipeState();
  }
  expect((await lab.refusalOf('/etcd recover')).content).toContain('would found an empty cluster');
  const run = await lab.start('/etcd restore on:two');
  expect((await run.confirm()).content).toMatch(/in the bucket backups[\s\S]*no fresh snapshot/);
  await run.confirm({ typed: 'lab' });
  await run.ends('succeeded');
  await expectOneCluster(lab, SERVERS);
  expect(await configMaps(lab)).toContain('uploaded');
});
