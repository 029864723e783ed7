import { existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { callsOn, remove } from '../support/removal.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';

const lab = useLab(
  k3s(server(1), worker(1), worker(2), metal('pi-3', 'agent', { isNixos: true }), metal('pi-4', 'agent')),
);

test('a microVM worker is stopped on its host, and no deploy brings it back unasked', async () => {
  const images = lab.images('worker-2');
  const run = await lab.start('/node remove worker-2', 'operator');
  await run.confirm({ user: 'operator' });
  const typed = await run.prompt();
  expect(
    (await run.press(typed, 'Confirm removal', { user: 'operator', typed: 'worker-2' })).content,
  ).toContain('needs the admin role');
  await run.confirm({ prompt: typed, typed: 'worker-2' });
  expect((await run.ends('succeeded')).content).toContain('remove microvm.vms.worker-2');
  expect(lab.fleet.microvm('worker-2').properties().ActiveState).toBe('inactive');
  expect(lab.images('worker-2')).toEqual(images);
  expect(await lab.names('nodes')).not.toContain('worker-2');

  expect(await lab.terminal('/deploy worker-2')).toMatchObject({
    state: 'refused',
    stderr: expect.stringContaining('rejoin:true'),
  });
  expect(await lab.names('nodes')).not.toContain('worker-2');
  const { state, stderr } = await lab.terminal('/deploy worker-2 rejoin:true');
  expect(state, stderr).toBe('succeeded');
  expect((await lab.node('worker-2')).ready).toBe(true);
});

test('nothing is run on a machine that is not the Node', async () => {
  const adjust = (_, cluster) => Object.assign(cluster.nodes, { 'pi-3': cluster.nodes['pi-4'] });
  expect(await lab.terminal('/node remove pi-3', { adjust })).toMatchObject({
    state: 'refused',
    stderr: expect.stringContaining('machine ID differs'),
  });
  expect(callsOn(lab, 'pi-4')).toEqual([]);
});

test('NixOS has no uninstaller: its service is stopped, and the flake must change', async () => {
  const { end } = await remove(lab, 'pi-3');
  expect(end.content).toContain('services.k3s.enable to false');
  expect(callsOn(lab, 'pi-3')).toEqual([
    'systemctl stop k3s.service',
    ...['host', 'net', 'vxlan'].map((link) => `ip link delete cilium_${link}`),
    'killall',
  ]);
  expect(await lab.names('nodes')).not.toContain('pi-3');
});

test('a dead node is removed with no SSH and no wait, once its kubelet is seen to be silent', async () => {
  await lab.fleet.powerOff('pi-4');
  expect(await lab.terminal('/node remove pi-4')).toMatchObject({
    state: 'refused',
    stderr: expect.stringContaining('wait a minute'),
  });
  await expect.poll(() => lab.notices).toContainEqual(expect.stringContaining('🔴 pi-4 is down'));

  const { run, typed } = await remove(lab, 'pi-4');
  expect(typed.content).toContain('you state that pi-4 is powered off');
  expect(run.text).not.toMatch(/Drained|Stable/);
  expect(callsOn(lab, 'pi-4')).toEqual([]);
  expect(existsSync(lab.fleet.installation('pi-4').uninstaller)).toBe(true);
  expect(await lab.names('nodes')).toEqual(['master-1', 'worker-1', 'worker-2']);
});
