import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { namespace, workload } from '../support/manifests.ts';
import { k3s, metal } from '../support/topologies.ts';

// The worked example of docs/migration.md. Two Nodes are VMs on a Harvester, which becomes a host of microVMs.
const topology = {
  ...k3s(
    metal('vm-master', 'server'),
    metal('vm-worker', 'agent'),
    metal('pi-1', 'agent', { isNixos: true, wasServer: true }),
    { name: 'worker-3', role: 'agent', host: 'tower', isAbsent: true },
    { name: 'worker-4', role: 'agent', host: 'tower', isAbsent: true },
  ),
  toInstall: ['tower'],
};

const lab = useLab(topology);

async function play(command, ...typed) {
  const run = await lab.start(command);
  const prompts = [];
  for (const text of typed) prompts.push((await run.confirm({ typed: text })).content);
  return { prompts, end: (await run.ends('succeeded')).content, run };
}

const TAP = undefined;
const replicasOf = async (kind, name) => (await lab.get(kind, name, `--namespace=${name}`)).spec.replicas;

test('the move from Harvester to microVMs takes only commands and buttons, and loses no data', {
  timeout: 480_000,
}, async () => {
  const tower = lab.fleet.machine('tower');
  const harvester = lab.fileWith({
    'current-context': 'harvester',
    clusters: [{ name: 'harvester', cluster: { server: `https://${tower.address}:26443` } }],
    users: [{ name: 'harvester', user: { token: 'never-used' } }],
    contexts: [{ name: 'harvester', context: { cluster: 'harvester', user: 'harvester' } }],
  });
  await lab.restartBot((config) => {
    const nodes = { tower: { role: 'server', etcdAddress: `${tower.address}:22379` } };
    config.clusters.harvester = {
      distribution: 'harvester',
      allowChanges: true,
      kubeconfig: harvester,
      nodes,
    };
  });
  await lab.member('vm-master').etcdctl('put', 'written', 'at the start');
  await lab.apply(
    ...['argocd', 'authentik'].map(namespace),
    workload('StatefulSet', 'argocd', { namespace: 'argocd', replicas: 2 }),
    workload('Deployment', 'authentik', { namespace: 'authentik', replicas: 3 }),
  );

  await lab.flake.release('pi-1', 'good', { role: 'server' });
  const promotion = await play('/node promote pi-1 cluster:lab', TAP, 'pi-1');
  expect(promotion.prompts[1]).toMatch(/agent aside[\s\S]*server\/db aside[\s\S]*server\/tls aside/);
  const aside = `${lab.fleet.machine('pi-1').paths.rancher}/k3s/slipway-aside-${promotion.run.id}`;
  expect(readdirSync(`${aside}/server/db/etcd/member`)).toContain('wal');
  expect(await lab.members('pi-1')).toHaveLength(2);
  expect(await lab.member('pi-1').etcdctl('get', 'life')).toBe('');

  const status = (await lab.ask('/etcd status cluster:lab')).content;
  expect(status).toMatch(/2 of 2 voters healthy[\s\S]*🟢 pi-1 · follower/);

  await play('/node remove vm-master cluster:lab', TAP, 'vm-master');
  expect(await lab.members('pi-1')).toMatchObject([{ node: 'pi-1', learner: false }]);

  await play('/workload pause argocd cluster:lab', TAP);
  await play('/workload pause authentik authentik cluster:lab', TAP);
  for (const name of ['argocd', 'authentik'])
    expect(await lab.names('pods', `--namespace=${name}`)).toEqual([]);

  await play('/node remove vm-worker cluster:lab', TAP, 'vm-worker');
  expect(await lab.names('nodes')).toEqual(['pi-1']);

  const hardware = lab.fleet.hardware('tower');
  hardware.hasStickIn = true;
  await hardware.reboot();
  const install = await lab.start('/host install tower phases:disko,install retire:harvester');
  const fingerprint = (
    await lab.lab.site.run([lab.lab.site.tool('ssh-keygen'), '-lf', tower.path('etc/host_key')])
  ).split(' ')[1];
  expect((await install.confirm()).content).toContain(fingerprint);
  await install.confirm();
  expect((await install.confirm({ typed: 'tower' })).content).toMatch(
    /nvme0n1[\s\S]*harvester ends[\s\S]*"nixos"/,
  );
  const reboot = await install.prompt();
  hardware.hasStickIn = false;
  await install.confirm({ prompt: reboot });
  expect((await install.ends('succeeded')).content).toMatch(
    /worker-3: not installed\n.*worker-4: not installed/,
  );
  expect(lab.systemOf('tower').running).toBe(await lab.flake.buildSystem('tower'));
  expect(hardware.erasures).toBe(1);
  expect(readFileSync(lab.lab.ssh.knownHosts, 'utf8')).not.toContain(
    readFileSync(tower.path('etc/host_key.pub'), 'utf8').trim(),
  );

  for (const guest of ['worker-3', 'worker-4']) {
    await play(`/deploy ${guest} tower`, TAP);
    expect(await lab.node(guest)).toMatchObject({ ready: true, cordoned: false });
  }

  for (const name of ['argocd', 'authentik']) await play(`/workload resume ${name} cluster:lab`, TAP);
  expect([await replicasOf('statefulset', 'argocd'), await replicasOf('deployment', 'authentik')]).toEqual([
    2, 3,
  ]);
  expect(existsSync(`${lab.dir}/state/paused/lab/argocd.json`)).toBe(false);
  expect(await lab.member('pi-1').etcdctl('get', 'written', '--print-value-only')).toBe('at the start\n');
});
