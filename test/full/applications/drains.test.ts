import { describe, expect, onTestFinished, test } from 'vitest';
import { serveWebhooks } from '../../../lab/harvester/webhooks.ts';
import { podsOf, readyOf, running, tidyAfterEach } from '../../support/applications.ts';
import { useLab } from '../../support/lab.ts';
import { apart, blockDrainOf, budget, job, pinnedTo, podSpec, workload } from '../../support/manifests.ts';
import { labelsOf } from '../../support/messages.ts';
import { bootsOf } from '../../support/scenario-kinds.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), worker(2)), ({ clusters }) => {
  clusters.lab.timeouts.drain = '10s';
});
tidyAfterEach(lab);

const planOf = async (command) =>
  (await (await lab.start(`${command} dry-run:true`)).ends('succeeded')).content;
const conditionsOf = async (name) =>
  (await lab.get('job', name)).status.conditions?.map(({ type }) => type) ?? [];
const asking = (memory, rest = {}) => ({
  name: `asks-${memory.toLowerCase()}`,
  image: 'lab/app',
  resources: { requests: { memory } },
  ...rest,
});

async function confirmed(command) {
  const run = await lab.start(command);
  return Object.assign(run, { plan: (await run.confirm()).content });
}

describe('what the plan says of room, beside what the real scheduler then does', () => {
  const RUNTIME = {
    apiVersion: 'node.k8s.io/v1',
    kind: 'RuntimeClass',
    metadata: { name: 'vm' },
    handler: 'vm',
    overhead: { podFixed: { memory: '2Gi' } },
  };
  const spread = {
    maxSkew: 1,
    topologyKey: 'kubernetes.io/hostname',
    whenUnsatisfiable: 'DoNotSchedule',
    labelSelector: { matchLabels: { app: 'app' } },
  };
  const sidecar = (memory) => asking(memory, { restartPolicy: 'Always' });
  const NO_ROOM = 'No other node has room for them';

  test.each([
    ['a sidecar', { initContainers: [sidecar('3Gi')], containers: [asking('2Gi')] }, NO_ROOM],
    ['an init container beside a sidecar', { initContainers: [sidecar('2Gi'), asking('3Gi')] }, NO_ROOM],
    ['an init container before a sidecar', { initContainers: [asking('3Gi'), sidecar('2Gi')] }, undefined],
    ['overhead', { runtimeClassName: 'vm', containers: [asking('3Gi')] }, NO_ROOM],
    ['an exact fit', { containers: [asking('4Gi')] }, undefined],
    ['anti-affinity', apart('app'), 'Anti-affinity keeps them off'],
    [
      'a topology spread',
      { topologySpreadConstraints: [spread] },
      'Their topology spread allows no other node',
    ],
    [
      'a host port',
      { containers: [{ name: 'app', image: 'lab/app', ports: [{ containerPort: 80, hostPort: 80 }] }] },
      'Their host port is taken',
    ],
  ])('%s', async (_, spec, obstacle) => {
    await lab.apply(RUNTIME);
    await running(lab, [workload('Deployment', 'app', { spec })], 'worker-1');
    await running(lab, [workload('Deployment', 'app', { spec, replicas: 2 })], 'worker-2');

    const run = await confirmed('/node drain worker-1');
    expect(run.plan.includes('the other nodes have room'), run.plan).toBe(!obstacle);
    expect(run.plan).toMatch(new RegExp(`${obstacle ?? 'will move'}.*\\n• default/app`));
    await run.ends('succeeded');
    const verdicts = async () =>
      (await podsOf(lab, 'app'))
        .map(({ status }) => status.conditions?.find(({ type }) => type === 'PodScheduled')?.status)
        .sort();
    await expect.poll(verdicts).toEqual([obstacle ? 'False' : 'True', 'True']);
  });

  test("where Slipway can't tell, it says so, and promises no room", async () => {
    const scratch = {
      volumeClaimTemplate: {
        spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } },
      },
    };
    await lab.apply(
      workload('Deployment', 'app', {
        spec: { schedulerName: 'gang', volumes: [{ name: 'tmp', ephemeral: scratch }] },
      }),
    );
    await expect.poll(() => podsOf(lab, 'app')).toHaveLength(1);
    const [{ metadata }] = await podsOf(lab, 'app');
    await lab.fleet.controlPlane.api.send(
      'POST',
      `/api/v1/namespaces/default/pods/${metadata.name}/binding`,
      {
        body: { metadata: { name: metadata.name }, target: { name: 'worker-1' } },
      },
    );
    const plan = await planOf('/node drain worker-1');
    expect(plan).toMatch(
      /can't tell whether these can run elsewhere:\n• default\/app: it has its own scheduler, gang/,
    );
    expect(plan).not.toContain('have room');
  });
});

test('the plan ties a budget to its pod, and the remedy that it gives lets the drain through', async () => {
  const keep = {
    ...budget('keep-primary', 'orders'),
    spec: { minAvailable: 1, selector: { matchLabels: { app: 'orders' } } },
  };
  await running(lab, [keep, workload('StatefulSet', 'orders')], 'worker-1');
  await lab.kubectl('wait', 'pdb/keep-primary', '--for=jsonpath={.status.currentHealthy}=1');
  expect(await planOf('/node drain worker-1')).toMatch(
    /• default\/orders-0: the PodDisruptionBudget default\/keep-primary .* Scale to 2 replicas/,
  );

  await running(lab, [workload('StatefulSet', 'orders', { replicas: 2 })], 'worker-2');
  await (await confirmed('/node drain worker-1')).ends('succeeded');
  expect([await lab.podsOn('worker-1', 'default'), await readyOf(lab, 'orders')]).toEqual([[], 2]);
});

describe('a Job', () => {
  test('that has no retry left is not said to move, and is waited for', async () => {
    await running(lab, [job('dump', { backoffLimit: 0 })], 'worker-1');
    const run = await confirmed('/node drain worker-1');
    expect(run.plan).toMatch(/ends this work for good.*\n• default\/dump-\w+ \(its Job has no retry left\)/);
    expect(run.plan.match(/default\/dump/g)).toHaveLength(1);
    await run.press(await run.prompt(), 'Wait for it');
    await run.saw('goes on when its work has finished');

    await lab.kubectl('annotate', 'pods', '--selector=job-name=dump', 'lab/exit=Succeeded');
    await run.ends('succeeded');
    await expect.poll(() => conditionsOf('dump')).toContain('Complete');
  });

  test('that has no retry left is ended only at the press of a button', async () => {
    await running(lab, [job('dump', { backoffLimit: 0 })], 'worker-1');
    const boots = bootsOf(lab, 'worker-1');
    const run = await confirmed('/guest restart worker-1');
    const question = await run.prompt();
    expect([await conditionsOf('dump'), bootsOf(lab, 'worker-1')]).toEqual([[], boots]);
    await run.press(question, 'End it now');
    await run.ends('succeeded');
    expect(await conditionsOf('dump')).toContain('Failed');
  });

  test('whose policy ignores evictions is said to start over, and does', async () => {
    const rules = [{ action: 'Ignore', onPodConditions: [{ type: 'DisruptionTarget' }] }];
    await running(lab, [job('dump', { backoffLimit: 0, podFailurePolicy: { rules } })], 'worker-1');
    const run = await confirmed('/node drain worker-1');
    expect(run.plan).toContain('default/dump (a Job, which starts over)');
    await run.ends('succeeded');
    await expect.poll(() => lab.podsOn('worker-2', 'default')).toHaveLength(1);
    expect(await conditionsOf('dump')).toEqual([]);
  });
});

describe('while others act', () => {
  const relax = () => lab.kubectl('patch', 'pdb/db', '--type=merge', '--patch={"spec":{"maxUnavailable":1}}');
  const placedOn = (nodeName, name, spec, metadata) => ({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, ...metadata },
    spec: podSpec({ nodeName, ...spec }),
  });

  test('a node that someone uncordons in mid-drain ends cordoned and empty, and a workload that came is not lost unsaid', async () => {
    await blockDrainOf(lab, 'worker-1');
    const run = await confirmed('/node drain worker-1');
    const stuck = await run.prompt();
    await lab.kubectl('uncordon', 'worker-1');
    await running(lab, [workload('Deployment', 'late', { spec: pinnedTo('worker-1') })]);
    await relax();
    await run.press(stuck, 'Keep waiting');
    await expect.poll(async () => (await lab.node('worker-1')).cordoned).toBe(true);
    await expect.poll(() => lab.podsOn('worker-1', 'default')).toEqual([]);
    const question = await run.prompt();
    expect(question.content).toMatch(
      /default\/late has 0 of 1 Ready:\n• default\/late-\S+ can't be scheduled/,
    );
    await run.press(question, 'Go on regardless');
    await run.ends('succeeded');
    expect(run.text).toContain('Someone had uncordoned worker-1');
  });

  test('a pod with data that came after the plan brings a new question, and stays until it is answered', async () => {
    await blockDrainOf(lab, 'worker-1');
    const run = await confirmed('/node drain worker-1');
    const stuck = await run.prompt();
    const { uid } = await lab.node('worker-1');
    const ownerReferences = [
      { apiVersion: 'example.test/v1', kind: 'Cache', name: 'cache', uid, controller: true },
    ];
    // It never turns Ready, so the run has no replica to wait for afterwards.
    const metadata = { ownerReferences, annotations: { 'lab/stalled': '' } };
    await lab.apply(placedOn('worker-1', 'cache-0', { volumes: [{ name: 'data', emptyDir: {} }] }, metadata));
    await relax();
    await run.press(stuck, 'Keep waiting');

    const question = await run.prompt();
    expect(question.content).toMatch(/since the plan[\s\S]*emptyDir data is lost:\n• default\/cache/);
    expect(await lab.podsOn('worker-1', 'default')).toContain('cache-0');
    await run.confirm({ prompt: question });
    await run.ends('succeeded');
    expect(await lab.podsOn('worker-1', 'default')).toEqual([]);
  });

  test('a bare pod that came after the plan holds up a restart', async () => {
    await blockDrainOf(lab, 'worker-1');
    const boots = bootsOf(lab, 'worker-1');
    const run = await confirmed('/guest restart worker-1');
    const stuck = await run.prompt();
    await lab.apply(placedOn('worker-1', 'debug'));
    await relax();
    await run.press(stuck, 'Keep waiting');
    const again = await run.prompt();
    expect(again.content).toContain('default/debug: it has no controller');
    await run.press(again, 'Cancel and uncordon');
    await run.ends('cancelled');
    expect(bootsOf(lab, 'worker-1')).toBe(boots);
    expect(await lab.podsOn('worker-1', 'default')).toContain('debug');
  });

  test("the button doesn't promise to lift someone else's cordon", async () => {
    await blockDrainOf(lab, 'worker-1');
    await (await confirmed('/node cordon worker-1')).ends('succeeded');
    const run = await confirmed('/node drain worker-1');
    const stuck = await run.prompt();
    expect([labelsOf(stuck).at(-1), stuck.content]).toEqual([
      'Cancel',
      expect.stringContaining('a cancel leaves it cordoned'),
    ]);
    await run.press(stuck, 'Cancel');
    await run.ends('cancelled');
    expect((await lab.node('worker-1')).cordoned).toBe(true);
  });

  test.each([500, 403])(
    'an eviction that a webhook denies with %i for a while is tried again',
    async (code) => {
      await running(lab, [workload('Deployment', 'app')], 'worker-1');
      const asked = [];
      const webhook = await serveWebhooks(lab.fleet.controlPlane.api, lab.lab.pki, [
        {
          name: 'evictions.example.test',
          rule: { apiGroups: [''], resources: ['pods/eviction'], operations: ['CREATE'] },
          onlyIf: "request.name.startsWith('app-')",
          admit: async () =>
            asked.push(Date.now()) && Date.now() - asked[0] < 4000 ? { code, message: 'not now' } : undefined,
        },
      ]);
      onTestFinished(async () => {
        await lab.kubectl('delete', 'validatingwebhookconfigurations,mutatingwebhookconfigurations', '--all');
        webhook.close().closeAllConnections();
      });
      await (await confirmed('/node drain worker-1')).ends('succeeded');
      expect(asked.length).toBeGreaterThan(1);
      expect(await lab.podsOn('worker-1', 'default')).toEqual([]);
    },
  );
});

test("/node uncordon of a machine that is off doesn't say that it takes pods", async () => {
  await lab.kubectl('cordon', 'worker-2');
  await lab.fleet.powerOff('worker-2');
  const run = await confirmed('/node uncordon worker-2');
  expect(run.plan).toContain("It isn't Ready");
  expect((await run.ends('succeeded')).content).toContain("uncordoned, but it isn't Ready");
});
