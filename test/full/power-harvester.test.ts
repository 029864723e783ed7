import { existsSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { until } from '../../lab/wait.ts';
import { useLab } from '../support/lab.ts';
import { namespace, workload } from '../support/manifests.ts';
import { commandsOf } from '../support/messages.ts';

// As after a promotion by Harvester, the config still calls one server an agent.
const lab = useLab(profileNamed('harvester'), ({ clusters }) => {
  clusters.lab.nodes['harv-2'].role = 'agent';
});
const NODES = ['harv-1', 'harv-2', 'harv-3', 'harv-4'];
const MONITORING = 'cattle-monitoring-system';

const attached = async () =>
  (await lab.get('volumes.longhorn.io', '--namespace=longhorn-system')).items
    .filter(({ status }) => status.state === 'attached')
    .map(({ metadata }) => metadata.name);

async function tenants() {
  const all = async (kind, describe) =>
    Object.fromEntries(
      (await lab.get(kind, '--all-namespaces')).items.map((item) => [item.metadata.name, describe(item)]),
    );
  return {
    vms: await all('virtualmachines', ({ spec }) => spec.runStrategy),
    addons: await all('addons', ({ spec }) => spec.enabled),
    deployments: await all('deployments', ({ spec, metadata }) => [
      spec.replicas,
      metadata.annotations['management.cattle.io/scale-available'],
    ]),
  };
}

const poweredBy = async (run, pattern) => [
  ...new Set(
    (await lab.audit(`--run=${run.id}`)).flatMap(({ type, text, details }) =>
      type === 'remote' && pattern.test(text) ? details.target : [],
    ),
  ),
];

let before;

beforeAll(async () => {
  const { addons, rancher, longhorn } = lab.fleet.harvester;
  await rancher.importCluster();
  await lab.addVm({ name: 'downstream', on: 'harv-1' });
  rancher.machines.add('downstream');
  await lab.addVm({ name: 'retired', on: 'harv-1' });
  await lab.addVm({ name: 'by-hand', on: 'harv-2' });
  for (const [vm, runStrategy] of Object.entries({ retired: 'Halted', wiki: 'Always', 'by-hand': 'Manual' }))
    await lab.kubectl(
      'patch',
      'virtualmachine',
      vm,
      '--type=merge',
      `--patch=${JSON.stringify({ spec: { runStrategy } })}`,
    );
  await addons.add(MONITORING, 'rancher-monitoring');
  await addons.add('harvester-system', 'pcidevices-controller');
  await addons.add('cattle-logging-system', 'rancher-logging', false);
  await longhorn.addVolume({
    name: 'prometheus',
    on: ['harv-1'],
    statefulSet: `${MONITORING}/rancher-monitoring`,
  });
  // Known to hold a volume only by that volume.
  await addons.add('harvester-system', 'vm-import-controller');
  await longhorn.addVolume({
    name: 'imports',
    on: ['harv-1'],
    statefulSet: 'harvester-system/vm-import-controller',
  });
  await lab.apply(namespace('notes'), workload('StatefulSet', 'db', { namespace: 'notes' }));
  await longhorn.addVolume({ name: 'notes-data', on: ['harv-1'], statefulSet: 'notes/db' });
  await until('the volumes', async () => (await attached()).length === 4);
  before = await tenants();
});

test('a volume that stays attached is named with its holder, and a cancel there puts everything back', async () => {
  const run = await lab.start('/cluster shutdown');
  expect((await run.confirm({ typed: 'lab' })).content).toMatch(
    /support bundle[\s\S]*notes-data, held by the StatefulSet db/,
  );
  const stuck = await run.prompt();
  expect(stuck.content).toContain('notes/notes-data, held by the StatefulSet db');
  expect(commandsOf(stuck)).toEqual(['/workload pause namespace:notes cluster:lab']);
  expect(await attached()).toEqual(['notes-data']);
  expect((await tenants()).addons).toMatchObject({
    'vm-import-controller': false,
    'pcidevices-controller': true,
  });
  expect(await lab.names('pods', '--namespace=cattle-system')).toEqual([]);
  await run.press(stuck, 'Cancel');
  await run.ends('cancelled');
  expect(await tenants()).toEqual(before);
  expect(NODES.every((node) => lab.fleet.machine(node).isOn)).toBe(true);
  expect(existsSync(`${lab.dir}/state/shutdown/lab.json`)).toBe(false);
});

test('it shuts down with the witness leading, and a new bot restores exactly what was stopped', {
  timeout: 360_000,
}, async () => {
  await lab.makeLeader('harv-3');
  const shutdown = await lab.start('/cluster shutdown');
  expect((await shutdown.confirm({ typed: 'lab' })).content).toContain('harv-1 takes over from the witness');
  const stuck = await shutdown.prompt();
  const pause = await lab.start('/workload pause notes');
  await pause.confirm();
  await pause.ends('succeeded');
  await shutdown.press(stuck, 'Keep waiting');
  await shutdown.ends('succeeded');
  expect(shutdown.text).toContain("Moved etcd's leader to harv-1");
  expect(NODES.filter((node) => lab.fleet.machine(node).isOn)).toEqual([]);
  expect(await poweredBy(shutdown, /poweroff/)).toEqual(['harv-4', 'harv-2', 'harv-3', 'harv-1']);

  await lab.restartBot();
  const start = await lab.start('/cluster start');
  await start.confirm();
  await start.ends('succeeded');
  expect(await poweredBy(start, /bmc-power-on/)).toEqual(['harv-1', 'harv-3', 'harv-2', 'harv-4']);
  for (const node of NODES)
    expect(await lab.node(node)).toMatchObject({ ready: true, bootId: lab.fleet.machine(node).bootId });
  expect(await tenants()).toEqual(before);
  await expect.poll(attached).toEqual(['imports', 'prometheus', 'wiki-disk']);
  expect(await lab.names('virtualmachineinstances')).toEqual(['by-hand', 'downstream', 'wiki']);
});

test('/node promote only reports, since Harvester promotes by itself', async () => {
  expect((await lab.ask('/node promote harv-4')).content).toMatch(/No promotion is due[\s\S]*no member/);
  await lab.kubectl('annotate', 'node', 'harv-4', 'harvesterhci.io/promote-status=running');
  expect((await lab.ask('/node promote Harv-4')).content).toContain('Harvester is promoting harv-4');
  expect((await lab.ask('/node promote harv-2')).content).toMatch(
    /a voter, and caught up[\s\S]*role: server/,
  );
});
