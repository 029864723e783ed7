import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test } from 'vitest';
import { ADMINS_ROLE_ID } from '../../../lab/discord/guild.ts';
import { profileNamed } from '../../../lab/topology.ts';
import { until } from '../../../lab/wait.ts';
import { useLab } from '../../support/lab.ts';
import { expectOneScreen, labelsOf } from '../../support/messages.ts';

let beats = 0;
const monitor = createServer((_, response) => {
  beats += 1;
  response.end();
});
await once(monitor.listen(0, '127.0.0.1'), 'listening');
afterAll(() => monitor.close().closeAllConnections());

const lab = useLab(profileNamed('k3s'), (config) => {
  config.monitoring = { heartbeat: { url: `http://127.0.0.1:${monitor.address().port}/ping`, every: '1s' } };
  Object.assign(config.clusters.lab.watch, { every: '2s', cordonedFor: '10s', waitingFor: '10s' });
});

const alertOn = (text) =>
  until(`an alert on "${text}"`, () => lab.alerts.find(({ content }) => content.includes(text)));
const answerTo = ({ id }) =>
  until('the recovery', () =>
    lab.alerts.find(({ message_reference }) => message_reference?.message_id === id),
  );
const suggestions = async (command, option) =>
  (await lab.discord.autocomplete('admin', command, {}, option)).choices.map(({ value }) => value);

async function takeStep(message, label) {
  const run = lab.runIn(await lab.press(message, label, 'operator'));
  await run.confirm({ user: 'operator' });
  return await run.ends('succeeded');
}

test('a sound cluster is one green line, and planned work raises no alert', async () => {
  expect((await lab.ask('/status', 'viewer')).content).toBe('**🟢 lab · 6/6 Nodes · etcd 3/3**');
  expect((await lab.terminal('/host reboot host-b')).state).toBe('succeeded');
  await sleep(8000);
  expect(lab.notices).toEqual([]);
});

test('a dead host is one message, whose button brings it back', async () => {
  await lab.fleet.powerOff('host-c');
  const alert = await alertOn('host-c is down');
  expect(alert.content).toContain('It took master-3 and worker-3 with it.');
  expect(alert.content).toContain('etcd: 2 of 3 voters. One more failure stops the cluster.');
  expect(alert.mention_roles).toEqual([ADMINS_ROLE_ID]);
  expect(labelsOf(alert)).toEqual(['Power on host-c', 'Health', 'Mute 1h']);
  await expect.poll(() => alert.content).toMatch(/shop\/web: \d of 6 Ready/);
  expectOneScreen(alert);

  for (const command of ['/status', '/cluster health', '/node list', '/guest list']) {
    const { shown, content } = await lab.ask(command, 'viewer');
    expectOneScreen({ content: shown });
    expect(shown, command).toMatch(/🔴.*host-c/);
    expect(shown).not.toMatch(/ECONN/);
    expect(content).toContain('/host start host:host-c');
  }
  expect((await suggestions('host start', 'host'))[0]).toBe('host-c');
  expect((await suggestions('node logs', 'node')).slice(0, 2)).toEqual(['master-3', 'worker-3']);
  expect(
    (await lab.ask('/guest restart master-1').then((started) => lab.runIn(started).ends('refused'))).content,
  ).toContain('/host start host:host-c');

  expect((await lab.press(alert, 'Mute 1h', 'viewer')).content).toContain('needs the operator role');
  await lab.press(alert, 'Mute 1h', 'operator');
  await expect.poll(() => alert.content).toContain('operator has muted it');
  await lab.killBot();
  expect((await lab.press(alert, 'Power on host-c', 'viewer')).content).toContain('needs the operator role');
  await takeStep(alert, 'Power on host-c');
  for (const guest of ['master-3', 'worker-3'])
    expect(await lab.node(guest)).toMatchObject({ ready: true, bootId: lab.fleet.machine(guest).bootId });

  const recovery = await answerTo(alert);
  expect(recovery.content).toContain('🟢 host-c is back');
  expect(lab.alerts).toEqual([alert, recovery]);
  await expect.poll(() => labelsOf(alert)).toEqual([]);
});

test('an alert after a deliberate stop says who stopped the guest', async () => {
  const stop = await lab.start('/guest stop worker-2', 'operator');
  await stop.confirm({ user: 'operator' });
  await stop.ends('succeeded');
  const alert = await alertOn('worker-2 is stopped');
  expect(alert.content).toContain('operator stopped it');
  await takeStep(alert, 'Start worker-2');
  await answerTo(alert);
  expect(lab.notices.filter((text) => text.includes('worker-2'))).toHaveLength(2);
});

test('a cordon that is left, and a disk that fills, each have an alert', async () => {
  await lab.kubectl('cordon', 'worker-1');
  lab.fleet.machine('host-a').diskPercent = 93;
  const cordon = await alertOn('worker-1 is cordoned');
  await takeStep(cordon, 'Uncordon worker-1');
  expect((await lab.node('worker-1')).cordoned).toBe(false);
  const disk = await alertOn('The disk of host-a is filling up');
  expect(disk.content).toContain('93% used');
  lab.fleet.machine('host-a').diskPercent = 40;
  await Promise.all([cordon, disk].map(answerTo));
});

test('a run that is left paused has an alert, and a rolling reboot that is stopped offers only the rest', async () => {
  const run = await lab.start('/cluster reboot role:worker');
  await run.confirm();
  await run.saw('Cordoned worker-1');
  await lab.ask(`/runs pause ${run.id}`);
  const alert = await alertOn('waits for a person');
  expect(labelsOf(alert)[0]).toBe(`Resume ${run.id}`);
  await (await lab.start('/freeze repairs')).ends('succeeded');
  expect((await lab.ask('/status')).shown).toMatch(/Frozen by admin: repairs[\s\S]*: paused/);
  await (await lab.start('/unfreeze')).ends('succeeded');

  await lab.ask(`/runs stop ${run.id}`);
  const rest = lab.runIn(await lab.press(await run.ends('cancelled'), 'Reboot the rest'));
  const plan = await rest.prompt();
  expect(plan.content).toMatch(/worker-2[\s\S]*worker-3/);
  expect(plan.content).not.toContain('worker-1');
  await rest.press(plan, 'Cancel');
  await answerTo(alert);
});

test('heartbeats stop while Redis is frozen, and go on afterwards', async () => {
  const beatsIn = async (ms) => {
    const before = beats;
    await sleep(ms);
    return beats - before;
  };
  expect(await beatsIn(3000)).toBeGreaterThan(0);
  const redis = await lab.lab.bot.redisPid();
  process.kill(redis, 'SIGSTOP');
  await sleep(1000);
  const whileFrozen = await beatsIn(6000).finally(() => process.kill(redis, 'SIGCONT'));
  expect(whileFrozen).toBe(0);
  await expect.poll(() => beatsIn(1500)).toBeGreaterThan(0);
});
