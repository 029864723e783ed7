import { expect, test } from 'vitest';
import { profileNamed } from '../../../lab/topology.ts';
import { until } from '../../../lab/wait.ts';
import { running, watchServing } from '../../support/applications.ts';
import { useLab } from '../../support/lab.ts';
import { workload } from '../../support/manifests.ts';

const lab = useLab(profileNamed('harvester'), ({ clusters }) => {
  clusters.lab.timeouts.gate = '15s';
});
const STAYING = ['harv-1', 'harv-2', 'harv-3'];

async function succeeds(command, typed) {
  const run = await lab.start(command);
  await until('the run to stop', () => run.confirmWhatIsAsked(typed), { timeoutMs: 200_000 });
  await run.ends('succeeded');
  return run.text;
}

test("a drain of a node that is off says that its VM is down, and doesn't say that it migrates", async () => {
  await lab.fleet.powerOff('harv-4');
  const run = await lab.start('/node drain harv-4');
  const plan = await run.prompt();
  expect(plan.content).toMatch(/VMs are down with it.*\n• default\/wiki/);
  expect(plan.content).not.toContain('migrate live');
  await run.confirm({ prompt: plan });
  const stuck = await run.prompt();
  expect(stuck.content).toContain('the volume default/wiki-disk is attached here');
  await run.press(stuck, 'Cancel and uncordon');
  await run.ends('cancelled');
  expect((await lab.vm('wiki')).node).toBe('harv-4');
  await lab.fleet.powerOn('harv-4');
  await expect
    .poll(() => lab.node('harv-4'))
    .toMatchObject({ ready: true, bootId: lab.fleet.machine('harv-4').bootId });
});

test('maintenance mode, which evicts all at once, begins only when replicas that share the node have left', async () => {
  await lab.kubectl('cordon', ...STAYING);
  await running(lab, [
    workload('Deployment', 'api', { replicas: 3, annotations: { 'lab/start-ms': '1500' } }),
  ]);
  await lab.kubectl('uncordon', ...STAYING);
  const fewest = watchServing(lab, 'api');
  expect(await succeeds('/node drain harv-4')).toContain('through maintenance mode');
  expect(fewest()).toBe(2);
  await succeeds('/node uncordon harv-4');
});

test("a removal starts elsewhere a VM that would wait for the uncordon, and a VM's restart starts its window again", async () => {
  await lab.addVm({ name: 'nightly', on: 'harv-4', maintenanceStrategy: 'ShutdownAndRestartAfterDisable' });
  const run = await lab.start('/node remove harv-4 window:12s');
  expect((await run.confirm()).content).toMatch(/default\/nightly: .*starts on another node/);
  await run.offer();
  expect(STAYING).toContain((await lab.vm('nightly')).node);

  const { uid } = await lab.vm('wiki');
  await lab.kubectl(
    'patch',
    'virtualmachine/wiki',
    '--type=merge',
    '--patch={"spec":{"runStrategy":"Always"}}',
  );
  await lab.kubectl(
    'delete',
    'pod',
    ...(await lab.names('pods')).filter((name) => name.startsWith('virt-launcher-wiki')),
  );
  const disturbedAt = Date.now();
  await expect.poll(async () => (await lab.vm('wiki'))?.uid ?? uid).not.toBe(uid);
  const last = await run.prompt();
  expect(Date.now() - disturbedAt).toBeGreaterThan(12_000);
  expect(run.text).toMatch(/The VM default\/wiki (is down|has restarted)/);
  await run.confirm({ prompt: last, typed: 'harv-4' });
  await run.ends('succeeded');
});

test("a shutdown and a start leave a removed node out, and a VM that can't be placed is not called restored", {
  timeout: 400_000,
}, async () => {
  const { bootId, isOn } = lab.fleet.machine('harv-4');
  // Harvester refuses to cordon its last node, but not to taint it.
  await lab.kubectl('cordon', 'harv-1', 'harv-2');
  await lab.kubectl('taint', 'node', 'harv-3', 'closed=true:NoSchedule');
  expect(await succeeds('/cluster shutdown', 'lab')).toContain(
    'Removed from the cluster, so left out: harv-4',
  );

  const run = await lab.start('/cluster start');
  await run.confirm();
  const question = await run.prompt();
  expect(question.content).toMatch(/Not every VM runs[\s\S]*default\/wiki can't be scheduled/);
  await run.press(question, 'Go on regardless');
  expect((await run.ends('succeeded')).content).not.toMatch(/Restored:\n.*VM/);
  expect((await lab.vm('wiki')).node).toBeUndefined();
  expect(lab.fleet.machine('harv-4')).toMatchObject({ bootId, isOn });
});
