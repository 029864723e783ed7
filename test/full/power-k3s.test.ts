import { existsSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { useLab } from '../support/lab.ts';

const lab = useLab(profileNamed('k3s'));
const GUESTS = [1, 2, 3].flatMap((n) => [`master-${n}`, `worker-${n}`]);
const HOSTS = ['host-a', 'host-b', 'host-c'];

const running = () => GUESTS.filter((guest) => lab.fleet.machine(guest).isOn);
const changesOf = async (run, verb) =>
  (await lab.audit(`--run=${run.id}`)).flatMap(({ type, details, text }) =>
    type === 'remote' && details.changes
      ? (new RegExp(`systemctl ${verb} microvm@(\\S+)\\.service`).exec(text)?.[1] ?? [])
      : [],
  );

async function expectReady(guests) {
  for (const guest of guests)
    expect(await lab.node(guest)).toMatchObject({ ready: true, bootId: lab.fleet.machine(guest).bootId });
}

test('a shutdown goes workers, followers, leader, and a new bot starts exactly those again, the leader first', async () => {
  await lab.member('master-1').etcdctl('put', 'written', 'before');
  await lab.makeLeader('master-2');
  await lab.fleet.powerOff('worker-3');

  const shutdown = await lab.start('/cluster shutdown');
  const plan = await shutdown.prompt();
  expect(plan.content).toMatch(/Downtime[\s\S]*Off already: worker-3/);
  expect((await shutdown.press(plan, 'Confirm shutdown', { typed: 'yes' })).content).toContain(
    'Nothing was confirmed',
  );
  await shutdown.confirm({ prompt: plan, typed: 'lab' });
  await shutdown.ends('succeeded');
  expect(running()).toEqual([]);
  expect(HOSTS.every((host) => lab.fleet.machine(host).isOn)).toBe(true);
  expect(await changesOf(shutdown, 'stop')).toEqual([
    'worker-1',
    'worker-2',
    'master-1',
    'master-3',
    'master-2',
  ]);
  expect((await lab.ask('/etcd snapshots')).content).toContain(shutdown.id);

  await lab.killBot();
  expect((await (await lab.start('/cluster shutdown')).ends('succeeded')).content).toContain('off already');
  expect(lab.notices.filter((line) => !line.includes('worker-3'))).toEqual([]);

  const start = await lab.start('/cluster start', 'operator');
  await start.confirm({ user: 'operator' });
  await start.ends('succeeded');
  expect(await changesOf(start, 'restart')).toEqual([
    'master-2',
    'master-3',
    'master-1',
    'worker-2',
    'worker-1',
  ]);
  expect(running()).toEqual(GUESTS.slice(0, -1));
  await expectReady(running());
  expect(await lab.member('master-3').etcdctl('get', 'written', '--print-value-only')).toBe('before\n');
  expect(existsSync(`${lab.dir}/state/shutdown/lab.json`)).toBe(false);
});

test('after a power cut it goes by the config, and asks for the switch of a host that has no command', async () => {
  await Promise.all(HOSTS.map((host) => lab.fleet.powerOff(host)));
  await lab.restartBot((config) => {
    delete config.hosts['host-b'].powerOn;
    config.hosts['host-c'].powerOn = { run: ['false'] };
  });

  const start = await lab.start('/cluster start');
  expect((await start.confirm()).content).toMatch(/goes by the config[\s\S]*press the switch of host-b/);
  const asked = await start.prompt();
  expect(asked.content).toContain('Press the power switch of host-b, host-c');
  expect(HOSTS.map((host) => lab.fleet.machine(host).isOn)).toEqual([true, false, false]);
  await Promise.all(HOSTS.slice(1).map((host) => lab.fleet.powerOn(host)));
  await start.confirm({ prompt: asked });
  await start.ends('succeeded');
  await expectReady(GUESTS);
  expect((await (await lab.start('/cluster start')).ends('succeeded')).content).toContain('Nothing to do');
});

test('a start goes on without a host that stays dark, and says so', async () => {
  await Promise.all(['host-b', 'worker-1'].map((machine) => lab.fleet.powerOff(machine)));
  const start = await lab.start('/cluster start');
  await start.confirm();
  await start.press(await start.prompt(), 'Go on without');
  expect((await start.ends('succeeded')).content).toMatch(/⚠️[\s\S]*host-b/);
  expect(running()).toEqual(['master-1', 'worker-1', 'master-3', 'worker-3']);
  await expectReady(running());

  await lab.fleet.powerOn('host-b');
  await expect.poll(running).toEqual(GUESTS);
  await lab.untilEtcdHealthy();
  await expect
    .poll(() => lab.node('worker-2'))
    .toMatchObject({ ready: true, bootId: lab.fleet.machine('worker-2').bootId });
});

test('a guest that /guest stop stopped, and that its host starts at boot, is not said to be off', async () => {
  await lab.restartBot();
  await lab.carryOut('/guest stop worker-3');
  await lab.fleet.powerOff('host-c');
  const { content } = await lab.carryOut('/cluster start');
  expect(content).toMatch(/Their hosts started these.*\n• worker-3/);
  expect(content).not.toContain('Left off');

  await lab.fleet.powerOff('host-c');
  await lab.carryOut('/host start host-c');
  expect(await lab.node('worker-3')).toMatchObject({ ready: true, cordoned: false });
  // So its next stop is nobody's doing, and is repaired.
  await lab.fleet.powerOff('worker-3');
  expect((await lab.terminal('/host start host-c')).result.started).toEqual(['worker-3']);
});

test('a first server that has lost its disk is left off by /host start, and holds up no gate', async () => {
  const [disk, aside] = ['var.img', 'aside'].map((name) => join(lab.fleet.microvm('master-1').folder, name));
  await lab.makeLeader('master-2');
  await lab.fleet.powerOff('master-1');
  renameSync(disk, aside);
  expect((await lab.carryOut('/host start host-a')).content).toMatch(
    /Left off:\n• master-1.* would found a second cluster/,
  );
  expect(running()).toEqual(GUESTS.slice(1));

  renameSync(aside, disk);
  await lab.carryOut('/host start host-a');
  await expectReady(GUESTS);
  await lab.untilEtcdHealthy();
});

test('with the API down, a shutdown says what it skips and still powers off in order', async () => {
  await lab.makeLeader('master-1');
  lab.fleet.controlPlane.isVipDown = true;
  lab.fleet.controlPlane.cutConnections();
  const shutdown = await lab.start('/cluster shutdown');
  expect((await shutdown.confirm({ typed: 'lab' })).content).toContain('the API is down');
  await shutdown.ends('succeeded');
  expect(running()).toEqual([]);
  expect((await changesOf(shutdown, 'stop')).slice(3)).toEqual(['master-2', 'master-3', 'master-1']);
});
