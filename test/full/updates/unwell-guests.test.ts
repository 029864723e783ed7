import { expect, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import { useLab } from '../../support/lab.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(2), worker(3)));

test("a stopped guest is left out of an update, unless its host's reboot starts it", async () => {
  await lab.carryOut('/guest stop worker-2');
  expect((await lab.carryOut('/cluster update')).content).toContain('Left out:\n• worker-2 is stopped');

  await lab.flake.release('host-b', 'good', { kernel: '6.12.61' });
  const { content } = await lab.carryOut('/cluster update');
  expect(content).toContain('Rebooted host-b');
  expect(content).not.toContain('Left out');
  expect(await lab.node('worker-2')).toMatchObject({ ready: true });
});

test("an unwell guest that its host's switch doesn't cure stops the update", async () => {
  await lab.fleet.service('worker-2').stop();
  await until('worker-2 to be NotReady', async () => !(await lab.node('worker-2')).ready);
  await lab.flake.release('worker-2', 'broken');
  await lab.flake.release('worker-3', 'good');
  const before = lab.link('worker-3', 'booted');

  expect((await lab.carryOut('/cluster update', { state: 'failed' })).content).toContain(
    'host-b is switched, and not all that it restarted is well',
  );
  expect([lab.link('worker-3', 'booted'), await lab.node('worker-3')]).toMatchObject([
    before,
    { ready: true, cordoned: false },
  ]);
});
