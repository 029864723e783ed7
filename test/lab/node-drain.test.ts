import { describe, expect, test } from 'vitest';
import { runProgram } from '../../src/common/program.ts';
import { useLab } from '../support/lab.ts';
import { blockDrainOf, budget, namespace, pinnedTo, podSpec, workload } from '../support/manifests.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), worker(2)), (config) => {
  config.clusters.lab.timeouts.drain = '6s';
});

const emptyDir = { volumes: [{ name: 'scratch', emptyDir: {} }] };

describe('beside kubectl drain', () => {
  /** One pod of every kind that the filters tell apart, on this node and in a namespace of that name. */
  async function mixedPodsOn(node) {
    await lab.apply(
      namespace(node),
      workload('DaemonSet', 'agent', { namespace: node, spec: { nodeSelector: { nowhere: 'true' } } }),
    );
    const { uid } = (await lab.get('node', node)).metadata;
    // Their owners are of kinds that no controller here manages, so both nodes get exactly the same pods.
    const owner = (apiVersion, kind, name) => ({
      ownerReferences: [{ apiVersion, kind, name, uid, controller: true }],
    });
    const operator = owner('example.test/v1', 'Database', 'db');
    const pod = (name, metadata, spec) => ({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name, namespace: node, ...metadata },
      spec: podSpec({ nodeName: node, ...spec }),
    });
    const finished = (phase) => ({ annotations: { 'lab/exit': phase } });
    await lab.apply(
      pod('managed', operator),
      pod('managed-with-emptydir', operator, emptyDir),
      pod('bare', {}),
      pod('bare-with-emptydir', {}, emptyDir),
      pod('bare-succeeded', finished('Succeeded'), emptyDir),
      pod('bare-failed', finished('Failed')),
      pod('mirror', { annotations: { 'kubernetes.io/config.mirror': 'x' } }),
      pod('other-daemonset-kind', owner('apps.kruise.io/v1alpha1', 'DaemonSet', 'agent')),
      pod('slow-to-go', { ...operator, annotations: { 'lab/terminate-ms': '1500' } }),
    );
    await expect
      .poll(async () =>
        (await lab.get('pods', `--namespace=${node}`)).items.filter(
          ({ status }) => status.phase === 'Pending',
        ),
      )
      .toEqual([]);
  }

  const kubectlDrain = (...flags) =>
    runProgram(
      [
        lab.lab.site.tool('kubectl'),
        `--kubeconfig=${lab.lab.pki.adminKubeconfig}`,
        `--cache-dir=${lab.dir}/kube-cache`,
        'drain',
        'worker-1',
        '--ignore-daemonsets',
        '--delete-emptydir-data',
        ...flags,
      ],
      { timeoutMs: 90_000 },
    );
  const left = async (node) => {
    const { items } = await lab.get('pods', '--all-namespaces', `--field-selector=spec.nodeName=${node}`);
    return items
      .map(({ metadata }) => metadata.generateName ?? metadata.name)
      .filter((name) => !name.startsWith('web-'))
      .sort();
  };
  const podsNamedIn = (text, node) =>
    [...text.matchAll(new RegExp(`${node}/([\\w-]+)`, 'g'))].map(([, name]) => name).sort();

  test('the same pods are refused, and none is evicted', async () => {
    await Promise.all(['worker-1', 'worker-2'].map(mixedPodsOn));
    const before = await left('worker-2');
    const theirs = await kubectlDrain();
    await lab.kubectl('uncordon', 'worker-1');
    const ours = await lab.terminal('/node drain worker-2');

    expect([theirs.code, ours.code, ours.state]).toEqual([1, 1, 'refused']);
    expect(podsNamedIn(ours.stderr, 'worker-2')).toEqual([
      ...new Set(podsNamedIn(theirs.stderr, 'worker-1')),
    ]);
    expect(podsNamedIn(ours.stderr, 'worker-2')).toEqual(['bare', 'bare-with-emptydir']);
    expect([await left('worker-1'), await left('worker-2')]).toEqual([before, before]);
    expect((await lab.node('worker-2')).cordoned).toBe(false);
  });

  test('with force, the same pods are evicted and the same are skipped', async () => {
    expect((await kubectlDrain('--force')).code).toBe(0);
    const theirs = await left('worker-1');
    await lab.kubectl('uncordon', 'worker-1');
    const { state, stderr } = await lab.terminal('/node drain worker-2 force:true');

    expect(state, stderr).toBe('succeeded');
    expect(await left('worker-2')).toEqual(theirs);
    expect(theirs).toEqual(['cilium-', 'longhorn-csi-plugin-', 'mirror']);
    expect(await lab.podsOn('worker-2')).toEqual([]);
  });
});

test('/node list shows the cordon, and /node uncordon and /node cordon change it', async () => {
  expect((await lab.ask('/node list', 'viewer')).content).toMatch(
    /^\*\*Nodes · lab\*\*\n🟡 worker-2 · worker on host-b\nReady · cordoned/,
  );
  for (const [command, cordoned] of [
    ['uncordon', false],
    ['cordon', true],
    ['uncordon', false],
  ]) {
    const run = await lab.start(`/node ${command} Worker-2`, 'operator');
    await run.confirm({ user: 'operator' });
    await run.ends('succeeded');
    expect((await lab.node('worker-2')).cordoned).toBe(cordoned);
  }
});

test('the plan says what is at stake before anything is cordoned', async () => {
  const size = { resources: { requests: { storage: '1Gi' } } };
  const local = {
    required: {
      nodeSelectorTerms: [
        { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: ['worker-2'] }] },
      ],
    },
  };
  const shared = { accessModes: ['ReadWriteOnce'], storageClassName: '' };
  const inRisky = (name, spec) => workload('Deployment', name, { namespace: 'risky', spec });
  await lab.kubectl('cordon', 'worker-1');
  await lab.apply(
    namespace('risky'),
    {
      apiVersion: 'v1',
      kind: 'PersistentVolume',
      metadata: { name: 'disk' },
      spec: { ...shared, capacity: { storage: '1Gi' }, local: { path: '/data' }, nodeAffinity: local },
    },
    {
      apiVersion: 'v1',
      kind: 'PersistentVolumeClaim',
      metadata: { name: 'data', namespace: 'risky' },
      spec: { ...shared, ...size, volumeName: 'disk' },
    },
    inRisky('cache', emptyDir),
    inRisky('files', { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }] }),
    budget('cache', 'cache', 'risky'),
  );
  await lab.kubectl(
    'wait',
    '--namespace=risky',
    'deployment',
    '--all',
    '--for=condition=Available',
    '--timeout=60s',
  );

  const { plan } = (await lab.terminal('/node drain worker-2 dry-run')).result;
  expect(plan).toContain('emptyDir data is lost:\n• risky/cache');
  expect(plan).toMatch(/local volume.*\n• risky\/files-/);
  expect(plan).toMatch(/taints of the other open nodes.*\n• risky\/cache \(leaves 0 of 1 Ready\)/);
  expect(plan).toMatch(/budget will hold up the drain.*\n• risky\/cache-/);
  expect(plan).toContain('worker-1 is cordoned');
  expect((await lab.node('worker-2')).cordoned).toBe(false);
  await lab.kubectl('delete', '--namespace=risky', 'pdb,deployment', '--all', '--cascade=foreground');
  await lab.kubectl('uncordon', 'worker-1');
});

describe('a blocked budget', () => {
  test('is named and never deleted, and a cancel uncordons and lists what is still moving', async () => {
    await blockDrainOf(lab, 'worker-2');
    await lab.apply(
      workload('Deployment', 'slow', {
        spec: pinnedTo('worker-2'),
        annotations: { 'lab/terminate-ms': '15000' },
      }),
    );
    await lab.kubectl('wait', 'deployment/slow', '--for=condition=Available');
    const run = await lab.start('/node drain worker-2', 'operator');
    await run.confirm({ user: 'operator' });
    const stuck = await run.prompt();
    expect(stuck.content).toMatch(
      /default\/db-\S+: the PodDisruptionBudget default\/db needs 1 healthy, and has 1\. To let it go, raise its maxUnavailable to 1/,
    );

    await run.press(stuck, 'Cancel and uncordon', { user: 'operator' });
    expect((await run.ends('cancelled')).content).toMatch(/Still moving: \n• default\/slow-/);
    expect((await lab.node('worker-2')).cordoned).toBe(false);
    expect(await lab.names('pdb')).toEqual(['db']);
    await lab.kubectl('delete', 'deployment/slow', '--cascade=foreground');
  });

  test('lets the drain finish once it is relaxed, after "Keep waiting"', async () => {
    const run = await lab.start('/node drain worker-2');
    await run.confirm();
    await run.press(await run.prompt(), 'Keep waiting');
    await lab.kubectl('patch', 'pdb/db', '--type=merge', '--patch={"spec":{"maxUnavailable":1}}');
    await run.ends('succeeded');
    expect(await lab.podsOn('worker-2', 'default')).toEqual([]);
  });
});

describe('/cluster health', () => {
  test('puts problems first', async () => {
    const hungry = {
      containers: [{ name: 'app', image: 'lab/app', resources: { requests: { memory: '7800Mi' } } }],
    };
    await lab.apply(
      workload('Deployment', 'hungry', { spec: hungry, annotations: { 'lab/oom-killed': 'true' } }),
    );
    await lab.kubectl('wait', 'deployment/hungry', '--for=condition=Available');
    const { content, shown } = await lab.ask('/cluster health', 'viewer');
    expect(shown).toMatch(
      /^\*\*🔴 lab has \d problems\*\*\n🔴 default\/db has no Ready replica\n1 pod is Pending.*\n> 0\/3 nodes .*\n🟡/,
    );
    const firstFine = content.indexOf('🟢 etcd');
    const [problems, fine] = [content.slice(0, firstFine), content.slice(firstFine)];
    for (const problem of [
      'worker-2 is cordoned',
      'memory on worker-1 is 95% taken',
      "can't be scheduled",
      'was OOM-killed',
      'FailedScheduling',
    ])
      expect(problems).toContain(problem);
    expect(fine).toMatch(/etcd[\s\S]*readyz passes[\s\S]*Gate "shop": passes/);
    expect(fine).not.toContain('🔴');
  });

  test("shows what it can't read as unknown", async () => {
    lab.fleet.controlPlane.isVipDown = true;
    lab.fleet.controlPlane.cutConnections();
    const { result } = await lab.terminal('/cluster health');
    lab.fleet.controlPlane.isVipDown = false;
    expect(result.healthy).toBe(false);
    expect(
      result.areas.filter(({ status }) => status !== 'unknown').map(({ name, status }) => [name, status]),
    ).toEqual([
      ['etcd', 'ok'],
      ['Hosts', 'ok'],
    ]);
  });
});
