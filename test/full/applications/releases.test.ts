import { describe, expect, test } from 'vitest';
import { useLab } from '../../support/lab.ts';
import { bootsOf } from '../../support/scenario-kinds.ts';
import { k3s, server, worker } from '../../support/topologies.ts';

const lab = useLab(k3s(server(1), server(2), server(3), worker(1), worker(2), worker(3)), ({ clusters }) => {
  Object.assign(clusters.lab.timeouts, { gate: '15s', revert: '3m' });
  clusters.lab.watch.every = '1s';
});

async function ends(state, command) {
  const run = await lab.start(command);
  const { content: plan } = await run.confirm();
  return { plan, end: (await run.ends(state)).content };
}
const succeeds = (command) => ends('succeeded', command);
const planOf = async (command) =>
  (await (await lab.start(`${command} dry-run:true`)).ends('succeeded')).content;
const inService = { ready: true, cordoned: false };

describe("plans say what happens to etcd's leader and to pods", () => {
  test.each([
    ['/cluster reboot', /master-2: hands over as etcd's leader, moves no pod[\s\S]*worker-1: moves \d pod/],
    ['/host reboot host-b', /leader[\s\S]*pods? will move/],
    ['/guest stop master-2', /leader[\s\S]*No pod has to move/],
    ['/guest stop worker-1', /leader stays[\s\S]*pods? will move/],
    ['/etcd defrag', /master-2 is etcd's leader, and hands over before its turn. No pod moves/],
  ])('%s', async (command, expected) => {
    await lab.makeLeader('master-2');
    expect(await planOf(command)).toMatch(expected);
  });
});

test('a promotion warns when one host would then hold enough voters to stop the cluster', async () => {
  await lab.flake.release('worker-1', 'good', { role: 'server' });
  const plan = await planOf('/node promote worker-1');
  await lab.flake.release('worker-1', 'good', { role: 'agent' });
  expect(plan).toContain('host-a would hold 2 of 4 voters, so losing it stops the cluster');
});

test('a switch says which commit it takes and why, and any plan warns of a downgrade', async () => {
  const older = await lab.flake.release('worker-1', 'good');
  await succeeds('/deploy worker-1');
  const newer = await lab.flake.release('host-a', 'good');
  expect(await planOf('/host switch host-a')).toContain(
    `It takes ${older.slice(0, 7)} because worker-1 was last deployed at it`,
  );
  expect((await succeeds('/host switch host-a ref:main')).plan).toContain(
    `It takes ${newer.slice(0, 7)} because you named main`,
  );

  const { content } = await (await lab.start('/host switch host-a')).ends('succeeded');
  expect(content).toMatch(/Nothing to do[\s\S]*host-a was last switched to it/);
  expect(await planOf(`/host switch host-a ref:${older}`)).toContain('A downgrade of host-a');
  expect(await planOf('/guest rollback worker-1')).toContain('A downgrade of worker-1: k3s');
});

describe('a broken release', () => {
  test('of a stopped guest is rolled back, and the guest is stopped and cordoned as before', async () => {
    const good = lab.link('worker-3', 'booted');
    await succeeds('/guest stop worker-3');
    await lab.flake.release('worker-3', 'broken');
    await ends('rolled-back', '/deploy worker-3');
    expect([lab.link('worker-3', 'current'), lab.fleet.machine('worker-3').isOn]).toEqual([good, false]);
    expect((await lab.node('worker-3')).cordoned).toBe(true);
    await succeeds('/guest start worker-3');
    expect([lab.link('worker-3', 'booted'), await lab.node('worker-3')]).toMatchObject([good, inService]);
  });

  test.each(['/deploy worker-3', '/rollout guests:worker-3', '/host switch host-c ref:main'])(
    'is remembered in the plan of %s',
    async (command) => {
      expect(await planOf(command)).toMatch(/This release of worker-3 has failed before/);
    },
  );

  test('that stops a rollout leaves it failed, and the end names the guests that their hosts will revert', async () => {
    await lab.flake.release('worker-2', 'good');
    const run = await lab.start('/rollout guests:worker-2,worker-3');
    await run.confirm();
    await run.press(await run.prompt(), 'Leave them');
    expect((await run.ends('failed')).content).toMatch(/reverts them:\n• worker-2, on host-b/);
    expect(lab.link('worker-2', 'booted')).toBe(await lab.runnerOf('worker-2'));
    await lab.flake.release('worker-3', 'good');
  });
});

test("a stop's cordon is lifted when the guest's host brings it back", async () => {
  await succeeds('/guest stop master-2');
  await succeeds('/host reboot host-b');
  expect(await lab.node('master-2')).toMatchObject(inService);
});

test("/guest start lifts a stop's cordon from a guest that something else has started, with no restart", async () => {
  await succeeds('/guest stop worker-2');
  await lab.fleet.powerOn('worker-2');
  const boots = bootsOf(lab, 'worker-2');
  await expect
    .poll(async () => (await lab.node('worker-2')).bootId)
    .toBe(lab.fleet.machine('worker-2').bootId);
  expect((await succeeds('/guest start worker-2')).end).toContain('Its cordon is lifted');
  expect([bootsOf(lab, 'worker-2'), await lab.node('worker-2')]).toMatchObject([boots, inService]);
});

test('an open alert about quorum names the member that is away now', async () => {
  await lab.makeLeader('master-1');
  const latest = () => lab.notices.findLast((line) => line.includes(' voters'));
  await succeeds('/guest stop master-3');
  await expect.poll(latest).toContain('master-3');
  const run = await lab.start('/guest start master-3');
  await run.confirm();
  await run.saw('etcd member is caught up');
  lab.member('master-2').process.signal('SIGSTOP');
  await expect
    .poll(latest)
    .toMatch(/🔴.*master-2/)
    .finally(() => lab.member('master-2').process.signal('SIGCONT'));
  await run.ends('succeeded');
  await lab.untilEtcdHealthy();
});

describe('a stopped server that comes back crashing', () => {
  test('fails the switch of its host, which goes back', async () => {
    await succeeds('/guest stop master-3');
    await lab.flake.release('master-3', 'crashing');
    const before = lab.systemOf('host-c');
    expect((await ends('rolled-back', '/host switch host-c ref:main')).end).toContain('master-3');
    expect([lab.systemOf('host-c'), lab.fleet.machine('master-3').isOn]).toEqual([before, false]);
    expect(await lab.node('worker-3')).toMatchObject(inService);
  });

  test('brings a question after the reboot of its host', async () => {
    const crashing = await lab.flake.buildSystem('host-c');
    await lab.flake.nix(
      'copy',
      '--no-check-sigs',
      '--to',
      lab.flake.storeOf(lab.fleet.machine('host-c').dir),
      crashing,
    );
    await lab.fleet.hardware('host-c').makeBootable(crashing);
    const run = await lab.start('/host reboot host-c');
    expect((await run.confirm()).content).toMatch(/This release of master-3 has failed before/);
    const question = await run.prompt();
    expect(question.content).toContain('master-3 has booted, and a gate fails');
    await run.press(question, 'Leave it cordoned');
    await run.ends('cancelled');
    expect((await lab.node('master-3')).cordoned).toBe(true);
  });
});
