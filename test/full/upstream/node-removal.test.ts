import { existsSync, readFileSync, symlinkSync } from 'node:fs';
import { expect, test } from 'vitest';
import { putFiles } from '../../support/files.ts';
import { useLab } from '../../support/lab.ts';
import { pinnedTo, workload } from '../../support/manifests.ts';
import { remove } from '../../support/removal.ts';
import { k3s, metal, server } from '../../support/topologies.ts';

// master-1 founded the cluster.
const lab = useLab(
  k3s(
    server(1),
    metal('pi-1', 'server'),
    metal('nix-1', 'server', { isNixos: true }),
    metal('pi-2', 'agent'),
    metal('pi-3', 'agent'),
  ),
);

const DATA = 'var/lib/rancher/k3s';

function volume(name, source, nodes) {
  const onNodes = { key: 'kubernetes.io/hostname', operator: 'In', values: nodes };
  const size = { storage: '1Gi' };
  const common = { accessModes: ['ReadWriteOnce'], storageClassName: 'local-path' };
  return [
    {
      apiVersion: 'v1',
      kind: 'PersistentVolume',
      metadata: { name: `pv-${name}` },
      spec: {
        ...common,
        ...source,
        capacity: size,
        claimRef: { namespace: 'default', name },
        ...(nodes && {
          nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onNodes] }] } },
        }),
      },
    },
    {
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: { name, namespace: 'default' },
      spec: { ...common, resources: { requests: size }, volumeName: `pv-${name}` },
    },
  ];
}

/** The bullets under the line that matches. */
const listUnder = (text, title) =>
  new RegExp(`${title}.*\\n((?:• .*\\n?)+)`).exec(text.replaceAll('\\', ''))?.[1] ?? '';

test('the data that an uninstall deletes, and the data that it strands, is named before and after', async () => {
  const machine = lab.fleet.machine('pi-2');
  const at = (path) => ({ path: machine.path(path) });
  putFiles(machine, {
    [`${DATA}/storage/db/rows`]: 'rows',
    [`${DATA}/storage/old claim/rows`]: 'rows',
    'mnt/ssd/photos/cat.jpg': 'cat',
    'srv/wiki/page': 'page',
  });
  symlinkSync(machine.path('mnt/ssd/photos'), machine.path(DATA, 'storage/photos'));
  await lab.apply(
    ...volume('db', { local: at(`${DATA}/storage/db`) }, ['pi-2']),
    ...volume('photos', { hostPath: at(`${DATA}/storage/photos`) }, ['pi-2']),
    ...volume('wiki', { hostPath: at('srv/wiki') }),
    ...volume('never-here', { hostPath: at('srv/none') }),
    ...volume('shared', { csi: { driver: 'san.example', volumeHandle: '1' } }, ['pi-2', 'pi-3']),
    workload('Deployment', 'db', {
      spec: { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'db' } }] },
    }),
  );
  await lab.kubectl('wait', 'deployment/db', '--for=condition=Available', '--timeout=60s');

  const run = await lab.start('/node remove pi-2');
  const plan = (await run.confirm()).content;
  expect(listUnder(plan, 'deleted with k3s')).toMatch(/default\/db[\s\S]*storage\/old claim/);
  expect(listUnder(plan, 'stays on pi-2')).toMatch(/default\/photos[\s\S]*default\/wiki/);
  expect(plan).not.toMatch(/never-here|shared|until it is back|second cluster/);

  // Data that appears while the question is open was not consented to.
  const first = await run.prompt();
  expect(listUnder(first.content, 'deleted with k3s')).toContain('default/db');
  putFiles(machine, { [`${DATA}/storage/late/rows`]: 'rows' });
  await run.confirm({ prompt: first, typed: 'pi-2' });
  const second = await run.prompt();
  expect(listUnder(second.content, 'deleted with k3s')).toContain('storage/late');
  expect(second.content).toContain('delete the Node pi-2');
  expect(existsSync(machine.path(DATA, 'storage/db/rows'))).toBe(true);
  await run.confirm({ prompt: second, typed: 'pi-2' });

  const end = (await run.ends('succeeded')).content;
  expect(existsSync(machine.path(DATA))).toBe(false);
  expect(readFileSync(machine.path('mnt/ssd/photos/cat.jpg'), 'utf8')).toBe('cat');
  expect(end).not.toContain('disks were not wiped');
  expect(listUnder(end, 'uninstaller deleted')).toMatch(/default\/db[\s\S]*storage\/late/);
  expect(listUnder(end, 'Still on pi-2')).toMatch(/default\/photos[\s\S]*default\/wiki/);
  expect(listUnder(end, 'claims')).toMatch(/default\/db[\s\S]*default\/photos/);
});

test("a server's snapshots and manifests are named too, and a pod's own hostPath", async () => {
  const machine = lab.fleet.machine('pi-1');
  putFiles(machine, {
    [`${DATA}/server/db/snapshots/before-upgrade`]: 'db',
    [`${DATA}/server/manifests/kube-vip.yaml`]: '',
    [`${DATA}/server/manifests/coredns.yaml`]: '',
  });
  const spec = {
    ...pinnedTo('pi-1'),
    tolerations: [{ operator: 'Exists' }],
    volumes: [{ name: 'home', hostPath: { path: machine.path('srv/home-assistant') } }],
    containers: [{ name: 'app', image: 'lab/app', volumeMounts: [{ name: 'home', mountPath: '/config' }] }],
  };
  await lab.apply(workload('Deployment', 'home', { spec }));
  await lab.kubectl('wait', 'deployment/home', '--for=condition=Available', '--timeout=60s');

  const run = await lab.start('/node remove pi-1');
  const plan = await run.prompt();
  await run.press(plan, 'Cancel');
  await run.ends('cancelled');
  expect(listUnder(plan.content, 'deleted with k3s')).toMatch(
    /etcd snapshot before-upgrade[\s\S]*kube-vip.yaml/,
  );
  expect(listUnder(plan.content, 'stays on pi-1')).toContain('/srv/home-assistant');
  expect(plan.content).not.toMatch(/coredns.yaml|second cluster/);
});

test('the founding server could found a second cluster, and cannot rejoin over its old data', async () => {
  const run = await lab.start('/node remove master-1');
  const texts = [await run.confirm(), await run.confirm({ typed: 'master-1' }), await run.ends('succeeded')];
  for (const { content } of texts) expect(content).toMatch(/second cluster[\s\S]*can't rejoin over its old/);
  expect(texts[2].content).toContain('disks were not wiped');
  expect(existsSync(lab.member('master-1').dataDir)).toBe(true);
});

test('no container outlives the removal of a NixOS node, which is kept from restarting meanwhile', async () => {
  const [machine, installation] = [lab.fleet.machine('nix-1'), lab.fleet.installation('nix-1')];
  const dropIn = machine.path('run/systemd/system/k3s.service.d/slipway-no-restart.conf');
  expect(installation.containers).toBeDefined();
  await lab.makeLeader('pi-1');
  // Of two voters it is removed while it runs, and then exits.
  const atExit = lab
    .member('nix-1')
    .process.exited.then(() => existsSync(dropIn) && readFileSync(dropIn, 'utf8'));
  const { end } = await remove(lab, 'nix-1');

  expect(installation.containers).toBeUndefined();
  expect(machine.isUnreachable).toBe(false);
  expect(await atExit).toContain('Restart=no');
  expect(existsSync(dropIn)).toBe(false);
  expect(end.content).toContain("can't rejoin over its old");
  expect(end.content).not.toContain('second cluster');
});
