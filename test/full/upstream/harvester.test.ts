import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { isReady } from '../../../lab/cluster/resources.ts';
import { until } from '../../../lab/wait.ts';
import { useLab } from '../../support/lab.ts';
import { blockDrainOf, workload } from '../../support/manifests.ts';
import { harvester, metal } from '../../support/topologies.ts';

const REQUESTED = 'harvesterhci.io/drain-requested';
const IN_MAINTENANCE = 'harvesterhci.io/maintain-status';

async function succeeds(lab, command) {
  const { state, stderr } = await lab.terminal(command);
  expect(state, stderr).toBe('succeeded');
  return stderr;
}

async function addManualVm(lab, settings) {
  const instance = await lab.addVm(settings);
  const patch = '--patch={"spec":{"runStrategy":"Manual"}}';
  await lab.kubectl('patch', 'virtualmachine', settings.name, '--type=merge', patch);
  return instance;
}

async function expectRestartedAsManual(lab, name, before) {
  const { metadata, spec } = await lab.get('virtualmachine', name);
  expect([spec.runStrategy, metadata.annotations['harvesterhci.io/vmRunStrategy']]).toEqual([
    'Manual',
    'Manual',
  ]);
  expect((await lab.get('virtualmachineinstance', name)).metadata.uid).not.toBe(before.uid);
  await expect.poll(async () => (await lab.vm(name))?.node).toBeDefined();
}

describe('three servers', () => {
  const lab = useLab(harvester(...[1, 2, 3].map((n) => metal(`harv-${n}`, 'server'))), (config) => {
    // Stands for the default two minutes.
    config.runs.retryFor = '10s';
    config.clusters.lab.timeouts.drain = '40s';
  });
  const marksOn = async (node) =>
    Object.keys((await lab.get('node', node)).metadata.annotations).filter((key) =>
      key.startsWith('harvesterhci.io/'),
    );
  const hotplugPodNodes = async () =>
    (await lab.get('pods', '--selector=kubevirt.io=hotplug-disk')).items.map(({ spec }) => spec.nodeName);
  const machines = () => lab.names('machines', '--namespace=fleet-local');

  function afterwardsRestore(node, ...vms) {
    onTestFinished(async () => {
      lab.fleet.harvester.version = '1.7';
      await lab.kubectl('annotate', 'nodes', '--all', `${REQUESTED}-`, `${IN_MAINTENANCE}-`);
      await lab.kubectl('uncordon', node);
      for (const vm of vms) await lab.kubectl('delete', 'virtualmachine', vm);
    });
  }

  test("a drain leaves a running VM's hotplug-disk pod alone, where KubeVirt would not protect it", async () => {
    afterwardsRestore('harv-3', 'nas');
    lab.fleet.harvester.version = '1.6';
    const nas = await lab.addVm({ name: 'nas', on: 'harv-3', hasHotplugDisk: true });
    await expect.poll(hotplugPodNodes).toEqual(['harv-3']);

    // As plain RKE2, so that the evictions are Slipway's and not Harvester's.
    const { state, stderr } = await lab.terminal('/node drain harv-3', {
      adjust: (_, cluster) => Object.assign(cluster, { distribution: 'rke2' }),
    });
    expect(state, stderr).toBe('succeeded');
    expect([...lab.fleet.harvester.hotplug.lostDisks]).toEqual([]);
    expect(stderr).not.toContain('emptyDir');
    const moved = await lab.vm('nas');
    expect(moved).toEqual({ uid: nas.uid, node: expect.stringMatching(/harv-[12]/) });
    await expect.poll(hotplugPodNodes).toEqual([moved.node]);
  });

  test('on 1.6, a request that Harvester would refuse and keep is never made', async () => {
    afterwardsRestore('harv-3');
    lab.fleet.harvester.version = '1.6';
    await lab.kubectl('annotate', 'node/harv-2', `${IN_MAINTENANCE}=completed`);
    const said = await succeeds(lab, '/node drain harv-3');
    expect([await lab.podsOn('harv-3', 'harvester-system'), await marksOn('harv-3')]).toEqual([[], []]);
    expect(said).toContain('exactly three control-plane nodes');
    expect(said).not.toMatch(/Harvester is draining|through maintenance mode/);
  });

  test('on 1.6, a refused request that stands is withdrawn, and the node is drained by hand', async () => {
    afterwardsRestore('harv-1');
    lab.fleet.harvester.version = '1.6';
    await lab.kubectl('annotate', 'node/harv-2', `${IN_MAINTENANCE}=completed`);
    await lab.kubectl('annotate', 'node/harv-1', `${REQUESTED}=true`);
    expect(await succeeds(lab, '/node drain harv-1')).toContain('Harvester refused');
    expect([await lab.podsOn('harv-1', 'harvester-system'), await marksOn('harv-1')]).toEqual([[], []]);
  });

  test("a cancel names the pod that Harvester's drain goes on to evict", async () => {
    afterwardsRestore('harv-2');
    onTestFinished(await blockDrainOf(lab, 'harv-2'));
    const [db] = await lab.names('pods', '--selector=app=db');
    const run = await lab.start('/node drain harv-2');
    await run.confirm();
    await expect.poll(() => lab.podsOn('harv-2', 'harvester-system')).toEqual([]);
    await lab.ask(`/runs cancel ${run.id}`);
    const { content } = await run.ends('cancelled');
    expect([await marksOn('harv-2'), (await lab.node('harv-2')).cordoned]).toEqual([[], false]);

    await lab.kubectl('delete', 'pdb/db');
    await expect.poll(() => lab.names('pods', '--selector=app=db')).not.toContain(db);
    expect(content).toMatch(new RegExp(`may go on evicting[\\s\\S]*default/${db}`));
  });

  test('a Manual VM that maintenance mode stopped and gave its strategy back is started', async () => {
    afterwardsRestore('harv-2', 'by-hand');
    const maintenanceStrategy = 'ShutdownAndRestartAfterEnable';
    const before = await addManualVm(lab, { name: 'by-hand', on: 'harv-2', maintenanceStrategy });
    await succeeds(lab, '/node drain harv-2');
    expect(await marksOn('harv-2')).toEqual([IN_MAINTENANCE]);
    await expectRestartedAsManual(lab, 'by-hand', before);
  });

  test("a removal's window ends although system pods stay Pending, but not while another pod does", async () => {
    // The last drain's pods are still coming back, and a plan that changes is asked again.
    await until('every pod', async () =>
      (await lab.get('pods', '--all-namespaces')).items.every(
        (pod) => isReady(pod) && !pod.metadata.deletionTimestamp,
      ),
    );
    const run = await lab.start('/node remove harv-3 window:8s');
    onTestFinished(async () => {
      await lab.ask(`/runs cancel ${run.id}`);
      await run.ends('cancelled');
    });
    await run.confirm();
    // After the run's second look, which would count it as an old problem, and well before the window can end.
    await until('the cordon', async () => (await lab.node('harv-3')).cordoned);
    await lab.apply(workload('Deployment', 'homeless', { spec: { nodeSelector: { nowhere: 'true' } } }));
    await run.saw('default/homeless');
    await lab.kubectl('delete', 'deployment/homeless');

    expect((await run.prompt()).content).toContain("This can't be undone");
    expect(
      await lab.names('pods', '--namespace=harvester-system', '--field-selector=spec.nodeName='),
    ).toEqual([expect.stringMatching(/^harvester-/), expect.stringMatching(/^harvester-/)]);
    expect(run.text).toMatch(/stay Pending[\s\S]*harvester-system\/harvester-webhook/);
  });

  async function removeWithoutWindow(node) {
    const run = await lab.start(`/node remove ${node} window:1h`);
    await run.confirm();
    await run.press(await run.offer(), 'End the wait now');
    await run.confirm({ typed: node });
    return run;
  }

  test("a server's Machine that Rancher holds for longer than other waits last is waited for", async () => {
    lab.fleet.harvester.machines.rejoinMs = 16_000;
    const run = await removeWithoutWindow('harv-3');
    await run.ends('succeeded');
    expect([await lab.names('nodes'), (await machines()).length]).toEqual([['harv-1', 'harv-2'], 2]);
    expect(run.text).not.toContain('stuck draining');
  });

  test('past timeouts.machine the run says what holds the Machine, and a resume finishes it', async () => {
    await lab.restartBot((_, cluster) => Object.assign(cluster.timeouts, { machine: '2s' }));
    lab.fleet.harvester.machines.rejoinMs = Number.POSITIVE_INFINITY;
    const run = await removeWithoutWindow('harv-2');
    expect((await run.ends('needs-attention')).content).toContain('rke-bootstrap-cleanup');
    expect(await machines()).toHaveLength(2);

    lab.fleet.harvester.machines.rejoinMs = 0;
    await expect.poll(machines).toHaveLength(1);
    expect((await lab.terminal(`/runs resume ${run.id}`)).state).toBe('succeeded');
    expect(await lab.names('nodes.longhorn.io', '--namespace=longhorn-system')).toEqual(['harv-1']);
  });
});

describe('one node', () => {
  const lab = useLab(harvester(metal('harv-1', 'server')));
  const AGENTS = {
    cni: ['kube-system', 'k8s-app=canal'],
    csi: ['longhorn-system', 'app=longhorn-csi-plugin'],
  };
  const annotateAgent = (kind, annotation) =>
    lab.kubectl('annotate', 'pods', `--namespace=${AGENTS[kind][0]}`, `-l${AGENTS[kind][1]}`, annotation);
  const instances = () => lab.names('virtualmachineinstances');

  beforeAll(() => addManualVm(lab, { name: 'by-hand', on: 'harv-1' }));

  test.each(['drain', 'cordon'])('/node %s is refused before any plan', async (verb) => {
    const { state, stderr } = await lab.terminal(`/node ${verb} harv-1`, { yes: false });
    expect(state, stderr).toBe('refused');
    expect(stderr).toContain('last available node');
  });

  test('a reboot stops the VMs that its plan names, makes no cordon, and starts them again', async () => {
    const [wiki, byHand, node] = [await lab.vm('wiki'), await lab.vm('by-hand'), await lab.node('harv-1')];
    const run = await lab.start('/node reboot harv-1');
    const plan = await run.confirm({ typed: 'harv-1' });
    await run.ends('succeeded');

    expect(plan.content).toMatch(/will be shut down:\n• default\/by-hand.*\n• default\/wiki/);
    expect(plan.content).toContain('last available node');
    expect(await lab.node('harv-1')).toMatchObject({ ready: true, cordoned: false });
    expect((await lab.node('harv-1')).bootId).not.toBe(node.bootId);
    expect((await lab.vm('wiki')).uid).not.toBe(wiki.uid);
    await expectRestartedAsManual(lab, 'by-hand', byHand);
  });

  test('a cancel while a Manual VM is shutting down starts it again', async () => {
    const before = await addManualVm(lab, { name: 'slow', on: 'harv-1', shutdownMs: 5000 });
    onTestFinished(() => lab.kubectl('delete', 'virtualmachine/slow'));
    const run = await lab.start('/cluster shutdown');
    await run.confirm({ typed: 'lab' });
    await until(
      'the shutdown of the VM',
      async () => (await lab.get('virtualmachineinstance', 'slow')).metadata.deletionTimestamp,
    );
    await lab.ask(`/runs cancel ${run.id}`);
    await run.ends('cancelled');
    await expectRestartedAsManual(lab, 'slow', before);
  });

  test('a start holds the VMs back until the CNI, the CSI and the webhook are up, and starts a Manual one', async () => {
    await expect.poll(instances).toEqual(['by-hand', 'wiki']);
    const before = await lab.vm('by-hand');
    // Their pods go on showing the Ready of the boot before.
    for (const kind of ['cni', 'csi']) await annotateAgent(kind, 'lab/stalled=true');
    await succeeds(lab, '/cluster shutdown');
    const run = await lab.start('/cluster start');
    await run.confirm();
    await run.saw('Ready: harv-1');

    for (const [kind, pod] of Object.entries({ cni: /canal-\w+ /, csi: /longhorn-csi-plugin-\w+ / })) {
      await until(
        `a wait for the ${kind}`,
        async () => pod.test(run.cards[0].content) || (await instances())[0],
      );
      expect(await instances()).toEqual([]);
      lab.fleet.harvester.isWebhookDown = true;
      await annotateAgent(kind, 'lab/stalled-');
    }
    await expect.poll(() => run.cards[0].content).toContain('failed calling webhook');
    lab.fleet.harvester.isWebhookDown = false;
    await run.ends('succeeded');
    expect(await instances()).toEqual(['by-hand', 'wiki']);
    await expectRestartedAsManual(lab, 'by-hand', before);
  });
});
