import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll, afterEach, describe, expect, test } from 'vitest';
import {
  holdNewPods,
  podsOf,
  readyOf,
  running,
  tidyAfterEach,
  watchServing,
} from '../../support/applications.ts';
import { useLab } from '../../support/lab.ts';
import { apart, workload } from '../../support/manifests.ts';
import { labelsOf } from '../../support/messages.ts';
import { bootsOf } from '../../support/scenario-kinds.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const WORKERS = ['worker-1', 'worker-2', 'worker-3'];

let isStorageWell = () => true;
const storage = createServer((_, response) => response.writeHead(isStorageWell() ? 200 : 503).end());
await once(storage.listen(0, '127.0.0.1'), 'listening');
afterAll(() => storage.close());
afterEach(() => {
  isStorageWell = () => true;
});

const lab = useLab(k3s(server(1), worker(1), worker(2), worker(3)), ({ clusters }) => {
  clusters.lab.timeouts.gate = '15s';
  clusters.lab.gates = [
    { name: 'storage', http: { url: `http://127.0.0.1:${storage.address().port}` }, timeout: '6s' },
  ];
});
tidyAfterEach(lab);

/** Returns the way to ask how often each worker has booted since. */
function countBoots() {
  const before = WORKERS.map((name) => bootsOf(lab, name));
  return () => WORKERS.map((name, index) => bootsOf(lab, name) - before[index]);
}

const slow = (name, spec) =>
  workload('Deployment', name, { replicas: 3, spec, annotations: { 'lab/start-ms': '2000' } });

test('/cluster reboot waits for a replica that needs its node back, names it, and never takes a second one down', async () => {
  await running(lab, [workload('Deployment', 'api', { replicas: 3, spec: apart('api') })]);
  const release = await holdNewPods(lab, 'api');
  const [fewest, boots] = [watchServing(lab, 'api'), countBoots()];

  const run = await lab.start('/cluster reboot role:worker');
  const { content } = await run.confirm();
  expect(content).toMatch(/can't run on another node.*\n• default\/api \(leaves 2 of 3 Ready\)/);
  expect(content).toMatch(/• worker-1: moves \w+ pod[\s\S]*etcd's leader stays/);
  const question = await run.prompt();
  expect(question.content).toMatch(
    /default\/api has 2 of 3 Ready:\n• default\/api-\S+ has not started on worker-1/,
  );
  expect([boots(), (await lab.node('worker-1')).cordoned]).toEqual([[1, 0, 0], false]);

  await release();
  await run.press(question, 'Keep waiting');
  await run.ends('succeeded');
  expect([boots(), fewest(), await readyOf(lab, 'api')]).toEqual([[1, 1, 1], 2, 3]);
});

test('"Stop here" at that question leaves the other nodes untouched', async () => {
  await running(lab, [workload('Deployment', 'api', { replicas: 3, spec: apart('api') })]);
  await holdNewPods(lab, 'api');
  const boots = countBoots();
  const run = await lab.start('/cluster reboot role:worker');
  await run.confirm();
  await run.press(await run.prompt(), 'Stop here');
  expect((await run.ends('cancelled')).content).toContain(
    'The workloads of worker-1 were not all Ready again',
  );
  expect([boots(), await readyOf(lab, 'api')]).toEqual([[1, 0, 0], 2]);
});

test('a rollout keeps two of three replicas up with no budget, even if they share a node, and passes a broken app', async () => {
  await running(lab, [slow('api')], 'worker-1');
  await lab.apply(
    workload('Deployment', 'broken', {
      replicas: 3,
      spec: apart('broken'),
      annotations: { 'lab/stalled': '' },
    }),
  );
  for (const name of WORKERS) await lab.flake.release(name, 'good');
  const [fewest, boots] = [watchServing(lab, 'api'), countBoots()];

  const run = await lab.start('/rollout');
  expect((await run.confirm()).content).toMatch(
    /Short of replicas already.*\n• default\/broken: 0 of 3 Ready/,
  );
  await run.ends('succeeded');
  expect([boots(), fewest(), await readyOf(lab, 'api')]).toEqual([[1, 1, 1], 2, 3]);
});

test.each([
  ['/node drain worker-2'],
  ['/guest restart worker-2'],
  ['/host reboot host-b'],
  ['/guest stop worker-2', '/guest start worker-2'],
])('%s ends only when the replicas that it moved are Ready', async (command, wayBack) => {
  await running(lab, [slow('api')], 'worker-2');
  const fewest = watchServing(lab, 'api');
  const run = await lab.start(command);
  await run.confirm();
  await run.ends('succeeded');
  expect([await readyOf(lab, 'api'), fewest()]).toEqual([3, 2]);
  if (wayBack) expect((await lab.terminal(wayBack)).state).toBe('succeeded');
});

test("a drain doesn't wait for a replica that can run nowhere else", async () => {
  await running(lab, [workload('Deployment', 'api', { replicas: 3, spec: apart('api') })]);
  const run = await lab.start('/node drain worker-3');
  expect((await run.confirm()).content).toMatch(/Anti-affinity keeps them off.*\n• default\/api/);
  expect((await run.ends('succeeded')).content).toMatch(/nowhere else to run:\n• default\/api/);
  expect(await readyOf(lab, 'api')).toBe(2);
});

test('a plan that was confirmed before a replica was lost asks again, and says how few would be left', async () => {
  await running(lab, [workload('Deployment', 'api', { replicas: 3, spec: apart('api') })]);
  const run = await lab.start('/node drain worker-2');
  const prompt = await run.prompt();
  expect(prompt.content).not.toContain('fewer than two');
  expect((await lab.terminal('/node drain worker-3')).state).toBe('succeeded');

  await run.confirm({ prompt });
  const again = await run.prompt();
  expect(again.content).toMatch(/fewer than two Ready replicas:\n• default\/api \(leaves 1 of 3 Ready\)/);
  await run.press(again, 'Cancel');
  await run.ends('cancelled');
  expect(await readyOf(lab, 'api')).toBe(2);
});

test('a drain stops before the second replica if the first one never comes up, and asks', async () => {
  await running(lab, [workload('Deployment', 'api', { replicas: 3 })], 'worker-1');
  await holdNewPods(lab, 'api');
  const run = await lab.start('/node drain worker-1');
  await run.confirm();
  const stuck = await run.prompt();
  expect(stuck.content).toMatch(
    /default\/api is down to 2 Ready replicas of 3: default\/api-\S+ has not started/,
  );
  expect(labelsOf(stuck)).toEqual(['Keep waiting', 'Evict them anyway', 'Cancel and uncordon']);
  expect(await readyOf(lab, 'api')).toBe(2);

  await run.press(stuck, 'Evict them anyway');
  await run.press(await run.prompt(), 'Go on regardless');
  expect((await run.ends('succeeded')).content).toMatch(/Not Ready again:\n• default\/api has 0 of 3 Ready/);
});

describe('a gate that fails once the machine has booted', () => {
  const failAfterBoot = (boots) => {
    isStorageWell = () => boots()[1] === 0;
  };

  test.each(['/node reboot worker-2', '/guest restart worker-2', '/host reboot host-b'])(
    'keeps the node of %s cordoned, and asks, with no second boot',
    async (command) => {
      const boots = countBoots();
      failAfterBoot(boots);
      const run = await lab.start(command);
      await run.confirm();
      const question = await run.prompt();
      expect(question.content).toMatch(
        /worker-2 has booted, and a gate fails[\s\S]*storage[\s\S]*stays cordoned/,
      );
      expect([boots(), (await lab.node('worker-2')).cordoned]).toEqual([[0, 1, 0], true]);

      isStorageWell = () => true;
      await run.press(question, 'Keep waiting');
      await run.ends('succeeded');
      expect([boots(), (await lab.node('worker-2')).cordoned]).toEqual([[0, 1, 0], false]);
    },
  );

  test('can be left so, and the run says how to lift the cordon', async () => {
    const boots = countBoots();
    failAfterBoot(boots);
    const run = await lab.start('/node reboot worker-2');
    await run.confirm();
    await run.press(await run.prompt(), 'Leave it cordoned');
    expect((await run.ends('cancelled')).content).toContain('/node uncordon node:worker-2');
    expect([boots(), (await lab.node('worker-2')).cordoned]).toEqual([[0, 1, 0], true]);
  });

  test('rolls a release back, and first drains the pods that the node has taken again', async () => {
    await running(lab, [workload('Deployment', 'api', { replicas: 3, spec: apart('api') })]);
    const [before, boots] = [lab.link('worker-2', 'booted'), countBoots()];
    await lab.flake.release('worker-2', 'good');
    isStorageWell = () => lab.link('worker-2', 'booted') === before;
    const there = async () =>
      (await podsOf(lab, 'api')).find(({ spec }) => spec.nodeName === 'worker-2')?.metadata.uid;
    const first = await there();

    const run = await lab.start('/deploy worker-2');
    await run.confirm();
    await expect.poll(async () => [first, undefined].includes(await there())).toBe(false);
    const second = await there();
    await run.ends('rolled-back');
    expect([lab.link('worker-2', 'booted'), boots()]).toEqual([before, [0, 2, 0]]);
    // A pod that went down with its machine would still be there.
    expect([second, undefined]).not.toContain(await there());
    expect([await readyOf(lab, 'api'), (await lab.node('worker-2')).cordoned]).toEqual([3, false]);
  });
});
