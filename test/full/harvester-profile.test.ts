import { expect, test } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { useLab } from '../support/lab.ts';

const lab = useLab(profileNamed('harvester'), (config) => {
  config.runs.retryFor = '10s';
});

const members = async () => (await lab.members('harv-2')).map(({ node }) => node).sort();

test('the witness leads only if no other voter can', async () => {
  await lab.makeLeader('harv-1');
  // A move is refused outright until the bot has seen every member agree.
  await expect
    .poll(async () => (await lab.ask('/etcd status')).content)
    .toMatch(/3 of 3 voters healthy[\s\S]*🟢 harv-1 · leader/);
  expect((await lab.terminal('/etcd move-leader harv-3')).stderr).toContain('harv-3 is a witness');
  expect((await lab.terminal('/etcd move-leader')).state).toBe('succeeded');
  expect(await lab.leader('harv-2')).toBe('harv-2');
});

test('an uninstall that leaves CNI interfaces behind needs attention, and is not run again on resume', async () => {
  const install = lab.fleet.installation('harv-4');
  install.uninstallFault = 'gives-up';
  const { id, state, stderr } = await lab.terminal('/node remove harv-4');
  expect(state, stderr).toBe('needs-attention');
  expect(stderr).toContain('still has flannel.1, cali05b22ce82b3');
  expect(await lab.names('nodes')).toContain('harv-4');

  await lab.fleet.powerOff('harv-4');
  await lab.fleet.powerOn('harv-4');
  expect(await lab.terminal(`/runs resume ${id}`)).toMatchObject({ id, state: 'succeeded' });
  expect(lab.fleet.machine('harv-4').history.filter((line) => line === 'uninstall')).toHaveLength(1);
  expect(await lab.names('nodes')).toEqual(['harv-1', 'harv-2', 'harv-3']);
});

test('a dead server takes its member, Machine and Longhorn node with it, and stale Machines can be left', async () => {
  const stale = await lab.fleet.harvester.machines.addMachine('harv-9');
  await lab.fleet.powerOff('harv-1');
  await expect.poll(async () => (await lab.node('harv-1')).ready).toBe(false);
  expect((await lab.terminal('/node remove harv-3')).stderr).toContain('majority-must-remain');

  const run = await lab.start('/node remove harv-1');
  await run.confirm();
  await run.press(await run.prompt(), 'Leave them');
  expect((await run.confirm({ typed: 'harv-1' })).content).toContain('powered off');
  await run.ends('succeeded');
  expect([await members(), await lab.names('nodes')]).toEqual([
    ['harv-2', 'harv-3'],
    ['harv-2', 'harv-3'],
  ]);
  expect(await lab.names('nodes.longhorn.io', '--namespace=longhorn-system')).toEqual(['harv-2']);
  expect(await lab.names('machines', '--namespace=fleet-local')).toContain(stale);
});

test('the last server with an API is refused, although the witness would remain', async () => {
  expect((await lab.terminal('/node remove harv-2')).stderr).toContain('the last server');
});
