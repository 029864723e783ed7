import { hostname } from 'node:os';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import { cancelLeftovers, expectRefused, freeze } from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { blockDrainOf } from '../../support/manifests.ts';
import { harvester, metal } from '../../support/topologies.ts';

const NODES = ['harv-1', 'harv-2'];
const lab = useLab(harvester(metal('harv-1', 'server'), metal('harv-2', 'agent')));
cancelLeftovers(lab);

describe('the VM that Slipway runs in', () => {
  const name = hostname().split('.')[0].toLowerCase();
  beforeAll(() => lab.addVm({ name, on: 'harv-2', pinnedBy: 'VMI uses a PCI host device' }));
  afterAll(async () => {
    await lab.kubectl('delete', 'virtualmachine', name);
    await until('the VM to go', async () => !(await lab.vm(name)));
  });

  test.each(['/cluster shutdown', '/node drain harv-2 force:true'])(
    'is not stopped by %s',
    async (command) => {
      const before = await lab.vm(name);
      await expectRefused(await lab.start(command), 'Slipway itself');
      expect(await lab.vm(name)).toEqual(before);
    },
  );
});

test("a freeze says that it can't hold Harvester's own drain", async () => {
  onTestFinished(await blockDrainOf(lab, 'harv-2'));
  const run = await lab.start('/node drain harv-2');
  await run.confirm();
  await expect
    .poll(async () => Object.keys((await lab.get('node', 'harv-2')).metadata.annotations).join())
    .toMatch(/drain-requested|maintain-status/);
  expect((await freeze(lab)).content).toContain('Harvester');
});

test('"Power off anyway" names every volume that it covers, and asks again about a new one', async () => {
  async function attach(...names) {
    for (const name of names)
      await lab.fleet.harvester.longhorn.addVolume({ name, on: ['harv-1'], attachedTo: 'harv-1' });
    await lab.kubectl(
      'wait',
      '--namespace=longhorn-system',
      ...names.map((name) => `volumes.longhorn.io/${name}`),
      '--for=jsonpath={.status.state}=attached',
    );
  }
  const volumes = [...'abcdefghi'].map((letter) => `data-${letter}`);
  await attach(...volumes);
  const run = await lab.start('/cluster shutdown');
  await run.confirm({ typed: 'lab' });
  const stuck = await run.prompt();
  expect.soft(volumes.filter((name) => !run.text.includes(name))).toEqual([]);

  await attach('latecomer');
  await run.press(stuck, 'Power off anyway');
  await run.prompt();
  expect(run.text).toContain('latecomer');
  expect(NODES.filter((node) => lab.fleet.machine(node).isOn)).toEqual(NODES);
});
