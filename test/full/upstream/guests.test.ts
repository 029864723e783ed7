import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../../lab/bot.ts';
import { until } from '../../../lab/wait.ts';
import { runProgram } from '../../../src/common/program.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), { name: 'dns', role: 'none', host: 'host-a' }));
const host = () => lab.fleet.machine('host-a');
// The one worker's pods have nowhere to go.
const quickGates = (_, cluster) =>
  Object.assign(cluster, { drain: false, timeouts: { ...cluster.timeouts, boot: '2s', gate: '6s' } });

async function doctorOnNodes(adjust) {
  const argv = [process.execPath, SLIPWAY, 'doctor', '--json', '--config', lab.configWith(adjust)];
  const { stdout } = await runProgram(argv, { timeoutMs: 120_000 });
  return JSON.parse(stdout).checks.find(({ check }) => check === 'Nodes');
}

describe("a running machine whose Node can't be found", () => {
  const misnamed = (_, { guests }) => Object.assign(guests['worker-1'], { node: 'w1' });
  const noNode = (_, { guests }) => Object.assign(guests['worker-1'], { role: 'none' });

  test.each([
    ['another name', misnamed],
    ['no role', noNode],
  ])('is refused, and fails doctor, if its boot ID shows it to be a Node: %s', async (_, adjust) => {
    const { state, stderr } = await lab.terminal('/guest restart worker-1', { adjust });
    expect([state, lab.restartsOf('worker-1')]).toEqual(['refused', 0]);
    expect(stderr).toContain('node: worker-1 and role: agent');
    expect(await doctorOnNodes(adjust)).toMatchObject({
      state: 'failed',
      detail: expect.stringContaining('worker-1 is the Node worker-1'),
    });
  });

  test.each([
    ['another name', misnamed, '/host reboot host-a'],
    ['no role', noNode, '/guest stop worker-1'],
  ])("is a question if it can't be asked: %s", async (_, adjust, command) => {
    await lab.restartBot((config, cluster) => {
      adjust(config, cluster);
      // Nothing listens there.
      cluster.guests['worker-1'].port = 22023;
    });
    const { bootId } = lab.fleet.machine('worker-1');
    const run = await lab.start(command);
    await run.confirm({ typed: 'host-a' });
    const question = await run.prompt();
    expect(question.content).toContain('Take worker-1 down without a drain?');
    expect((await run.press(question, 'Go on without drain', { user: 'operator' })).content).toContain(
      'admin',
    );
    await run.press(question, 'Cancel');
    await run.ends('cancelled');
    expect(lab.fleet.machine('worker-1')).toMatchObject({ isOn: true, bootId });
  });

  test('goes down once an admin has said so, and a guest that is no Node asks nothing', async () => {
    const run = await lab.start('/guest restart worker-1');
    await run.confirm();
    const question = await run.prompt();
    expect(labelsOf(question)).toEqual(['Go on without drain', 'Cancel']);
    await lab.restartBot((config, cluster) => noNode(config, cluster));
    await run.press(question, 'Go on without drain');
    await run.ends('succeeded');
    expect(lab.restartsOf('worker-1')).toBe(1);
    await lab.restartBot(quickGates);
    expect((await lab.terminal('/guest restart dns')).state).toBe('succeeded');
  });
});

test('a failed gate quotes the error of this boot, without terminal codes', async () => {
  await lab.restartBot(quickGates);
  const log = (line) => host().log('microvm@worker-1', line);
  await lab.flake.release('worker-1', 'broken');
  const run = await lab.start('/deploy worker-1');
  const plan = await run.prompt();

  const [restarts, { bootId }] = [lab.restartsOf('worker-1'), lab.fleet.machine('worker-1')];
  log('sshd: error: an earlier boot said this');
  await run.confirm({ prompt: plan });
  await until('the restart', () => lab.restartsOf('worker-1') > restarts);
  await until('the boot', () => lab.fleet.machine('worker-1').bootId !== bootId);
  log(
    '\x1b[!p\x1b]104\x07\x1b[?7h\x1b[32766;32766H\x1b[6n[\x1b[0;1;31mFAILED\x1b[0m] Failed to start k3s.service.',
  );
  for (let n = 0; n < 20; n += 1) log(`[  OK  ] Reached target ${n}.`);
  const { content } = await run.ends('rolled-back');
  expect(content).toMatch(
    /overlayfs is not supported by this kernel"\n\[FAILED\] Failed to start k3s.service.\n```/,
  );
  expect(content).not.toMatch(/earlier boot|32766|\[!p/);
});

test('failed deploys take no GC root from a good runner', async () => {
  const first = lab.link('dns', 'booted');
  await lab.flake.release('dns', 'good');
  expect((await lab.terminal('/deploy dns')).state).toBe('succeeded');
  for (let n = 0; n < 4; n += 1) {
    await lab.flake.release('dns', 'crashing');
    expect((await lab.terminal('/deploy dns')).state).toBe('rolled-back');
  }
  const roots = readdirSync(join(host().paths.gcRoots, 'slipway/dns'));
  expect([roots.includes(basename(first)), roots.length]).toEqual([true, 3]);
});

test('a guest that is declared only inside its host is deployed with no attribute in the config', async () => {
  const file = join(lab.flake.dir, 'flake.nix');
  const text = readFileSync(file, 'utf8');
  writeFileSync(
    file,
    text.replace('nixosConfigurations = guests', 'nixosConfigurations = removeAttrs guests [ "dns" ]'),
  );
  await lab.flake.release('dns', 'good');
  await expect(lab.runnerOf('dns')).rejects.toThrow(/does not provide attribute/);
  const before = lab.link('dns', 'booted');
  expect(await lab.terminal('/deploy dns')).toMatchObject({ state: 'succeeded' });
  const booted = lab.link('dns', 'booted');
  expect([booted === before, existsSync(host().path('nix/store', basename(booted)))]).toEqual([false, true]);

  await lab.flake.release('dns', 'good', { host: undefined });
  expect((await lab.terminal('/deploy dns')).stderr).toContain('"host-a" does not declare dns');
});
