import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, onTestFinished, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import {
  aWhile,
  cancelLeftovers,
  confirmLabel,
  expectRefused,
  freeze,
  hasStopped,
  plainGuest,
  showsPaused,
  stopOf,
  useGate,
  within,
} from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { etcdOnly, server } from '../../support/topologies.ts';

const REBOOT_SECONDS = 6;
const gate = await useGate();
const lab = useLab(
  etcdOnly(server(1), plainGuest('dns', 'host-b'), plainGuest('ntp', 'host-b')),
  ({ clusters }) => {
    clusters.lab.gates = [gate.config];
    Object.assign(clusters.lab.timeouts, { boot: '6s', gate: '60s', revert: '5m' });
    clusters.lab.timeouts.reboot = `${REBOOT_SECONDS}s`;
  },
);
cancelLeftovers(lab);
afterEach(gate.open);

const host = () => lab.fleet.machine('host-b');

test('with the API down, a shutdown still refuses to stop the guest that Slipway runs on', () =>
  lab.pretendToRunOn('master-1', async () =>
    expectRefused(await lab.start('/cluster shutdown'), 'Slipway itself'),
  ));

describe('a switch', () => {
  test("runs none of the new system's code on a frozen cluster, even as a dry run", async () => {
    await lab.flake.release('host-b', 'good');
    await freeze(lab);
    const before = host().history.length;
    await stopOf(await lab.start('/host switch host-b ref:main dry-run:true'));
    const calls = host().history.slice(before);
    expect(calls.filter((line) => line.includes('switch-to-configuration'))).toEqual([]);
  });

  test('that is frozen during its gates still disarms the revert', async () => {
    await lab.flake.release('dns', 'good');
    const system = await lab.flake.buildSystem('host-b');
    gate.closeAfterBootOf(lab.fleet.microvm('dns'));
    const run = await lab.start('/host switch host-b ref:main');
    await run.confirm();
    await gate.reached();
    await freeze(lab);
    gate.open();

    await until('the end of the run', () => hasStopped(run) || showsPaused(run));
    const timers = [...host().systemd.units].filter(([name]) => name.endsWith('.timer'));
    expect(
      timers.map(([, timer]) => timer.properties().ActiveState),
      run.cards[0].content,
    ).toEqual(['inactive']);
    await run.ends('succeeded');
    expect(lab.systemOf('host-b')).toEqual({ running: system, boots: system });
  });
});

describe('a rollout', () => {
  async function waitingAtFirstGate(kind) {
    await lab.flake.release('dns', kind);
    await lab.flake.release('ntp', 'good');
    gate.closeAfterBootOf(lab.fleet.microvm('dns'));
    const run = await lab.start('/rollout guests:dns,ntp');
    await run.confirm();
    await gate.reached();
    return run;
  }

  test('that is stopped while a freeze holds it leaves the next guest untouched', async () => {
    const { boots } = lab.fleet.microvm('ntp');
    const run = await waitingAtFirstGate('good');
    const [card] = run.cards;
    await until('the buttons', () => labelsOf(card).includes('Pause'));
    await run.press(card, 'Pause');
    gate.open();
    await until('the pause', () => card.content.includes('Paused by'));
    const { unfreeze } = await freeze(lab);
    await run.press(card, 'Resume');
    await until('the freeze to hold it', () => card.content.includes('frozen'));
    await run.press(card, 'Stop');
    await unfreeze();

    const { state } = await stopOf(run);
    expect([state, lab.fleet.microvm('ntp').boots], run.text).toEqual(['cancelled', boots]);
  });

  test("that is rolling back says that it can't pause", async () => {
    // A guest that crashes gets as far as this gate only on its old runner.
    const run = await waitingAtFirstGate('crashing');
    expect((await lab.ask(`/runs pause ${run.id}`)).content).toMatch(/rolling back/i);
    gate.open();
    await run.ends('rolled-back');
  });
});

test('a reboot that gave up behind a hung change does not fire when the lock frees', async () => {
  mkdirSync(host().paths.slipway, { recursive: true });
  const hung = spawn('flock', [`${host().paths.slipway}/lock`, 'sh', '-c', 'echo held; cat']);
  onTestFinished(() => void hung.stdin.end());
  await once(hung.stdout, 'data');
  const { bootId } = host();
  const run = await lab.start('/host reboot host-b');
  await run.confirm();

  // A command that waits for the lock would outlast the step's time-out, and its connection too.
  if (!(await within(3 * REBOOT_SECONDS * 1000, () => hasStopped(run)))) host().cutConnections();
  const { state } = await stopOf(run);
  expect(['failed', 'rolled-back', 'needs-attention']).toContain(state);
  if (state === 'needs-attention') {
    await run.ends(state);
    await lab.ask(`/runs cancel ${run.id}`);
    await run.ends('cancelled');
  }

  hung.stdin.end();
  await aWhile();
  expect(host().history.filter((line) => line === 'systemctl reboot')).toEqual([]);
  expect(host().bootId).toBe(bootId);
});

test('a shutdown that was queued for longer than a confirmation lasts asks again', async () => {
  await lab.restartBot(({ runs }) => Object.assign(runs, { confirmWithin: '6s' }));
  gate.closeAfterBootOf(lab.fleet.microvm('ntp'));
  const stuck = await lab.start('/guest restart ntp');
  await stuck.confirm();
  await gate.reached();
  const run = await lab.start('/cluster shutdown');
  await run.confirm({ typed: 'lab' });
  await run.saw('Queued');
  await sleep(7000);
  gate.open();

  const prompt = await run.prompt();
  expect((await run.press(prompt, confirmLabel(prompt), { typed: 'yes' })).content).toContain(
    'Nothing was confirmed',
  );
  expect(lab.fleet.machine('master-1').isOn).toBe(true);
  await run.confirm({ prompt, typed: 'lab' });
  await run.ends('succeeded');
  expect(lab.fleet.machine('master-1').isOn).toBe(false);
});
