import { expect, test } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { useLab } from '../support/lab.ts';

const lab = useLab(profileNamed('harvester'), (config) => {
  config.clusters.lab.timeouts.replicas = '3m';
});

const NODES = ['harv-1', 'harv-2', 'harv-3', 'harv-4'];
const reboots = () =>
  NODES.map((node) => lab.fleet.machine(node).history.filter((line) => line === 'systemctl reboot').length);

test('/cluster reboot goes in rollout order, waits for Longhorn between nodes, and keeps the VM up', {
  timeout: 500_000,
}, async () => {
  const { longhorn } = lab.fleet.harvester;
  await lab.makeLeader('harv-2');
  const wiki = await lab.vm('wiki');
  const run = await lab.start('/cluster reboot');
  expect((await run.confirm()).content).toMatch(
    /• harv-1: moves.*\n• harv-3: .*\n• harv-2: hands over as etcd's leader.*\n• harv-4: .*migrates 1 VM/,
  );

  // A volume falls short of replicas during the first node's turn, and its rebuild is slow.
  await run.saw('Cordoned harv-1');
  longhorn.isRebuildStalled = true;
  await lab.kubectl(
    'patch',
    '--namespace=longhorn-system',
    'volumes.longhorn.io/wiki-disk',
    '--type=merge',
    '--patch={"spec":{"numberOfReplicas":3},"status":{"robustness":"degraded"}}',
  );
  await run.saw('Uncordoned harv-1');
  await expect.poll(() => run.cards[0].content).toContain('wiki-disk is degraded');
  expect(reboots()).toEqual([1, 0, 0, 0]);
  longhorn.isRebuildStalled = false;
  await run.ends('succeeded');

  expect(reboots()).toEqual([1, 1, 1, 1]);
  expect((await lab.vm('wiki')).uid).toBe(wiki.uid);
  for (const node of NODES)
    expect(await lab.node(node)).toMatchObject({
      ready: true,
      cordoned: false,
      bootId: lab.fleet.machine(node).bootId,
    });
});
