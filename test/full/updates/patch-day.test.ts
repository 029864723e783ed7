import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { profileNamed } from '../../../lab/topology.ts';
import { until } from '../../../lab/wait.ts';
import { startAlertmanager } from '../../support/alertmanager.ts';
import { running, watchServing } from '../../support/applications.ts';
import { useLab } from '../../support/lab.ts';
import { workload } from '../../support/manifests.ts';
import { labelsOf } from '../../support/messages.ts';
import { bootsOf, callsTo } from '../../support/scenario-kinds.ts';

// Three hosts and six guests. Each test starts where the last one ended.

const HOSTS = ['host-a', 'host-b', 'host-c'];
const GUESTS = [1, 2, 3].flatMap((n) => [`master-${n}`, `worker-${n}`]);
const LONG = 480_000;

let alertmanager;
const lab = useLab(profileNamed('k3s'), ({ clusters }) => {
  clusters.lab.timeouts.revert = '5m';
  if (alertmanager) clusters.lab.alertmanager = { url: alertmanager.url, lease: '20s' };
});

beforeAll(async () => {
  alertmanager = await startAlertmanager(lab.lab);
  await lab.restartBot((_, cluster) => Object.assign(cluster.watch, { flakeEvery: '2s' }));
  await running(lab, [workload('Deployment', 'app', { replicas: 3 })]);
});

/** As Prometheus would: a critical alert for each machine that is off. */
function watchMachines() {
  const fired = new Set();
  const timer = setInterval(() => {
    for (const name of [...HOSTS, ...GUESTS].filter((one) => !lab.fleet.machine(one).isOn)) {
      const subject = HOSTS.includes(name)
        ? { instance: `${lab.fleet.machine(name).address}:9100` }
        : { node: name };
      fired.add(name);
      void alertmanager.fire({ alertname: 'MachineDown', severity: 'critical', ...subject }, {}, 2000);
    }
  }, 100);
  onTestFinished(() => clearInterval(timer));
  return fired;
}

const boots = () => Object.fromEntries(GUESTS.map((guest) => [guest, bootsOf(lab, guest)]));
const bootsSince = (before) => GUESTS.map((guest) => bootsOf(lab, guest) - before[guest]);
const news = () => lab.discord.messages.all.filter(({ content }) => content.includes('An update is waiting'));
const confirmations = async (run) =>
  (await lab.audit(`--run=${run.id}`)).filter(({ type }) => type === 'question');

async function expectAllServing() {
  for (const guest of GUESTS) expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
  await lab.untilEtcdHealthy();
}

test('the watch offers the update once, and one confirmation restarts each guest once, with the app up and no alert', {
  timeout: LONG,
}, async () => {
  for (const guest of GUESTS) await lab.flake.release(guest, 'good');
  await lab.flake.release('host-a', 'good', { kernel: '6.12.61' });
  await lab.flake.release('host-b', 'good', { kernel: '6.12.61' });
  await until('the news', () => news()[0]);
  await lab.flake.release('host-c', 'good');
  await lab.makeLeader('master-1');
  const [before, fewest, fired] = [boots(), watchServing(lab, 'app'), watchMachines()];

  const run = lab.runIn(await lab.press(news()[0], 'Plan the update'));
  run.timeoutMs = LONG;
  expect((await run.confirm()).content).toMatch(
    /Update 3 hosts and 6 guests\?[\s\S]*host-b, by a reboot: kernel 6.12.60 → 6.12.61, systemd 258.1 → 258.2.*\n↳ master-2: k3s 1.34.1 → 1.34.2\n[\s\S]*host-c, by a switch: systemd[\s\S]*host-a, by a reboot/,
  );
  expect((await run.ends('succeeded')).content).toMatch(
    /Updated 3 hosts and 6 guests[\s\S]*Rebooted host-b and host-a/,
  );

  expect(await confirmations(run)).toHaveLength(1);
  expect(bootsSince(before)).toEqual([1, 1, 1, 1, 1, 1]);
  expect(HOSTS.map((host) => callsTo(lab, host, /^systemctl reboot/).length)).toEqual([1, 1, 0]);
  for (const guest of GUESTS) expect(lab.link(guest, 'booted')).toBe(await lab.runnerOf(guest));
  for (const host of HOSTS) expect(lab.systemOf(host).running).toBe(await lab.flake.buildSystem(host));
  await expectAllServing();
  expect(fewest()).toBeGreaterThanOrEqual(2);
  expect([...fired].sort()).toEqual(['host-a', 'host-b', ...GUESTS].sort());
  expect([alertmanager.paged, lab.notices, news().length]).toEqual([[], [], 1]);
  expect((await lab.carryOut('/cluster update')).content).toContain('Nothing to do');
  await lab.restartBot();
});

test('a broken release stops it, and everything else still serves', { timeout: LONG }, async () => {
  await lab.makeLeader('master-1');
  const old = lab.link('worker-3', 'booted');
  for (const guest of ['worker-1', 'worker-2']) await lab.flake.release(guest, 'good');
  await lab.flake.release('worker-3', 'broken');
  await lab.flake.release('host-a', 'good', { kernel: '6.12.62' });
  await lab.flake.release('host-b', 'good', { kernel: '6.12.61' });
  const [before, fewest] = [boots(), watchServing(lab, 'app')];

  const end = await lab.carryOut('/cluster update', { state: 'failed' });
  expect(end.content).toMatch(
    /host-c is back on its old system[\s\S]*worker-3 is not Ready[\s\S]*✅ host-b\n↩️ host-c: put back/,
  );
  expect(lab.link('worker-3', 'booted')).toBe(old);
  expect(bootsSince(before)).toEqual([1, 1, 0, 1, 0, 2]);
  await expectAllServing();
  expect(fewest()).toBeGreaterThanOrEqual(2);
});

test('a new minor takes the servers first, after a snapshot, and can be paused and stopped between machines', {
  timeout: LONG,
}, async () => {
  await lab.makeLeader('master-1');
  for (const guest of GUESTS) await lab.flake.release(guest, 'good', { k3s: '1.35.0' });
  const versions = async () =>
    (await lab.get('nodes')).items.map(({ status }) => status.nodeInfo.kubeletVersion.slice(1, 5)).join(' ');

  const run = await lab.start('/cluster update');
  expect((await run.confirm()).content).toMatch(
    /1.34 to 1.35 is not rolled back. If a gate fails[\s\S]*master-2:[\s\S]*master-3:[\s\S]*master-1:[\s\S]*host-a, by a switch/,
  );
  await run.saw('Took a snapshot');
  await lab.ask(`/runs pause ${run.id}`);
  await until('the pause', () => run.cards[0].content.includes('Paused by'));
  expect(await versions()).toBe('1.34 1.35 1.34 1.34 1.34 1.34');
  await lab.ask(`/runs stop ${run.id}`);
  const end = await run.ends('cancelled');

  const rest = lab.runIn(await lab.press(end, 'Update the rest'));
  rest.timeoutMs = LONG;
  await rest.confirm();
  await rest.ends('succeeded');
  expect([await versions(), (await confirmations(rest)).length]).toEqual([
    '1.35 1.35 1.35 1.35 1.35 1.35',
    1,
  ]);
  expect(rest.text).not.toContain('Took a snapshot');
  expect(labelsOf(await lab.refusalOf('/guest rollback master-1'))).toContain('Restore a snapshot');
});
