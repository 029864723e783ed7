import { X509Certificate } from 'node:crypto';
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { until } from '../../../lab/wait.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { dataOf, expectOneCluster } from '../../support/recovery.ts';
import { callsTo } from '../../support/scenario-kinds.ts';
import { metal } from '../../support/topologies.ts';

const SERVERS = ['one', 'two', 'three'];
const ALL = [...SERVERS, 'agent'];
const lab = useLab({
  distribution: 'rke2',
  nodes: [...SERVERS.map((name) => metal(name, 'server')), metal('agent', 'agent')],
});

const expireIn = (days, machines = ALL) => {
  for (const machine of machines) lab.fleet.service(machine).certificates.expireIn(days);
};
const daysLeft = (pem) =>
  Math.round((Date.parse(new X509Certificate(pem).validTo) - Date.now()) / 86_400_000);
const kubeconfig = () => join(lab.dir, 'copied.yaml');
const certInKubeconfig = () =>
  atob(parse(readFileSync(kubeconfig(), 'utf8')).users[0].user['client-certificate-data']);

/** As a person does who copies rke2.yaml, and etcd's client certificate too if `direct`. */
async function useCopies({ direct = false } = {}) {
  const data = (file) => readFileSync(dataOf(lab, 'one', 'server/tls', file), 'base64');
  const admin = parse(readFileSync(lab.lab.pki.adminKubeconfig, 'utf8'));
  admin.users[0].user = {
    'client-certificate-data': data('client-admin.crt'),
    'client-key-data': data('client-admin.key'),
  };
  writeFileSync(kubeconfig(), `# My own note\n${stringify(admin, { lineWidth: 0 })}`);
  for (const end of ['crt', 'key'])
    copyFileSync(dataOf(lab, 'one', `server/tls/etcd/client.${end}`), join(lab.dir, `etcd.${end}`));
  await lab.restartBot((config) => {
    config.clusters.lab.kubeconfig = kubeconfig();
    const files = { ca: lab.lab.pki.ca, cert: join(lab.dir, 'etcd.crt'), key: join(lab.dir, 'etcd.key') };
    config.clusters.lab.etcd.direct = direct
      ? { endpoints: SERVERS.map((name) => lab.member(name).clientUrl), ...files }
      : undefined;
  });
}

test("the list has the soonest first, Slipway's own included, and the watch warns", async () => {
  expireIn(20, ['one']);
  expireIn(10, ['agent']);
  await useCopies({ direct: true });
  expireIn(200, ['one']);
  const { result } = await lab.terminal('/cluster certs');
  expect(result.certificates.map(({ holder }) => holder).slice(0, 4)).toEqual([
    'agent',
    expect.stringContaining("Slipway's"),
    expect.stringContaining("Slipway's"),
    'one',
  ]);
  const alert = await until('the alert', () =>
    lab.alerts.find((one) => labelsOf(one).includes('Renew certificates')),
  );
  expect(alert.content).toMatch(/🟡 Certificates expire within 30 days[\s\S]*agent: expires in 9 days/);
});

test('with a server down, no other is restarted', async () => {
  await lab.fleet.service('three').stop();
  await until('a leader', () => lab.member('one').isHealthy());
  expect((await lab.refusalOf('/cluster renew-certs')).content).toContain('quorum needs 2');
  await lab.fleet.machine('three').execute(['systemctl', 'start', 'rke2-server']);
  await lab.untilEtcdHealthy('one');
});

test("followers go before the leader and agents last, and Slipway's copies are renewed", async () => {
  await lab.makeLeader('one');
  const order = [];
  for (const name of ALL)
    lab.fleet
      .machine(name)
      .events.on('ran', (line) => line.includes('certificate rotate') && order.push(name));
  await lab.carryOut('/cluster renew-certs');
  expect(order).toEqual(['three', 'two', 'one', 'agent']);
  expect([certInKubeconfig(), readFileSync(join(lab.dir, 'etcd.crt'))].map(daysLeft)).toEqual([365, 365]);
  expect(readFileSync(kubeconfig(), 'utf8')).toMatch(/^# My own note/);
  expect(readdirSync(lab.dir).filter((name) => name.includes('.before-'))).toHaveLength(3);
});

test('a server that has expired alone goes first, and the others keep to the quorum rules', async () => {
  await lab.makeLeader('one');
  expireIn(0, ['two']);
  await useCopies();
  await expect.poll(() => lab.member('two').isHealthy('--command-timeout=1s')).toBe(false);
  const run = await lab.start('/cluster renew-certs');
  const { content } = await run.confirm();
  expect(content).toMatch(/Pods run on.\n• two: expired/);
  expect(content).not.toContain('Downtime');
  await run.ends('succeeded');
  await expectOneCluster(lab, SERVERS);
});

test('once all have expired, the check still exits 0, and a renewal takes a typed confirmation', async () => {
  expireIn(0);
  await useCopies();
  await expect.poll(() => lab.member('one').isHealthy('--command-timeout=1s')).toBe(false);
  expect(await lab.fleet.machine('one').execute(['rke2', 'certificate', 'check'])).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('expired at'),
  });
  expect((await lab.ask('/cluster certs')).content).toMatch(/🔴 \w+: expired/);
  // An API server keeps the connection that it has, and would show that there is quorum.
  for (const machine of SERVERS) await lab.fleet.controlPlane.stopServer(machine);
  expect(labelsOf(await lab.refusalOf('/etcd recover'))).toContain('Renew certificates');

  const run = await lab.start('/cluster renew-certs');
  expect((await run.confirm({ typed: 'lab' })).content).toContain(
    "Downtime: etcd's certificates have expired",
  );
  await run.ends('succeeded');
  await expectOneCluster(lab, SERVERS);
  expect(daysLeft(certInKubeconfig())).toBe(365);
  expect(callsTo(lab, 'agent', /certificate rotate/)).toHaveLength(3);
  expect((await lab.terminal('/node list')).code).toBe(0);
});
