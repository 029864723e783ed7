import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { SLIPWAY } from '../../../lab/bot.ts';
import { serveRancherProxy } from '../../../lab/harvester/rancher-proxy.ts';
import { PORTS } from '../../../lab/site.ts';
import { until } from '../../../lab/wait.ts';
import { ConnectionRefused } from '../../../src/common/dial.ts';
import { runProgram } from '../../../src/common/program.ts';
import { machineSettings } from '../../../src/config/inventory.ts';
import { loadConfig } from '../../../src/config/load.ts';
import { SshClient } from '../../../src/ssh/client.ts';
import { useLab } from '../../support/lab.ts';
import { harvester, metal } from '../../support/topologies.ts';

const lab = useLab(harvester(metal('harv-1', 'server'), metal('harv-2', 'agent')));
const harv1 = () => lab.fleet.machine('harv-1');
let kubeconfig;

beforeAll(async () => {
  const { rancher } = lab.fleet.harvester;
  await rancher.importCluster();
  await until("Rancher's agent", () => rancher.isAgentConnected);
  kubeconfig = await serveRancherProxy(lab.lab.site, lab.lab.pki, () => rancher.isAgentConnected);
});

test('etcd is reached on a host whose sshd forwards nothing, and whose login greets', async () => {
  expect(readFileSync(harv1().path('etc/sshd_config'), 'utf8')).toContain('AllowTcpForwarding no');
  const login = harv1().path('etc/login');
  writeFileSync(login, readFileSync(login, 'utf8').replace('\n', '\necho Welcome to Harvester\n'));
  await lab.restartBot();
  const [{ id }] = await lab.members('harv-1');
  await expect
    .poll(async () => (await lab.terminal('/etcd status')).result?.members, { timeout: 20_000 })
    .toMatchObject([{ id, healthy: true }]);
  const argv = [process.execPath, SLIPWAY, 'doctor', '--json', '--config', lab.lab.bot.configFile];
  const { checks } = JSON.parse((await runProgram(argv, { timeoutMs: 120_000 })).stdout);
  expect(checks.find(({ check }) => check === 'etcd')).toMatchObject({ state: 'ok' });
});

test('there, more connections than sshd has sessions stay open, a closed port is told from silence, and no relay is left', async () => {
  const client = new SshClient(machineSettings(loadConfig(lab.lab.bot.configFile).config, 'harv-2'));
  const relays = () =>
    readdirSync('/proc').filter((pid) => {
      try {
        const [environment, command] = ['environ', 'cmdline'].map((file) =>
          readFileSync(`/proc/${pid}/${file}`, 'utf8'),
        );
        return environment.includes(lab.fleet.machine('harv-2').path('home')) && command === 'cat\0';
      } catch {
        return false;
      }
    });
  try {
    const open = [];
    for (let n = 0; n < 12; n += 1) open.push(await client.dial({ host: harv1().address, port: PORTS.etcd }));
    await expect.poll(relays).toHaveLength(24);
    const closed = { host: lab.fleet.machine('harv-2').address, port: PORTS.etcd };
    await expect(client.dial(closed)).rejects.toBeInstanceOf(ConnectionRefused);
    for (const socket of open) socket.destroy();
    await expect.poll(relays).toEqual([]);
  } finally {
    client.close();
  }
});

test("with Rancher's kubeconfig, a server's own API passes its gate", async () => {
  await lab.restartBot((_, cluster) => Object.assign(cluster, { kubeconfig }));
  const { bootId } = harv1();
  const run = await lab.start('/node reboot harv-1');
  const plan = await run.confirm({ typed: 'harv-1' });
  expect(plan.content).not.toContain('Failing already');
  await run.ends('succeeded');
  expect(run.text).toContain('Its own API is ready');
  expect(harv1().bootId).not.toBe(bootId);
});

test("with Rancher's kubeconfig, a shutdown that would cut off its only API is refused", async () => {
  const adjust = (_, cluster) => {
    cluster.kubeconfig = kubeconfig;
    cluster.nodes['harv-1'].apiAddress = `${lab.fleet.machine('harv-2').address}:${PORTS.api}`;
  };
  const { state, stderr } = await lab.terminal('/cluster shutdown dry-run:true', { adjust });
  expect([state, stderr]).toEqual(['refused', expect.stringContaining('goes through Rancher')]);
});

test("with Rancher's kubeconfig, it takes a snapshot, shuts down and starts", {
  timeout: 360_000,
}, async () => {
  const shutdown = await lab.start('/cluster shutdown');
  await shutdown.confirm({ typed: 'lab' });
  await shutdown.ends('succeeded');
  expect([harv1().isOn, lab.fleet.harvester.rancher.isAgentConnected]).toEqual([false, false]);
  expect(readdirSync(`${lab.dir}/state/snapshots/lab`).filter((name) => name.endsWith('.db'))).toHaveLength(
    1,
  );

  await lab.restartBot((_, cluster) => Object.assign(cluster, { kubeconfig }));
  const start = await lab.start('/cluster start');
  await start.confirm();
  await start.ends('succeeded');
  await expect.poll(() => lab.fleet.harvester.rancher.isAgentConnected).toBe(true);
  expect(await lab.names('virtualmachineinstances')).toEqual(['wiki']);
});
