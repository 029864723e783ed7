import { afterEach, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import {
  aWhile,
  cancelLeftovers,
  expectPaused,
  freeze,
  greetOn,
  showsPaused,
  untilBack,
  useGate,
  within,
} from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { blockDrainOf, budget, pinnedTo, workload } from '../../support/manifests.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const WORKERS = ['worker-1', 'worker-2'];
const gate = await useGate();
const lab = useLab(k3s(server(1), worker(1), worker(2)), ({ clusters }) => {
  clusters.lab.gates = [gate.config];
  clusters.lab.timeouts.drain = '8s';
});
cancelLeftovers(lab);
afterEach(gate.open);

beforeEach(async () => {
  await lab.kubectl('delete', 'pdb,deployment', '--all', '--cascade=foreground');
  for (const name of WORKERS) await untilBack(lab, name);
  await lab.kubectl('uncordon', ...WORKERS);
});

const bootsOf = (guest) => lab.fleet.microvm(guest).boots;
const untilAvailable = () =>
  lab.kubectl('wait', 'deployment', '--all', '--for=condition=Available', '--timeout=60s');
const missingFrom = (text, names) => names.filter((name) => !text.includes(name));

test("a reboot works, whatever the host's login prints", async () => {
  greetOn(lab, 'host-b');
  const boots = bootsOf('worker-2');
  const run = await lab.start('/node reboot worker-2');
  await run.confirm();
  await run.ends('succeeded');
  expect(bootsOf('worker-2')).toBe(boots + 1);
  expect(await lab.node('worker-2')).toMatchObject({ ready: true, cordoned: false });
});

describe('under a freeze', () => {
  async function expectHeldUntilUnfrozen(run, unfreeze) {
    const pods = await lab.podsOn('worker-2', 'default');
    await within(4000, () => showsPaused(run));
    await lab.kubectl('delete', 'pdb/db');
    await expectPaused(run, /frozen/);
    await aWhile();
    expect(await lab.podsOn('worker-2', 'default')).toEqual(pods);

    await unfreeze();
    await run.ends('succeeded');
    expect(await lab.podsOn('worker-2', 'default')).toEqual([]);
  }

  test('"Keep waiting" evicts nothing', async () => {
    await blockDrainOf(lab, 'worker-2');
    const run = await lab.start('/node drain worker-2');
    await run.confirm();
    const stuck = await run.prompt();
    const { unfreeze } = await freeze(lab);
    await run.press(stuck, 'Keep waiting');
    await expectHeldUntilUnfrozen(run, unfreeze);
  });

  test('a drain that is under way evicts nothing more', async () => {
    await blockDrainOf(lab, 'worker-2');
    onTestFinished(() => lab.restartBot());
    await lab.restartBot((_, cluster) => Object.assign(cluster.timeouts, { drain: '60s' }));
    const run = await lab.start('/node drain worker-2');
    await run.confirm();
    await expect.poll(() => run.cards[0].content).toContain('db-');
    await expectHeldUntilUnfrozen(run, (await freeze(lab)).unfreeze);
  });
});

test('"Restart without drain" names every pod that it covers, and asks again about a new one', async () => {
  const guarded = (name, replicas) => [
    workload('Deployment', name, { replicas, spec: { nodeName: 'worker-2' } }),
    budget(name),
  ];
  await lab.apply(...guarded('db', 8));
  await lab.kubectl('wait', 'pdb/db', '--for=jsonpath={.status.currentHealthy}=8', '--timeout=60s');
  const boots = bootsOf('worker-2');
  const run = await lab.start('/guest restart worker-2');
  await run.confirm();
  const stuck = await run.prompt();
  expect.soft(missingFrom(run.text, await lab.podsOn('worker-2', 'default'))).toEqual([]);

  await lab.apply(...guarded('latecomer', 1));
  await untilAvailable();
  await run.press(stuck, 'Restart without drain');
  await run.prompt();
  expect(run.text).toContain('latecomer');
  expect(bootsOf('worker-2')).toBe(boots);
});

test.each(['/node drain worker-2', '/rollout guests:worker-2'])(
  'the plan of %s names every loss, however many',
  async (command) => {
    const names = [...'abcdefghijkl'].map((letter) => `cache-${letter}`);
    const spec = { ...pinnedTo('worker-2'), volumes: [{ name: 'scratch', emptyDir: {} }] };
    await lab.apply(...names.map((name) => workload('Deployment', name, { spec })));
    await Promise.all([untilAvailable(), lab.flake.release('worker-2', 'good')]);
    const run = await lab.start(command);
    await run.prompt();
    expect(missingFrom(run.text, names), run.text).toEqual([]);
  },
);

describe('a cancel', () => {
  test('just after a reboot boots nothing again, and puts that machine back in service', async () => {
    const [first, second] = WORKERS.map(bootsOf);
    gate.closeAfterBootOf(lab.fleet.microvm('worker-1'));
    const run = await lab.start('/cluster reboot role:worker');
    await run.confirm();
    await gate.reached();
    await lab.ask(`/runs cancel ${run.id}`);
    gate.open();

    const { content } = await run.ends('cancelled');
    expect(WORKERS.map(bootsOf), run.text).toEqual([first + 1, second]);
    expect(content).toContain('✅ worker-1');
    expect(await lab.node('worker-1')).toMatchObject({ ready: true, cordoned: false });
  });

  test('of a start stops the guest again', async () => {
    const stop = await lab.start('/guest stop worker-2');
    await stop.confirm();
    await stop.ends('succeeded');
    const boots = bootsOf('worker-2');
    gate.closeAfterBootOf(lab.fleet.microvm('worker-2'));
    const run = await lab.start('/guest start worker-2');
    await run.confirm();
    await gate.reached();
    await lab.ask(`/runs cancel ${run.id}`);
    gate.open();

    await run.ends('cancelled');
    expect([lab.fleet.machine('worker-2').isOn, bootsOf('worker-2')], run.text).toEqual([false, boots + 1]);
  });
});
