import { describe, expect, test } from 'vitest';
import { getInstance, getVm } from '../../support/harvester.ts';
import { useLab } from '../../support/lab.ts';
import { workload } from '../../support/manifests.ts';
import { labelsOf } from '../../support/messages.ts';
import { harvester, metal } from '../../support/topologies.ts';

const lab = useLab(harvester(metal('harv-1', 'server'), metal('harv-2', 'agent'), metal('harv-3', 'agent')));

const WIKI = { namespace: 'default', name: 'wiki' };
const KUBEVIRT = 'kubevirt/kubevirt --namespace=harvester-system';
const label = (node, ...labels) => lab.kubectl('label', '--overwrite', 'node', node, ...labels);
const explain = (vm) => lab.ask(`/vm explain ${vm}`, 'viewer');
const follow = async (message, button, typed) => {
  const run = lab.runIn(await lab.press(message, button));
  await expect.poll(() => run.confirmWhatIsAsked(typed)).toBe(true);
  return await run.ends('succeeded');
};

test('a VM is known by its name where that is unique, and the list has problems first', async () => {
  await lab.addVm({ name: 'wiki', namespace: 'team', on: 'harv-1' });
  await lab.fleet.harvester.kubevirt.addVm({ name: 'zeus', on: 'harv-1', memory: '64Gi' });
  expect((await lab.refusalOf('/vm stop wiki')).content).toContain('could be default/wiki, team/wiki');
  await lab.carryOut('/vm stop Team/Wiki');
  await expect
    .poll(async () => (await lab.ask('/vm list', 'viewer')).content)
    .toMatch(/🔴 default\/zeus\n.*Insufficient memory.*\n🟢 default\/wiki · harv-3\n⚪ team\/wiki · off/);
  expect((await lab.press(await lab.ask('/vm list'), 'Explain default/zeus')).content).toContain(
    'No node can take its pod',
  );
  expect((await lab.refusalOf('/vm restart team/wiki')).content).toContain('nothing to restart');
  expect((await explain('team/wiki')).content).toContain('It was stopped');
  await lab.kubectl('delete', 'vm/zeus');
  await lab.kubectl('delete', 'vm/wiki', '--namespace=team');
});

test('a VM that the host keeps killing is explained from the kernel log, and cured by its buttons', async () => {
  expect((await explain('wiki')).content).toContain('show nothing wrong');
  const before = await lab.vm('wiki');
  await lab.fleet.harvester.virtApi.killForMemory(WIKI, lab.fleet.machine('harv-3'));
  await expect
    .poll(async () => (await lab.vm('wiki'))?.node && (await lab.vm('wiki')).uid)
    .not.toBeOneOf([before.uid, undefined]);

  const answer = await explain('wiki');
  expect(answer.content).toContain('The kernel of harv-3 killed it for lack of memory, once lately');
  const reserved = await follow(answer, 'Reserve 256Mi');
  expect(reserved.content).toMatch(/its guest 1.8 GiB of 2 GiB.*\nThat needs a restart/);
  expect((await getInstance(lab, 'wiki')).spec.domain.memory.guest).toBe('2Gi');
  await expect
    .poll(async () => (await lab.ask('/vm list')).content)
    .toContain('A change waits for its next restart');
  await follow(reserved, 'Restart default/wiki');
  expect((await getInstance(lab, 'wiki')).spec.domain.memory.guest).toBe('1792Mi');

  expect((await lab.refusalOf('/vm reserve-memory wiki 2Gi')).content).toContain('must be less');
  expect(labelsOf(await lab.carryOut('/vm overhead-ratio 2,5'))).toContain('Restart default/wiki');
  expect((await lab.get('settings.harvesterhci.io', 'additional-guest-memory-overhead-ratio')).value).toBe(
    '2.5',
  );
});

test('a VM whose volume was attached by hand elsewhere is explained by the tickets', async () => {
  const ticket = (value) =>
    lab.patch('volumeattachments.longhorn.io/wiki-disk --namespace=longhorn-system', {
      spec: { attachmentTickets: { 'longhorn-ui': value } },
    });
  await lab.carryOut('/vm stop wiki');
  await ticket({ id: 'longhorn-ui', type: 'longhorn-api', nodeID: 'harv-1' });
  await expect
    .poll(
      async () =>
        (await lab.get('volumes.longhorn.io/wiki-disk', '--namespace=longhorn-system')).status.currentNodeID,
    )
    .toBe('harv-1');
  await lab.patch('vm/wiki', { spec: { runStrategy: 'RerunOnFailure' } });
  await expect
    .poll(async () => (await explain('wiki')).content)
    .toMatch(
      /is down[\s\S]*default\/wiki-disk is held on harv-1, by a longhorn-api ticket[\s\S]*Detach it in Longhorn's UI/,
    );
  await ticket(null);
  await expect.poll(async () => (await getInstance(lab, 'wiki')).status.phase).toBe('Running');
});

describe('a migration', () => {
  const expectNoneAsked = async () => expect(await lab.names('vmim')).toEqual([]);

  test('is refused, with the reason for each node, before KubeVirt is asked', async () => {
    await lab.addVm({ name: 'big', on: 'harv-3', memory: '5Gi' });
    await lab.apply(
      workload('Deployment', 'hog', {
        spec: {
          nodeSelector: { 'kubernetes.io/hostname': 'harv-1' },
          containers: [{ name: 'hog', image: 'hog', resources: { requests: { memory: '4Gi' } } }],
        },
      }),
    );
    await lab.kubectl('wait', 'deployment/hog', '--for=condition=Available');
    await lab.kubectl('cordon', 'harv-2');
    expect((await lab.refusalOf('/vm migrate big')).content).toMatch(
      /harv-1 has no room for it\n• harv-2 is cordoned/,
    );
    await lab.kubectl('uncordon', 'harv-2');

    await label('harv-3', 'rack=c');
    await lab.addVm({ name: 'racked', on: 'harv-3', nodeSelector: { rack: 'c' } });
    expect((await lab.refusalOf('/vm migrate racked harv-2')).content).toContain(
      'harv-2 lacks the label rack=c',
    );
    await lab.addVm({ name: 'pinned', on: 'harv-3', pinnedBy: 'cannot migrate VMI: PVC data is not shared' });
    expect((await lab.refusalOf('/vm migrate pinned')).content).toContain('PVC data is not shared');
    expect((await lab.refusalOf('/vm migrate wiki harv-9')).content).toContain('Unknown node');
    await lab.kubectl('delete', 'vm/big', 'vm/racked', 'vm/pinned', 'deployment/hog');
    await expectNoneAsked();
  });

  test('to a named node is refused by a KubeVirt that would drop the name', async () => {
    await lab.patch(KUBEVIRT, { status: { observedKubeVirtVersion: '1.5.2-150600.5.9.1' } });
    expect((await lab.refusalOf('/vm migrate wiki harv-1')).content).toContain("can't be told where");
    await lab.patch(KUBEVIRT, { status: { observedKubeVirtVersion: 'v1.6.0' } });
    await expectNoneAsked();
  });

  test('that is cancelled or fails leaves the VM where it was, with one pod', async () => {
    const { kubevirt } = lab.fleet.harvester;
    const before = await lab.vm('wiki');
    kubevirt.migrationFault = 'stalls';
    const run = await lab.start('/vm migrate wiki');
    await run.confirm();
    await expect.poll(() => lab.names('pods', '--selector=kubevirt.io=virt-launcher')).toHaveLength(2);
    await lab.ask(`/runs cancel ${run.id}`);
    await run.ends('cancelled');
    await expectNoneAsked();

    kubevirt.migrationFault = { reason: 'the target ran out of memory' };
    expect((await lab.carryOut('/vm migrate wiki', { state: 'rolled-back' })).content).toContain(
      'the target ran out of memory',
    );
    kubevirt.migrationFault = undefined;
    await expect.poll(() => lab.names('pods', '--selector=kubevirt.io=virt-launcher')).toHaveLength(1);
    expect(await lab.vm('wiki')).toEqual(before);
  });

  test('that a CPU feature blocks goes through after the common model is set', async () => {
    await label(
      'harv-3',
      'host-model-required-features.node.kubevirt.io/fpu=true',
      'cpu-feature.node.kubevirt.io/fpu=true',
    );
    await label('harv-1', 'cpu-model.node.kubevirt.io/Skylake-Server-');
    await lab.kubectl('annotate', 'node', 'harv-2', 'node-labeller.kubevirt.io/skip-node=false');
    const refusal = await lab.refusalOf('/vm migrate wiki harv-1');
    expect(refusal.content).toContain('harv-1 lacks the CPU feature fpu');

    const models = await lab.press(refusal, 'CPU models');
    expect(models.content).toMatch(
      /all nodes share is Skylake-Client[\s\S]*default\/wiki to harv-1, which lacks[\s\S]*told to skip harv-2/,
    );
    await follow(await follow(models, 'Skylake-Client for default/wiki'), 'Restart default/wiki');
    await lab.carryOut('/vm migrate wiki harv-1');
    expect((await lab.vm('wiki')).node).toBe('harv-1');
  });
});

test("a cluster's CPU model takes an admin, warns of the nodes that lack it, and loses to a VM's own", async () => {
  await lab.addVm({ name: 'mail', on: 'harv-2' });
  expect((await lab.ask('/vm cpu-models set:Haswell', 'operator')).content).toContain('needs the admin role');
  expect((await lab.carryOut('/vm cpu-models set:skylake-server dry-run:true')).content).toContain(
    "can't run on harv-1",
  );
  const end = await lab.carryOut('/vm cpu-models set:Haswell');
  expect(labelsOf(end).filter((text) => text.startsWith('Restart'))).toEqual(['Restart default/mail']);
  await follow(end, 'Restart default/mail');
  expect([
    (await getInstance(lab, 'mail')).spec.domain.cpu.model,
    (await getVm(lab, 'mail')).spec.template.spec.domain.cpu,
  ]).toEqual(['Haswell', undefined]);
  await lab.carryOut('/vm cpu-models set:default');
  expect((await lab.get(...KUBEVIRT.split(' '))).spec.configuration).toEqual({});
});

test('a VM that is the server of another cluster in the config is held to its quorum', async () => {
  const { address } = lab.fleet.machine('harv-1');
  await lab.addVm({ name: 'inner', on: 'harv-2', address });
  const before = await lab.vm('inner');
  // The lab has one etcd, so its only server stands in for that of the inner cluster.
  await lab.restartBot((config, { nodes, ...rest }) => {
    config.clusters.inner = { ...rest, nodes: { 'harv-1': nodes['harv-1'] } };
    delete nodes['harv-1'];
  });
  const run = await lab.start('/vm restart inner cluster:lab');
  expect((await run.confirm()).content).toContain('The VM inner is harv-1, a server of inner');
  const downtime = await run.prompt();
  expect(downtime.content).toContain('Take inner down?');
  await run.press(downtime, 'Cancel');
  await run.ends('cancelled');
  await lab.restartBot();
  expect(await lab.vm('inner')).toEqual(before);
});

test('/cluster health sees a KubeVirt CA that is past its renewal', async () => {
  expect((await lab.ask('/cluster health')).content).toContain('KubeVirt certificates: its CA expires in');
  await lab.patch(KUBEVIRT, {
    spec: { certificateRotateStrategy: { selfSigned: { ca: { renewBefore: '876000h' } } } },
  });
  expect((await lab.ask('/cluster health')).content).toContain('virt-operator has not renewed it');
});

test('a VM on a dead node is explained with the time after which Harvester restarts it', async () => {
  await lab.carryOut('/vm failover 5m');
  await lab.fleet.powerOff('harv-2');
  await expect
    .poll(async () => (await explain('mail')).content, { interval: 2000 })
    .toMatch(/Its node, harv-2, is not Ready.\nHarvester restarts it elsewhere after 5m/);
});
