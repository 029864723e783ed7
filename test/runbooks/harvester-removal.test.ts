import { existsSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { blockDrainOf, pinnedTo, workload } from '../support/manifests.ts';
import { harvester, metal } from '../support/topologies.ts';

// The runbook's own example: one server, and the worker harv21 that is to go.
const lab = useLab(harvester(metal('harv31', 'server'), metal('harv21', 'agent')));

const LONGHORN = '--namespace=longhorn-system';
const machines = () => lab.names('machines', '--namespace=fleet-local');

async function expectInService() {
  const { spec, metadata } = await lab.get('node', 'harv21');
  expect([
    spec.unschedulable,
    Object.keys(metadata.annotations).filter((key) => key.startsWith('harvesterhci.io/')),
  ]).toEqual([undefined, []]);
  expect((await lab.get('nodes.longhorn.io', 'harv21', LONGHORN)).spec).toEqual({
    allowScheduling: true,
    evictionRequested: false,
  });
  expect(lab.fleet.service('harv21').isRunning).toBe(true);
}

test("a detached volume's last replica blocks the removal when no node can take it", async () => {
  await lab.fleet.harvester.longhorn.addVolume({ name: 'archive', on: ['harv21'] });
  const allow = (value) =>
    lab.kubectl(
      'patch',
      LONGHORN,
      'nodes.longhorn.io/harv31',
      '--type=merge',
      `--patch={"spec":{"allowScheduling":${value}}}`,
    );
  await allow(false);
  const { content } = await (await lab.start('/node remove harv21')).ends('refused');
  await allow(true);
  expect(content).toMatch(/last replica of 1 volume[\s\S]*default\/archive/);
  await expectInService();
});

test('an operator may lengthen the window, and only an admin may shorten it', async () => {
  expect((await lab.ask('/node remove harv21 window:1s', 'operator')).content).toContain(
    'needs the admin role',
  );
  expect(
    (await (await lab.start('/node remove harv21 window:1h dry-run', 'operator')).ends('succeeded')).content,
  ).toContain('after 1h of health');
});

describe('a cancel restores scheduling', () => {
  const cancelled = async (run) => {
    await run.ends('cancelled');
    await expectInService();
  };

  test('at the plan', async () => {
    const run = await lab.start('/node remove harv21');
    await run.press(await run.prompt(), 'Cancel');
    await cancelled(run);
  });

  test('while replicas move', async () => {
    lab.fleet.harvester.longhorn.isRebuildStalled = true;
    const run = await lab.start('/node remove harv21');
    await run.confirm();
    await run.saw('Stopped Longhorn scheduling');
    await lab.ask(`/runs cancel ${run.id}`);
    await cancelled(run);
    expect(run.text).not.toContain('Cordoned');
    lab.fleet.harvester.longhorn.isRebuildStalled = false;
  });

  test('when asked about a pod with emptyDir data that came while replicas moved', async () => {
    const { longhorn } = lab.fleet.harvester;
    longhorn.isRebuildStalled = true;
    await longhorn.addVolume({ name: 'notes', on: ['harv21'] });
    const run = await lab.start('/node remove harv21');
    await run.confirm();
    await run.saw('Stopped Longhorn scheduling');
    await lab.apply(
      workload('Deployment', 'late', {
        spec: { ...pinnedTo('harv21'), volumes: [{ name: 'scratch', emptyDir: {} }] },
      }),
    );
    await lab.kubectl('wait', 'deployment/late', '--for=condition=Available');
    longhorn.isRebuildStalled = false;

    const question = await run.prompt();
    expect(question.content).toContain('emptyDir data is lost:\n• default/late');
    await run.press(question, 'Cancel');
    await cancelled(run);
    expect(await lab.podsOn('harv21', 'default')).toContainEqual(expect.stringMatching(/^late-/));
    await lab.kubectl('delete', 'deployment/late', '--cascade=foreground');
  });

  test('in the drain', async () => {
    const unblock = await blockDrainOf(lab, 'harv21');
    const run = await lab.start('/node remove harv21');
    await run.confirm();
    await run.saw('Cordoned harv21');
    await expect
      .poll(async () => (await lab.get('node', 'harv21')).metadata.annotations)
      .toHaveProperty(['harvesterhci.io/drain-requested']);
    await expect.poll(() => lab.podsOn('harv21', 'harvester-system')).toEqual([]);
    await lab.ask(`/runs cancel ${run.id}`);
    await cancelled(run);
    await unblock();
    // A plan made while these come back would be out of date when it is confirmed, and be asked again.
    await lab.kubectl('rollout', 'status', 'deployment', '--namespace=harvester-system');
  });

  test('in the window, which a new problem and a thrashing VM each restart', async () => {
    const run = await lab.start('/node remove harv21 window:40s');
    await run.confirm();
    const offer = await run.offer();
    await lab.apply(workload('Deployment', 'homeless', { spec: { nodeSelector: { nowhere: 'true' } } }));
    await run.saw("can't be scheduled");
    for (let n = 0; n < 9; n += 1) await lab.fleet.harvester.kubevirt.recordMigration('wiki', 'Succeeded');
    await run.saw('default/wiki is thrashing');
    expect(run.text).toContain('The wait starts again');
    expect((await run.press(offer, 'End the wait now', { user: 'operator' })).content).toContain(
      'needs the admin role',
    );
    await run.press(offer, 'Cancel', { user: 'operator' });
    await cancelled(run);
  });

  test('at the typed confirmation, which an admin reached early', async () => {
    const run = await lab.start('/node remove harv21 window:1h');
    expect((await run.confirm()).content).toMatch(/Wrong already, which doesn't block:\n• default\/homeless/);
    await run.press(await run.offer(), 'End the wait now');
    await run.press(await run.prompt(), 'Cancel');
    await cancelled(run);
  });
});

test("the runbook's example, with a stale Machine, both known issues, and SSH cut in the uninstall", async () => {
  const { machines: clusterApi } = lab.fleet.harvester;
  const kept = (await lab.get('node', 'harv31')).metadata.annotations['cluster.x-k8s.io/machine'];
  const [stale, namesake] = [await clusterApi.addMachine('harv11'), await clusterApi.addMachine('harv31')];
  clusterApi.neverDrains.add('harv21');
  lab.fleet.installation('harv21').uninstallFault = 'cuts-ssh';
  const wiki = await lab.vm('wiki');

  const run = await lab.start('/node remove harv21');
  expect((await run.confirm()).content).toContain('default/wiki-disk: 1 replica left');
  const offer = await run.confirm({ typed: 'lab' });
  expect([offer.content.includes(stale), offer.content.includes(namesake)]).toEqual([true, false]);
  expect((await run.confirm({ typed: 'harv21' })).content).toContain('default/wiki-disk: 1 replica left');
  await run.ends('succeeded');

  expect(run.text).toContain('was stuck draining');
  expect(await lab.names('nodes')).toEqual(['harv31']);
  expect(await machines()).toEqual([kept, namesake].sort());
  expect(await lab.names('nodes.longhorn.io', LONGHORN)).toEqual(['harv31']);
  const replicas = (await lab.get('replicas.longhorn.io', LONGHORN)).items.map(({ spec }) => [
    spec.volumeName,
    spec.nodeID,
    spec.failedAt,
  ]);
  expect(replicas).toEqual([
    ['archive', 'harv31', ''],
    ['notes', 'harv31', ''],
    ['wiki-disk', 'harv31', ''],
  ]);
  expect(await lab.vm('wiki')).toEqual({ uid: wiki.uid, node: 'harv31' });
  expect(lab.fleet.machine('harv21').history.filter((line) => line === 'uninstall')).toHaveLength(1);
  expect(existsSync(lab.fleet.installation('harv21').uninstaller)).toBe(false);
});
