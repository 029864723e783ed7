import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { relink } from '../../lab/machine/microvm-unit.ts';
import { useLab } from '../support/lab.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';

const lab = useLab(
  k3s(
    server(1),
    worker(2),
    { name: 'dns', role: 'none', host: 'host-b' },
    metal('pi-1', 'agent', { isNixos: true }),
  ),
  (config) => {
    config.clusters.lab.timeouts.revert = '20s';
    config.clusters.lab.controlPlaneTaint = 'node-role.kubernetes.io/control-plane:NoSchedule';
  },
);

async function succeeds(text) {
  const run = await lab.terminal(text);
  expect(run.state, run.stderr).toBe('succeeded');
  return run;
}

const statesOf = async (guest) =>
  (await succeeds('/guest list')).result.hosts
    .flatMap(({ guests }) => guests)
    .find(({ name }) => name === guest).states;
const inService = { ready: true, cordoned: false };

describe('/guest', () => {
  let first;

  test('build shows the diff and deploys nothing, and list says how each guest stands', async () => {
    first = lab.link('dns', 'booted');
    expect(await statesOf('dns')).toEqual(['current']);
    await lab.flake.release('dns', 'good');
    expect((await (await lab.start('/guest build dns')).ends('succeeded')).content).toContain(
      'k3s 1.34.1 → 1.34.2',
    );
    expect([lab.link('dns', 'current'), await statesOf('dns')]).toEqual([first, ['behind the flake']]);
    const { runner } = (await succeeds('/deploy dns')).result;
    expect(await statesOf('dns')).toEqual(['due to be reverted by its host']);
    relink(join(lab.fleet.microvm('dns').folder, 'current'), first);
    expect(await statesOf('dns')).toContain('installed but not booted');
    relink(join(lab.fleet.microvm('dns').folder, 'current'), runner);
  });

  test('list makes one row of an unreachable host, and logs attaches the journal', async () => {
    Object.assign(lab.fleet.machine('host-a'), { isUnreachable: true }).cutConnections();
    const { content } = await lab.ask('/guest list', 'viewer');
    lab.fleet.machine('host-a').isUnreachable = false;
    expect(content).toMatch(/host-a\*\*\n🔴 Unreachable.*\n\n\*\*host-b\*\*\n🟢 worker-2: current/);
    const { attachments } = await lab.ask('/guest logs dns', 'viewer');
    expect(await (await fetch(attachments[0].url)).text()).toContain('Welcome to NixOS, dns release 2');
  });

  test("rollback goes back a runner at a time, even after the host's garbage has been collected", async () => {
    const second = lab.link('dns', 'booted');
    await lab.flake.release('dns', 'good');
    await succeeds('/deploy dns');
    const host = lab.fleet.machine('host-b');
    await lab.flake.release('dns', 'good');
    const garbage = await lab.runnerOf('dns');
    await lab.flake.nix('copy', '--no-check-sigs', '--to', lab.flake.storeOf(host.dir), garbage);
    await lab.lab.site.run([lab.lab.site.tool('nix-store'), '--gc'], {
      env: lab.flake.environment(host.dir),
    });
    expect(existsSync(host.path('nix/store', basename(garbage)))).toBe(false);

    for (const expected of [second, first]) {
      await succeeds('/guest rollback dns');
      expect([lab.link('dns', 'booted'), lab.fleet.machine('dns').isOn]).toEqual([expected, true]);
    }
    expect((await lab.terminal('/guest rollback dns')).stderr).toContain('no earlier runner');
    expect(readdirSync(join(host.paths.gcRoots, 'slipway/dns')).sort()).toEqual(
      [first, second].map((runner) => basename(runner)).sort(),
    );
  });

  test("stop drains and stays stopped, start lifts its cordon, and the sole server can't be stopped", async () => {
    await succeeds('/guest stop worker-2');
    expect([await statesOf('worker-2'), await lab.podsOn('worker-2')]).toEqual([['stopped'], []]);
    expect((await succeeds('/rollout dry-run')).result.plan).toContain('worker-2 is stopped');
    await succeeds('/guest start worker-2');
    expect(await lab.node('worker-2')).toMatchObject({
      ...inService,
      bootId: lab.fleet.machine('worker-2').bootId,
    });
    expect(await lab.terminal('/guest stop master-1')).toMatchObject({
      state: 'refused',
      stderr: expect.stringContaining('majority-must-remain'),
    });
  });
});

describe('/host switch', () => {
  test('that cuts SSH reverts by itself, and each guest gets its runner back', async () => {
    await lab.flake.release('worker-2', 'good');
    const { runner } = (await succeeds('/deploy worker-2')).result;
    const [before, images] = [lab.systemOf('host-b'), lab.images('worker-2')];
    await lab.flake.release('host-b', 'cuts-ssh');

    const { state, stderr } = await lab.terminal('/host switch host-b ref:main');
    expect(state, stderr).toBe('rolled-back');
    expect(stderr).toContain('host-b has reverted by itself');
    expect(lab.systemOf('host-b')).toEqual(before);
    expect([lab.link('worker-2', 'current'), lab.link('worker-2', 'booted'), lab.images('worker-2')]).toEqual(
      [runner, runner, images],
    );
    expect(await lab.node('worker-2')).toMatchObject(inService);
  });

  test('goes to the commit last deployed, and shows what restarts, is re-pointed and comes back', async () => {
    await lab.flake.release('host-b', 'good');
    await lab.flake.release('dns', 'good', { restartIfChanged: false });
    const commit = await lab.flake.release('worker-2', 'good');
    const system = await lab.flake.buildSystem('host-b');
    await succeeds('/deploy worker-2');
    await succeeds('/guest stop dns');
    await lab.flake.release('host-b', 'cuts-ssh');

    const { result, stderr } = await succeeds('/host switch host-b');
    expect(result.commit).toBe(commit);
    expect(stderr).toMatch(
      /Restarts, together:\n• worker-2.*\nRe-points.*\n• dns.*\n⚠️ Brings back:\n• dns[\s\S]*Drained/,
    );
    expect(lab.systemOf('host-b')).toEqual({ running: system, boots: system });
    expect([await statesOf('worker-2'), await lab.node('worker-2')]).toMatchObject([['current'], inService]);
  });

  test('drains and gates a machine that is itself a Node', async () => {
    await lab.flake.release('pi-1', 'good');
    expect((await succeeds('/host switch pi-1')).stderr).toMatch(
      /Cordoned pi-1[\s\S]*Activated[\s\S]*The Node is Ready[\s\S]*Uncordoned pi-1/,
    );
    expect(lab.systemOf('pi-1').boots).toBe(await lab.flake.buildSystem('pi-1'));
  });
});

test.each([
  ['/node reboot pi-1', 'pi-1', 'pi-1'],
  ['/host reboot host-b', 'host-b', 'worker-2'],
])('%s drains, reboots once, gates and uncordons', async (command, machine, node) => {
  const before = await lab.node(node);
  expect((await succeeds(command)).stderr).toMatch(
    /Drained[\s\S]*Reboot[\s\S]*Cilium is Ready[\s\S]*Uncordoned/,
  );
  expect(lab.fleet.machine(machine).history.filter((line) => line === 'systemctl reboot')).toHaveLength(1);
  expect(await lab.node(node)).toMatchObject({
    ...inService,
    bootId: expect.not.stringContaining(before.bootId),
  });
});

test('/cluster health reports a control-plane Node that lacks its taint', async () => {
  expect((await lab.ask('/cluster health')).content).not.toContain('lacks its taint');
  await lab.kubectl('taint', 'nodes', 'master-1', 'node-role.kubernetes.io/control-plane-');
  expect((await lab.ask('/cluster health')).content).toContain('master-1 lacks its taint');
});

test('/guest restart drains, boots the same runner once more, gates and uncordons', async () => {
  const before = await lab.node('worker-2');
  const [runner, restarts] = [lab.link('worker-2', 'booted'), lab.restartsOf('worker-2')];
  expect((await succeeds('/guest restart worker-2')).stderr).toMatch(
    /Drained[\s\S]*Restarted worker-2[\s\S]*Cilium is Ready[\s\S]*Uncordoned/,
  );
  expect([lab.link('worker-2', 'booted'), lab.restartsOf('worker-2')]).toEqual([runner, restarts + 1]);
  expect(await lab.node('worker-2')).toMatchObject({
    ...inService,
    bootId: expect.not.stringContaining(before.bootId),
  });
});
