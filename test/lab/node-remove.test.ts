import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PORTS } from '../../lab/site.ts';
import { useLab } from '../support/lab.ts';
import { callsOn, remove } from '../support/removal.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';
import { startApiWriter } from '../support/writer.ts';

const lab = useLab(k3s(server(1), metal('pi-1', 'server'), metal('pi-2', 'server'), worker(1)));

const members = async () => (await lab.members('master-1')).map(({ node }) => node).sort();

test('the etcd leader is removed while the API serves writes throughout', async () => {
  await lab.makeLeader('pi-2');
  const writer = startApiWriter(lab, 'master-1');
  const { run, typed, end } = await remove(lab, 'pi-2');

  expect((await writer.finish()).failed).toEqual([]);
  expect(typed.content).toMatch(/3 voters → 2[\s\S]*odd number/);
  expect(run.text).toMatch(
    /Moved etcd's leader[\s\S]*Stable for[\s\S]*Took a snapshot[\s\S]*Stopped the service[\s\S]*Removed the etcd member[\s\S]*Uninstalled/,
  );
  expect(end.content).toMatch(/uninstaller deleted[\s\S]*rest of its disks was not wiped/);
  expect(await members()).toEqual(['master-1', 'pi-1']);
  expect(await lab.names('nodes')).not.toContain('pi-2');
  expect(callsOn(lab, 'pi-2')).toEqual([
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
