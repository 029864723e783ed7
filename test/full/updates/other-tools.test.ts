import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { SLIPWAY } from '../../../lab/bot.ts';
import { defineResources } from '../../../lab/harvester/definitions.ts';
import { until } from '../../../lab/wait.ts';
import { runProgram } from '../../../src/common/program.ts';
import { pause } from '../../../src/common/time.ts';
import { startAlertmanager } from '../../support/alertmanager.ts';
import { running } from '../../support/applications.ts';
import { useLab } from '../../support/lab.ts';
import { workload } from '../../support/manifests.ts';
import { labelsOf } from '../../support/messages.ts';
import { freePort } from '../../support/ports.ts';
import { bootsOf } from '../../support/scenario-kinds.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(2), worker(3)));
const slipway = (...args) => runProgram([process.execPath, SLIPWAY, ...args], { timeoutMs: 120_000 });

async function confirmed(command) {
  const run = await lab.start(command);
  await run.confirm();
  return run;
}

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') await lab.ask(`/runs cancel ${(await lab.latestRun()).id}`);
});

describe('Alertmanager', () => {
  const SECRET = 'a-secret-of-some-length';
  const SERVICE = 'default/alertmanager-operated';
  let alertmanager;
  let listen;
  const use = (settings) =>
    lab.restartBot((config, cluster) => {
      cluster.alertmanager = { lease: '4s', ...settings };
      config.alerts.webhook = { listen, secret: SECRET };
    });
  async function fire(labels, annotations) {
    await alertmanager.fire(labels, annotations);
    onTestFinished(() => alertmanager.resolve(labels));
  }

  beforeAll(async () => {
    listen = `127.0.0.1:${await freePort()}`;
    alertmanager = await startAlertmanager(lab.lab, {
      url: `http://${listen}/alertmanager/lab`,
      http_config: { authorization: { credentials: SECRET } },
    });
    await use({ url: alertmanager.url });
  });

  test('holds a run for a critical alert alone, names it, and lets the run go on once it is over', async () => {
    for (const alertname of ['Watchdog', 'InfoInhibitor', 'Known', 'Inhibited'])
      await fire({ alertname, severity: 'critical' });
    await fire({ alertname: 'Inhibitor', severity: 'warning' });
    await alertmanager.silence('alertname', 'Known');
    const real = { alertname: 'DiskFull', severity: 'critical', node: 'worker-3' };
    await fire(real);

    const run = await confirmed('/guest restart worker-2');
    expect((await run.prompt()).content).toMatch(
      /worker-2 must wait\**\n• DiskFull on worker-3 is firing\nThe run/,
    );
    expect((await lab.node('worker-2')).cordoned).toBe(false);
    await alertmanager.resolve(real);
    await run.ends('succeeded');
  });

  test('holds no repair', async () => {
    await fire({ alertname: 'NodeDown', severity: 'critical', node: 'worker-2' });
    await lab.fleet.powerOff('worker-2');
    await lab.carryOut('/guest start worker-2');
  });

  test("silences a machine's own alerts while it is out, renews that, and lets them fire when Slipway dies", async () => {
    await expect
      .poll(async () => (await alertmanager.ownSilences()).every(({ status }) => status.state === 'expired'))
      .toBe(true);
    lab.fleet.microvm('worker-2').shutdownMs = 20_000;
    const run = await confirmed('/guest restart worker-2');
    await until('the outage', () => !lab.fleet.machine('worker-2').isOn);
    lab.fleet.microvm('worker-2').shutdownMs = 0;
    await fire({ alertname: 'Own', node: 'worker-2' });
    await fire({ alertname: 'ByAddress', instance: `${lab.fleet.machine('worker-2').address}:9100` });
    await fire({ alertname: 'Other', node: 'worker-22' });
    await fire({ alertname: 'Watchdog', node: 'worker-2' });
    await pause(6000);
    const states = () => Promise.all(['Own', 'ByAddress', 'Other', 'Watchdog'].map(alertmanager.stateOf));
    expect(await states()).toEqual(['suppressed', 'suppressed', 'active', 'active']);
    expect((await alertmanager.ownSilences()).filter(({ comment }) => comment.includes(run.id))).toHaveLength(
      2,
    );

    await lab.lab.bot.stop();
    await expect.poll(states, { timeout: 6000 }).toEqual(Array(4).fill('active'));
    await use({ url: alertmanager.url });
    await run.ends('succeeded');
  });

  test('posts what it sends once, with the buttons that fit, and only with the secret', async () => {
    const labels = {
      alertname: 'Mismatch',
      severity: 'critical',
      relay: 'yes',
      namespace: 'shop',
      deployment: 'web',
    };
    const posted = () =>
      lab.discord.messages.all.filter(({ content }) => content.includes('Mismatch on web'));
    await fire(labels, { description: '@everyone, **4** of 6' });
    const message = await until('the alert', () => posted()[0]);
    expect([labelsOf(message), message.mention_everyone, message.mention_roles.length]).toEqual([
      ['Status of shop/web', 'Logs of shop/web', 'Restart shop/web', 'Health'],
      false,
      1,
    ]);
    expect((await lab.press(message, 'Status of shop/web')).content).toContain('shop/web');
    await pause(4000);
    await alertmanager.resolve(labels);
    await expect
      .poll(() => posted().map(({ content }) => content.includes('Resolved')))
      .toEqual([false, true]);

    const post = async (path, secret, body = '{}') =>
      (
        await fetch(`http://${listen}/alertmanager/${path}`, {
          method: 'POST',
          headers: { authorization: `Bearer ${secret}` },
          body,
        })
      ).status;
    expect([await post('lab', 'wrong'), await post('other', SECRET), await post('lab', SECRET, '{')]).toEqual(
      [401, 404, 400],
    );
  });

  test('does not post an alert again when another of its group is over', async () => {
    const alert = (alertname, status) => ({
      ...{ status, fingerprint: alertname, startsAt: '2027-01-01T00:00:00Z' },
      ...{ labels: { alertname, severity: 'critical' }, annotations: {} },
    });
    for (const alerts of [
      [alert('First', 'firing'), alert('Second', 'firing')],
      [alert('First', 'resolved'), alert('Second', 'firing')],
      [alert('Second', 'firing'), alert('Third', 'firing')],
    ])
      await fetch(`http://${listen}/alertmanager/lab`, {
        method: 'POST',
        headers: { authorization: `Bearer ${SECRET}` },
        body: JSON.stringify({ version: '4', alerts }),
      });
    const posted = () =>
      lab.discord.messages.all.flatMap(({ content }) => content.match(/First|Second|Third/g)?.join() ?? []);
    await expect.poll(posted).toEqual(['First,Second', 'First', 'Third']);
  });

  test("is found by init, checked by doctor and reached through the API server's proxy", async () => {
    const metadata = { name: 'alertmanager-operated', namespace: 'default' };
    await lab.apply({
      apiVersion: 'v1',
      kind: 'Service',
      metadata,
      spec: { clusterIP: 'None', ports: [{ name: 'web', port: 9093 }] },
    });
    const doctor = async () => {
      const config = lab.configWith((_, cluster) =>
        Object.assign(cluster, { alertmanager: { service: SERVICE } }),
      );
      return JSON.parse((await slipway('doctor', '--json', '--config', config)).stdout).checks.find(
        ({ check }) => check === 'Alertmanager',
      );
    };
    expect(await doctor()).toMatchObject({
      state: 'failed',
      fix: expect.stringContaining('has a Ready pod'),
    });

    // The API takes no endpoint on loopback, where all of the lab is, so they go straight into etcd.
    const store = (path, object) =>
      lab
        .member('master-1')
        .etcdctl('put', `/registry/${path}`, JSON.stringify({ apiVersion: 'v1', ...object }));
    const pod = { name: 'alertmanager-0', namespace: 'default', uid: 'a1' };
    const ip = alertmanager.address;
    await store('pods/default/alertmanager-0', {
      kind: 'Pod',
      metadata: pod,
      spec: { containers: [{ name: 'main', image: 'lab/main' }], schedulerName: 'none' },
      status: { phase: 'Running', podIP: ip, podIPs: [{ ip }] },
    });
    await store(`services/endpoints/${SERVICE}`, {
      kind: 'Endpoints',
      metadata: { ...metadata, uid: 'e1' },
      subsets: [
        { addresses: [{ ip, targetRef: { kind: 'Pod', ...pod } }], ports: [{ name: 'web', port: 9093 }] },
      ],
    });
    expect(await doctor()).toMatchObject({ state: 'ok', detail: expect.stringMatching(/^0\.\d+/) });

    const [base, written] = [join(lab.dir, 'base.yaml'), join(lab.dir, 'init.yaml')];
    writeFileSync(base, stringify({ ...lab.lab.config(), discord: undefined }));
    const init = await slipway('init', '--yes', '--base', base, '--config', written);
    expect(init.code, init.stderr).toBe(0);
    const found = parse(readFileSync(written, 'utf8')).clusters.lab.alertmanager;
    expect(found).toEqual({ service: SERVICE });

    await use(found);
    await fire({ alertname: 'DiskFull', severity: 'critical' });
    const run = await confirmed('/guest restart worker-2');
    await run.press(await run.prompt(), 'Go on regardless');
    await run.ends('succeeded');
    expect(
      (await alertmanager.ownSilences()).filter(({ comment }) => comment.includes(run.id)).length,
    ).toBeGreaterThan(1);
  });

  test("is asked about when it doesn't answer", async () => {
    await use({ url: alertmanager.url });
    await alertmanager.process.stop();
    const run = await confirmed('/guest restart worker-2');
    const question = await run.prompt();
    expect([question.content, labelsOf(question)]).toEqual([
      expect.stringContaining("Alertmanager doesn't answer"),
      ['Keep waiting', 'Go on regardless', 'Cancel'],
    ]);
    await run.press(question, 'Go on regardless');
    await run.ends('succeeded');
    expect(run.text).toContain('its alerts are not silenced');
    await lab.restartBot();
  });
});

describe('neighbours', () => {
  const ANNOTATION = 'weave.works/kured-node-lock';
  const KURED = ['daemonset/kured', '--namespace=kube-system'];
  const lock = async () => JSON.parse((await lab.get(...KURED)).metadata.annotations[ANNOTATION] ?? 'null');
  const object = (apiVersion, kind, name, rest) => ({ apiVersion, kind, metadata: { name }, ...rest });
  const plan = (applying) => object('upgrade.cattle.io/v1', 'Plan', 'k3s-agent', { status: { applying } });
  const ceph = (lastChecked, details = {}) =>
    object('ceph.rook.io/v1', 'CephCluster', 'rook', {
      status: {
        ceph: { lastChecked, details, health: Object.keys(details).length > 0 ? 'HEALTH_WARN' : 'HEALTH_OK' },
      },
    });
  const postgres = (phase) =>
    object('postgresql.cnpg.io/v1', 'Cluster', 'db', {
      spec: { instances: 1 },
      status: { phase, readyInstances: 1, currentPrimary: 'db-1', targetPrimary: 'db-1' },
    });
  const kured = (...args) => {
    const labels = { name: 'kured' };
    const spec = {
      nodeSelector: { none: 'true' },
      containers: [{ name: 'kured', image: 'kubereboot/kured:1.20.0', args }],
    };
    return {
      apiVersion: 'apps/v1',
      kind: 'DaemonSet',
      metadata: { name: 'kured', namespace: 'kube-system' },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    };
  };

  beforeAll(async () => {
    const schema = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true };
    const kinds = [plan(), ceph(), postgres()].map(({ apiVersion, kind }) => ({ apiVersion, kind, schema }));
    await defineResources(lab.fleet.controlPlane.api, kinds, lab.lab.site.stopping.signal);
  });

  test("a run waits for kured and the upgrade controller, and holds kured's lock until it ends", async () => {
    await lab.apply(kured(), plan(['worker-3']));
    await lab.kubectl('annotate', ...KURED, `${ANNOTATION}={"nodeID":"worker-3","TTL":0}`);
    const run = await confirmed('/guest restart worker-2');
    expect((await run.prompt()).content).toMatch(
      /lock is held for worker-3\n• The system-upgrade-controller is applying k3s-agent to worker-3/,
    );
    await run.press(await run.prompt(), 'Keep waiting');
    await lab.kubectl('annotate', ...KURED, `${ANNOTATION}-`);
    await lab.apply(plan([]));
    lab.fleet.microvm('worker-2').shutdownMs = 2000;
    await until('the outage', () => !lab.fleet.machine('worker-2').isOn);
    expect(await lock()).toMatchObject({ nodeID: `slipway-run-${run.id}`, TTL: 24 * 3600e9 });
    await run.ends('succeeded');
    await expect.poll(lock).toBeNull();
  });

  test('between two machines it waits for a fresh word from Ceph, then for Postgres, with every slot of the lock', async () => {
    const old = { MON_DISK_LOW: { message: 'as before' } };
    const instance = workload('Deployment', 'db', { replicas: 1 });
    Object.assign(instance.spec.template.metadata.labels, {
      'cnpg.io/cluster': 'db',
      'cnpg.io/podRole': 'instance',
    });
    await running(lab, [instance]);
    await lab.apply(kured('--concurrency=2'), ceph('1', old), postgres('Cluster in healthy state'));
    const before = bootsOf(lab, 'worker-3');
    const run = await lab.start('/cluster reboot worker');
    expect((await run.confirm()).content).toMatch(/so it is not waited for:.*\n• .*as before/);
    const waitsFor = (text) => expect.poll(() => run.cards[0].content).toContain(text);

    await waitsFor('Rook has not checked Ceph default/rook since worker-2 came back');
    expect((await lock()).locks).toHaveLength(2);
    await lab.apply(
      ceph('2', { ...old, PG_DEGRADED: { message: 'Degraded data redundancy' } }),
      postgres('Switchover in progress'),
    );
    await waitsFor('Degraded data redundancy');
    await lab.apply(ceph('3', { ...old, OSD_FLAGS: { message: 'noout' } }));
    await waitsFor('Postgres default/db: Switchover in progress');
    expect(bootsOf(lab, 'worker-3')).toBe(before);
    await lab.kubectl('delete', 'cephcluster/rook');
    await lab.apply(postgres('Cluster in healthy state'));
    await until('the end', () => run.confirmWhatIsAsked());
    await run.ends('succeeded');
    expect(bootsOf(lab, 'worker-3')).toBe(before + 1);
  });
});

describe('a maintenance window', () => {
  test('a rollout for the next one outlasts the bot, is listed, and parks when that closes', async () => {
    const opens = new Date(Date.now() + 30_000);
    const pattern = `${opens.getUTCSeconds()} ${opens.getUTCMinutes()} ${(opens.getUTCHours() + 9) % 24} * * *`;
    await lab.restartBot((_, cluster) =>
      Object.assign(cluster, { timeZone: 'Asia/Tokyo', windows: [{ opens: pattern, lasts: '12s' }] }),
    );
    for (const guest of ['worker-2', 'worker-3']) await lab.flake.release(guest, 'good');
    const before = ['worker-2', 'worker-3'].map((guest) => bootsOf(lab, guest));
    const restarts = () =>
      ['worker-2', 'worker-3'].map((guest, index) => bootsOf(lab, guest) - before[index]);
    lab.fleet.microvm('worker-2').shutdownMs = 12_000;

    const run = await lab.start('/rollout', 'operator');
    const plan = await run.prompt();
    expect(labelsOf(plan)).toEqual(['Confirm for the next window', 'Confirm now', 'Cancel']);
    await run.confirm({ prompt: plan, user: 'operator' });
    expect((await run.prompt()).content).toMatch(/Scheduled for .* \(Asia\/Tokyo\)/);
    await lab.killBot();
    expect((await lab.ask('/runs list')).content).toContain('Rollout: scheduled, in');
    expect(restarts()).toEqual([0, 0]);

    const parked = await run.prompt();
    expect([parked.content, restarts()]).toEqual([expect.stringContaining('Parked until'), [1, 0]]);
    expect(await lab.node('worker-2')).toMatchObject({ ready: true, cordoned: false });
    expect(
      (await lab.get('daemonset/kured', '--namespace=kube-system')).metadata.annotations,
    ).not.toHaveProperty(['weave.works/kured-node-lock']);
    await run.press(parked, 'Go on now');
    await run.ends('succeeded');
    expect(restarts()).toEqual([1, 1]);
  });

  test("a typed time is echoed in the cluster's zone, and a repair needs no window", async () => {
    expect((await lab.carryOut('/node reboot worker-3 at:tomorrow 2am dry-run:true')).content).toMatch(
      /02:00 \(Asia\/Tokyo\)/,
    );
    expect((await lab.ask('/cluster update at:soon')).content).toContain(
      'Try 02:00, tomorrow 2am or sat 03:00',
    );
    await lab.fleet.powerOff('worker-3');
    const run = await lab.start('/guest start worker-3', 'operator');
    expect(labelsOf(await run.confirm({ user: 'operator' }))).not.toContain('Confirm now');
    await run.ends('succeeded');
  });
});
