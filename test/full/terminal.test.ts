import { afterEach, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { pause } from '../../src/common/time.ts';
import { useLab } from '../support/lab.ts';
import { blockDrainOf } from '../support/manifests.ts';
import { CTRL_C, CTRL_D, Pty } from '../support/pty.ts';
import { k3s, metal, server } from '../support/topologies.ts';

const lab = useLab(
  k3s(server(1), metal('pi-1', 'agent'), metal('pi-2', 'agent'), {
    name: 'dns',
    role: 'none',
    host: 'host-a',
  }),
  (config) => Object.assign(config.clusters.lab.timeouts, { drain: '4s' }),
);
const CHOOSE = 'Choose a number: ';

let terminal;
function run(text) {
  terminal = new Pty([process.execPath, SLIPWAY, 'run', '--config', lab.lab.bot.configFile, text]);
  return terminal;
}
afterEach(() => terminal.hangUp());

const isCordoned = async (node) => (await lab.node(node)).cordoned;
const latestState = async () => (await lab.terminal('/runs list')).result.runs[0].state;

test('a key pressed before the plan shows confirms nothing, and neither does a slip', async () => {
  run('/node cordon pi-1').type('1\r');
  await terminal.sees('[2] Cancel');
  await terminal.answer(CHOOSE, '7');
  await terminal.sees('Type a number from 1 to 2.');
  await terminal.answer(CHOOSE, '2');
  expect(await terminal.exitCode).toBe(1);
  expect(terminal.text).toMatch(/Run \w+: cancelled/);
  expect(await isCordoned('pi-1')).toBe(false);
});

test.each([
  ['Ctrl-C', CTRL_C],
  ['Ctrl-D', CTRL_D],
])('%s at the plan cancels', async (_, key) => {
  await run('/node cordon pi-1').sees(CHOOSE);
  terminal.type(key);
  expect(await terminal.exitCode).toBe(1);
  expect(terminal.text).toMatch(/Run \w+: cancelled/);
  expect(await isCordoned('pi-1')).toBe(false);
});

test('a confirmed plan is carried out', async () => {
  await run('/node cordon pi-1').answer(CHOOSE, ' 1 ');
  expect(await terminal.exitCode).toBe(0);
  expect(await isCordoned('pi-1')).toBe(true);
});

test('an answer in Discord takes the question away', async () => {
  await run('/node uncordon pi-1').sees(CHOOSE);
  await (await lab.latestRun()).confirm({ user: 'admin2' });
  expect(await terminal.exitCode).toBe(0);
  expect(terminal.text).toContain('admin2 chose "Confirm');
  expect(await isCordoned('pi-1')).toBe(false);
});

test('a stuck drain offers its choices, shows what it waits for, and Ctrl-C puts the node back', async () => {
  await blockDrainOf(lab, 'pi-2');
  await run('/node drain pi-2').answer(CHOOSE, '1');
  await terminal.sees('The drain of pi-2 is stuck');
  await terminal.sees('[1] Keep waiting');
  await terminal.sees('[2] Cancel and uncordon');
  await terminal.answer(CHOOSE, '1');
  await terminal.sees('▰');
  expect(await isCordoned('pi-2')).toBe(true);
  terminal.type(CTRL_C);
  expect(await terminal.exitCode).toBe(1);
  expect(terminal.text).toMatch(/[▰▱]{10} \d+\/\d+ · \d+s · \S/);
  expect(terminal.lines.filter((line) => /[▰▱]/.test(line))).toEqual([]);
  expect(await isCordoned('pi-2')).toBe(false);
  if (process.env.SHOW_TERMINAL) console.log(terminal.lines.join('\n'));
});

test('closing the terminal cancels the run and puts the node back', async () => {
  await run('/node drain pi-2').answer(CHOOSE, '1');
  await terminal.sees('The drain of pi-2 is stuck');
  await terminal.sees(CHOOSE);
  terminal.hangUp();
  await expect.poll(() => isCordoned('pi-2')).toBe(false);
  await expect.poll(latestState).toBe('cancelled');
});

test('a second Ctrl-C stops the waiting, and the bot still finishes the rollback', async () => {
  const old = lab.link('dns', 'booted');
  await lab.flake.release('dns', 'crashing');
  lab.fleet.microvm('dns').shutdownMs = 5000;
  await run('/deploy dns').answer(CHOOSE, '1');
  await terminal.sees('Putting things back');
  terminal.type(CTRL_C);
  await terminal.sees('is rolling back, and that always finishes. Ctrl-C again');
  await pause(1100);
  terminal.type(CTRL_C);
  expect(await terminal.exitCode).toBe(1);
  expect(terminal.text).toContain('has not ended. The bot carries on with it');
  await (await lab.latestRun()).ends('rolled-back');
  expect(lab.link('dns', 'booted')).toBe(old);
  if (process.env.SHOW_TERMINAL) console.log(terminal.lines.join('\n'));
});

test('downtime takes the typed name, and a wrong one is asked for again', async () => {
  await run('/guest restart master-1').answer(CHOOSE, '1');
  await terminal.answer('Type master-1 to confirm: ', 'master-2');
  await terminal.sees('Nothing was confirmed.');
  await terminal.answer(CHOOSE, '1');
  expect(lab.restartsOf('master-1')).toBe(0);
  await terminal.answer('Type master-1 to confirm: ', 'master-1');
  expect(await terminal.exitCode, terminal.lines.join('\n')).toBe(0);
  expect(lab.restartsOf('master-1')).toBe(1);
  if (process.env.SHOW_TERMINAL) console.log(terminal.lines.join('\n'));
});
