import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { pinnedTo } from '../support/manifests.ts';
import { harvester, metal } from '../support/topologies.ts';

const lab = useLab(
  harvester(metal('harv-1', 'server'), metal('harv-2', 'agent'), metal('harv-3', 'agent')),
  (config) => {
    config.clusters.lab.timeouts.drain = '12s';
  },
);

const annotations = async (node) =>
  Object.keys((await lab.get('node', node)).metadata.annotations).filter((key) =>
    key.startsWith('harvesterhci.io/'),
  );

async function succeeds(text) {
  const { state, stderr } = await lab.terminal(text);
  expect(state, stderr).toBe('succeeded');
  return stderr;
}

test('maintenance mode migrates one VM and stops another, which the uncordon starts again', async () => {
  const wiki = await lab.vm('wiki');
  await lab.addVm({ name: 'nightly', on: 'harv-3', maintenanceStrategy: 'ShutdownAndRestartAfterDisable' });
  expect(await succeeds('/node drain harv-3')).toMatch(
    /will be shut down:\n• default\/nightly[\s\S]*migrate live:\n• default\/wiki/,
  );

  expect((await lab.get('node', 'harv-3')).metadata.annotations['harvesterhci.io/maintain-status']).toBe(
    'completed',
  );
  expect(await lab.vm('wiki')).toEqual({ uid: wiki.uid, node: expect.stringMatching(/harv-[12]/) });
  expect(await lab.vm('nightly')).toBeUndefined();

  await succeeds('/node uncordon harv-3');
  expect([await annotations('harv-3'), (await lab.node('harv-3')).cordoned]).toEqual([[], false]);
  await expect.poll(() => lab.vm('nightly')).toMatchObject({ node: 'harv-3' });
  await lab.kubectl('delete', 'virtualmachine/nightly');
});

test('a refusal is foreseen, and the node is drained by hand', async () => {
  const wiki = await lab.vm('wiki');
  expect(await succeeds('/node drain harv-1')).toContain(
    'Harvester would refuse maintenance mode (it wants exactly three control-plane nodes',
  );
  expect([await lab.podsOn('harv-1'), await annotations('harv-1')]).toEqual([[], []]);
  expect((await lab.vm('wiki')).uid).toBe(wiki.uid);
  await succeeds('/node uncordon harv-1');
});

test("VMs that can't migrate are never evicted, and each cause is named", async () => {
  const { longhorn, kubevirt } = lab.fleet.harvester;
  await lab.kubectl('label', 'node/harv-2', 'gpu=yes');
  const before = [
    await lab.addVm({ name: 'media', on: 'harv-2', pinnedBy: 'VMI uses a PCI host device' }),
    await lab.addVm({ name: 'render', on: 'harv-2', nodeSelector: { gpu: 'yes' } }),
  ];
  await longhorn.addVolume({ name: 'scratch', on: ['harv-1', 'harv-2'], attachedTo: 'harv-2' });

  await longhorn.addVolume({ name: 'solo', on: ['harv-2'], attachedTo: 'harv-1' });
  await lab.kubectl(
    'wait',
    '--namespace=longhorn-system',
    'volumes.longhorn.io/scratch',
    'volumes.longhorn.io/solo',
    '--for=jsonpath={.status.state}=attached',
  );

  const run = await lab.start('/node drain harv-2');
  expect((await run.confirm()).content).toContain("These VMs can't migrate");
  const stuck = await run.prompt();
  expect(stuck.content).toContain("default/media can't migrate: VMI uses a PCI host device");
  expect(stuck.content).toContain("default/render can't migrate: no other node has the label gpu=yes");
  expect(stuck.content).toContain(
    'instance-manager-harv-2: the volume default/scratch is attached here, by the ticket longhorn-ui (longhorn-api)',
  );
  expect(stuck.content).toContain('it holds the last replica of default/solo');
  await run.press(stuck, 'Cancel and uncordon');
  await run.ends('cancelled');

  expect([await lab.vm('media'), await lab.vm('render')]).toEqual(before);
  expect([...kubevirt.shutDownByEviction]).toEqual([]);
  await lab.kubectl('delete', '--namespace=longhorn-system', 'volumes.longhorn.io', 'scratch', 'solo');
});

test('the plan names a CPU model that no other node offers', async () => {
  await lab.addVm({ name: 'modern', on: 'harv-3' });
  await lab.kubectl('label', 'node/harv-3', 'host-model-required-features.node.kubevirt.io/amx-tile=true');
  const { plan } = (await lab.terminal('/node drain harv-3 dry-run')).result;
  await lab.kubectl('label', 'node/harv-3', 'host-model-required-features.node.kubevirt.io/amx-tile-');
  expect(plan).toContain(
    'default/modern: no other node has the label cpu-feature.node.kubevirt.io/amx-tile=true',
  );
});

test('with force, it shuts down the VMs that the plan named, and asks again about one that came later', async () => {
  const run = await lab.start('/node drain harv-2 force:true');
  const plan = await run.prompt();
  expect(plan.content).toMatch(/will be shut down:\n• default\/media.*\n• default\/render/);
  await lab.addVm({ name: 'late', on: 'harv-2', nodeSelector: pinnedTo('harv-2').nodeSelector });

  await run.confirm({ prompt: plan });
  const again = await run.prompt();
  expect(again.content).toMatch(/Things have changed[\s\S]*default\/late/);
  expect(await lab.vm('late')).toBeDefined();
  await run.confirm({ prompt: again });
  await run.ends('succeeded');
  expect(await lab.names('virtualmachineinstances')).toEqual(['modern', 'wiki']);
  expect([...lab.fleet.harvester.kubevirt.shutDownByEviction]).toEqual([]);
});
