import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PORTS } from '../../lab/site.ts';
import { useLab } from '../support/lab.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';
import { startApiWriter } from '../support/writer.ts';

const lab = useLab(
  k3s(
    server(1),
    metal('pi-1', 'server'),
    metal('pi-2', 'server'),
    worker(1),
    worker(2),
    metal('pi-3', 'agent', { isNixos: true }),
    metal('pi-4', 'agent'),
  ),
);

const members = async () => (await lab.members('master-1')).map(({ node }) => node).sort();
const callsOn = (node) =>
  lab.fleet.machine(node).history.filter((line) => !/^(systemctl show|pgrep|ip -o)/.test(line));

async function remove(node, user = 'admin') {
  const run = await lab.start(`/node remove ${node}`, user);
  await run.confirm({ user });
  const typed = await run.confirm({ typed: node });
  return { run, typed, end: await run.ends('succeeded') };
}

test('the etcd leader is removed while the API serves writes throughout', async () => {
  await lab.makeLeader('pi-2');
  const writer = startApiWriter(lab, 'master-1');
  const { run, typed, end } = await remove('pi-2');

  expect((await writer.finish()).failed).toEqual([]);
  expect(typed.content).toMatch(/3 voters → 2[\s\S]*odd number/);
  expect(run.text).toMatch(
    /Moved etcd's leader[\s\S]*Stable for[\s\S]*Took a snapshot[\s\S]*Stopped the service[\s\S]*Removed the etcd member[\s\S]*Uninstalled/,
  );
  expect(end.content).toContain('disks were not wiped');
  expect(await members()).toEqual(['master-1', 'pi-1']);
  expect(await lab.names('nodes')).not.toContain('pi-2');
  expect(callsOn('pi-2')).toEqual([
    'systemctl disable k3s.service',
    'systemctl stop k3s.service',
    'ip link delete cilium_host',
    'ip link delete cilium_net',
    'ip link delete cilium_vxlan',
    'uninstall',
  ]);
  expect(lab.notices).toEqual([]);
});

test('from two voters, the member goes first, through a survivor if the kubeconfig points at the node', async () => {
  const kubeconfig = `${lab.dir}/points-at-pi-1`;
  writeFileSync(
    kubeconfig,
    readFileSync(lab.lab.pki.botKubeconfig, 'utf8').replace(
      /https:.*/,
      `https://${lab.fleet.machine('pi-1').address}:${PORTS.api}`,
    ),
  );
  await lab.makeLeader('pi-1');
  const { state, stderr } = await lab.terminal('/node remove pi-1', {
    adjust: (_, cluster) => Object.assign(cluster, { kubeconfig }),
  });

  expect(state, stderr).toBe('succeeded');
  expect(stderr).toContain('This run goes through master-1. Point the kubeconfig at another server');
  expect(stderr).toMatch(/Removed the etcd member[\s\S]*Stopped the service/);
  expect(await members()).toEqual(['master-1']);
  expect(await lab.member('master-1').etcdctl('put', 'still', 'writable')).toContain('OK');
  expect(await lab.names('nodes')).not.toContain('pi-1');
});

test('the last server is refused', async () => {
  expect((await (await lab.start('/node remove master-1')).ends('refused')).content).toContain(
    'the last server',
  );
});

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
  expect(callsOn('pi-4')).toEqual([]);
});

test('NixOS has no uninstaller: its service is stopped, and the flake must change', async () => {
  const { end } = await remove('pi-3');
  expect(end.content).toContain('services.k3s.enable to false');
  expect(callsOn('pi-3')).toEqual(['systemctl stop k3s.service']);
  expect(await lab.names('nodes')).not.toContain('pi-3');
});

test('a dead node is removed with no SSH and no wait, once its kubelet is seen to be silent', async () => {
  await lab.fleet.powerOff('pi-4');
  expect(await lab.terminal('/node remove pi-4')).toMatchObject({
    state: 'refused',
    stderr: expect.stringContaining('wait a minute'),
  });
  await expect.poll(() => lab.notices).toContainEqual('🔴 The Node pi-4 is not Ready.');

  const { run, typed } = await remove('pi-4');
  expect(typed.content).toContain('you state that pi-4 is powered off');
  expect(run.text).not.toMatch(/Drained|Stable/);
  expect(callsOn('pi-4')).toEqual([]);
  expect(existsSync(lab.fleet.installation('pi-4').uninstaller)).toBe(true);
  expect(await lab.names('nodes')).toEqual(['master-1', 'worker-1', 'worker-2']);
});
