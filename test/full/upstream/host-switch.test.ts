import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, onTestFinished, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import { cancelLeftovers, expectRefused, leaveState, plainGuest, useGate } from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { bootsOf, callsTo } from '../../support/scenario-kinds.ts';
import { etcdOnly, k3s, metal, server, worker } from '../../support/topologies.ts';

const REVERT_SECONDS = 8;
const gate = await useGate();
afterEach(gate.open);

async function switching(lab, host) {
  const run = await lab.start(`/host switch ${host} ref:main`);
  return { run, plan: (await run.confirm()).content };
}

describe('on a host whose guests are no Nodes', () => {
  const lab = useLab(
    etcdOnly(
      server(1),
      server(2, { host: 'host-a' }),
      server(3),
      server(4, { host: 'host-c' }),
      ...['dns', 'printer'].map((name) => plainGuest(name, 'host-b')),
    ),
    ({ clusters: { lab: cluster } }) => {
      for (const guest of ['printer', 'master-4']) delete cluster.guests[guest];
      cluster.gates = [gate.config];
      Object.assign(cluster.timeouts, { revert: `${REVERT_SECONDS}s`, gate: '40s' });
    },
  );
  cancelLeftovers(lab);
  const host = () => lab.fleet.machine('host-b');
  const runs = () => lab.systemOf('host-b').running;
  const boots = () => ['dns', 'printer'].map((guest) => bootsOf(lab, guest));
  const oneMore = (counts) => counts.map((count) => count + 1);
  const release = async (kind, changes) => {
    await lab.flake.release('host-b', kind, changes);
    return await lab.flake.buildSystem('host-b');
  };

  test.each(['tap-interfaces', 'pci-devices', 'virtiofsd'])(
    'a change to the %s units of two voters is refused',
    async (part) => {
      const units = ['master-1', 'master-2'].map((guest) => [
        `microvm-${part}@${guest}.service`,
        { version: 2 },
      ]);
      await lab.flake.release('host-a', 'good', { units: Object.fromEntries(units) });
      await expectRefused(await lab.start('/host switch host-a ref:main'), 'Without master-1 and master-2');
    },
  );

  test('a reboot that would take down an etcd member which is not in the config is refused', async () => {
    await expectRefused(await lab.start('/host reboot host-c'), /master-4 .*etcd member.*not in the config/);
  });

  test('guests that stop with a changed unit are announced, in the config or not, and come back', async () => {
    const bridge = { requiredBy: ['microvm-tap-interfaces@dns.service', 'microvm@printer.service'] };
    await lab.flake.release('dns', 'good', { autostart: false });
    await release('good', { units: { 'bridge.service': bridge } });
    await (await switching(lab, 'host-b')).run.ends('succeeded');

    const before = boots();
    await release('good', { units: { 'bridge.service': { ...bridge, version: 2 } } });
    const { run, plan } = await switching(lab, 'host-b');
    expect(plan).toMatch(/Restarts, together:\n• dns[\s\S]*printer is not in the config, and restarts/);
    await run.ends('succeeded');
    expect(boots()).toEqual(oneMore(before));
  });

  test('a guest that starts before its install unit still boots the new runner, once', async () => {
    const nixos = Object.assign(lab.fleet.nixos('host-b'), { startsGuestsFirst: true });
    onTestFinished(() => void Object.assign(nixos, { startsGuestsFirst: false }));
    const before = bootsOf(lab, 'dns');
    await lab.flake.release('dns', 'good', { autostart: true });
    await (await switching(lab, 'host-b')).run.ends('succeeded');
    expect([lab.link('dns', 'booted'), bootsOf(lab, 'dns')]).toEqual([await lab.runnerOf('dns'), before + 1]);
  });

  test('the timer waits for gates that outlast it', async () => {
    await lab.flake.release('dns', 'good');
    const system = await lab.flake.buildSystem('host-b');
    gate.closeAfterBootOf(lab.fleet.microvm('dns'));
    const { run } = await switching(lab, 'host-b');
    await gate.reached();
    await sleep((REVERT_SECONDS + 4) * 1000);
    expect(runs()).toBe(system);
    gate.open();
    await run.ends('succeeded');
    expect(lab.systemOf('host-b').boots).toBe(system);
  });

  test('a hung activation is ended, and the host reverts by itself while Slipway is away', async () => {
    const before = runs();
    const hanging = await release('hangs');
    const { run } = await switching(lab, 'host-b');
    await until('the activation', () => runs() === hanging);
    await lab.lab.bot.stop();
    try {
      await until('the revert', () => existsSync(`${host().paths.slipway}/trials/${run.id}/reverted`));
      expect(runs()).toBe(before);
    } finally {
      lab.lab.bot.start();
      await lab.lab.untilBotConnects();
    }
    expect((await run.ends('rolled-back')).content).toMatch(/activation on host-b was still running/);
  });

  test('a revert that fails is not marked as done', async () => {
    const before = runs();
    const system = await release('good');
    gate.closeWhile(() => runs() === system);
    const { run } = await switching(lab, 'host-b');
    await gate.reached();
    const program = host().path('bin/lab-switch-to-configuration');
    const working = readFileSync(program);
    writeFileSync(program, '#!/bin/sh\necho "Failed to open dbus connection" >&2; exit 1\n');
    await lab.ask(`/runs cancel ${run.id}`);
    const { content } = await run.ends('needs-attention').finally(() => writeFileSync(program, working));
    expect(content).toContain('Failed to open dbus connection');
    expect([runs(), existsSync(`${host().paths.slipway}/trials/${run.id}/reverted`)]).toEqual([
      system,
      false,
    ]);

    await lab.ask(`/runs resume ${run.id}`);
    await run.ends('cancelled');
    expect(runs()).toBe(before);
  });

  test('a unit that the switch breaks reverts it, and one that was failing already does not', async () => {
    const before = runs();
    const units = { 'backup.service': { fails: true } };
    await release('good', { units });
    const broken = await (await switching(lab, 'host-b')).run.ends('rolled-back');
    expect([broken.content, runs()]).toEqual([expect.stringContaining('backup.service'), before]);

    host().systemd.units.set('scrub.service', {
      properties: () => ({ ActiveState: 'activating', SubState: 'auto-restart' }),
      verbs: {},
    });
    onTestFinished(() => void host().systemd.units.delete('scrub.service'));
    const system = await release('good', { units: {} });
    const { run, plan } = await switching(lab, 'host-b');
    await run.ends('succeeded');
    expect(plan).toMatch(/failing already.*\n• scrub.service/);
    expect(lab.systemOf('host-b')).toEqual({ running: system, boots: system });
  });

  async function stageForBoot() {
    await lab.flake.release('dns', 'good');
    const system = await lab.flake.buildSystem('host-b');
    await lab.flake.nix('copy', '--no-check-sigs', '--to', lab.flake.storeOf(host().dir), system);
    await lab.fleet.hardware('host-b').makeBootable(system);
    return system;
  }

  test('a reboot announces the system profile, its runners, and guests that are not in the config', async () => {
    const system = await stageForBoot();
    const runner = await lab.runnerOf('dns');
    const run = await lab.start('/host reboot host-b');
    const { content } = await run.confirm();
    expect(content).toContain('host-b boots another system');
    expect(content).toMatch(/come back on the host's own runner.*\n• dns/);
    expect(content).toContain('printer is not in the config, and restarts');
    await run.ends('succeeded');
    expect([runs(), lab.link('dns', 'booted')]).toEqual([system, runner]);
  });

  test('a reboot asks again if the profile changes after the plan, and a switch puts the profile right', async () => {
    const [before, commit] = [lab.systemOf('host-b'), (await lab.flake.git('rev-parse', 'HEAD')).trim()];
    const run = await lab.start('/host reboot host-b');
    const prompt = await run.prompt();
    await stageForBoot();
    await run.confirm({ prompt });
    expect((await run.prompt()).content).toContain('host-b boots another system');
    await lab.ask(`/runs cancel ${run.id}`);
    await run.ends('cancelled');

    expect((await lab.terminal(`/host switch host-b ref:${commit}`)).state).toBe('succeeded');
    expect(lab.systemOf('host-b')).toEqual(before);
  });

  test('a reboot that brings another system than the plan named needs attention', async () => {
    const planned = runs();
    const other = await stageForBoot();
    await lab.fleet.hardware('host-b').makeBootable(planned);
    const { onReboot } = host().systemd;
    onTestFinished(() => void Object.assign(host().systemd, { onReboot }));
    host().systemd.onReboot = () => void lab.fleet.hardware('host-b').makeBootable(other).then(onReboot);
    const run = await lab.start('/host reboot host-b');
    await run.confirm();
    expect((await run.ends('needs-attention')).content).toMatch(
      new RegExp(`host-b has booted another system[^]*Booted:[^]*${other}`),
    );
  });

  test('a reboot is refused if it would start a removed Node that has left the config', async () => {
    await lab.fleet.powerOff('printer');
    const file = leaveState(lab, 'removed/lab/printer', { run: 'abc123' });
    onTestFinished(() => lab.fleet.powerOn('printer').then(() => rmSync(file)));
    await expectRefused(await lab.start('/host reboot host-b'), 'removed printer from the cluster');
  });

  test('a changed switch inhibitor is announced, and taken by `boot` and a reboot', async () => {
    await lab.flake.release('dns', 'good');
    const system = await release('good', { inhibitors: { 'dbus-implementation': 'broker' } });
    const [before, calls] = [boots(), host().history.length];
    const { run, plan } = await switching(lab, 'host-b');
    await run.ends('succeeded');
    expect(plan).toMatch(/Reboot host-b[\s\S]*dbus-implementation: dbus → broker/);
    expect(lab.systemOf('host-b')).toEqual({ running: system, boots: system });
    expect([boots(), lab.link('dns', 'booted')]).toEqual([oneMore(before), await lab.runnerOf('dns')]);
    expect(
      host()
        .history.slice(calls)
        .filter((line) => / (test|switch|boot|reboot)$/.test(line)),
    ).toEqual([`lab-switch-to-configuration ${system} boot`, 'systemctl reboot']);
  });

  test('a changed switch inhibitor does not get past the quorum rules', async () => {
    const before = lab.systemOf('host-a');
    await lab.flake.release('host-a', 'good', { units: {}, inhibitors: { 'dbus-implementation': 'broker' } });
    await expectRefused(await lab.start('/host switch host-a ref:main'), 'Without master-1 and master-2');
    expect([lab.systemOf('host-a'), callsTo(lab, 'host-a', / boot$/)]).toEqual([before, []]);
  });

  test('a revert that would restart two voters is refused, and its timer never fires', async () => {
    await lab.flake.release('host-a', 'good', { inhibitors: { 'dbus-implementation': 'dbus' } });
    // Only the way back restarts them, since each system says for itself whether a change does.
    for (const guest of ['master-1', 'master-2'])
      await lab.flake.release(guest, 'good', { restartIfChanged: false });
    const system = await lab.flake.buildSystem('host-a');
    gate.closeWhile(() => lab.systemOf('host-a').running === system);
    const { run } = await switching(lab, 'host-a');
    await run.saw('Reconnected');
    await lab.ask(`/runs cancel ${run.id}`);
    expect((await run.ends('needs-attention')).content).toContain('Without master-1 and master-2');
    await sleep((REVERT_SECONDS + 2) * 1000);
    expect([lab.systemOf('host-a').running, bootsOf(lab, 'master-1'), bootsOf(lab, 'master-2')]).toEqual([
      system,
      1,
      1,
    ]);
  });
});

describe('on machines with Nodes', () => {
  const lab = useLab(k3s(server(1), worker(2), metal('pi-1', 'agent', { isNixos: true })), ({ clusters }) => {
    clusters.lab.gates = [gate.config];
    clusters.lab.timeouts.gate = '10s';
  });
  cancelLeftovers(lab);

  test('a switch that restarts no guest runs their gates, and drains nothing', async () => {
    const before = [await lab.podsOn('worker-2'), bootsOf(lab, 'worker-2')];
    await lab.flake.release('host-b', 'good');
    const system = await lab.flake.buildSystem('host-b');
    gate.closeWhile(() => lab.systemOf('host-b').running === system);
    const { run } = await switching(lab, 'host-b');
    expect((await run.ends('rolled-back')).content).toContain('answered 503');
    expect(lab.systemOf('host-b').running).not.toBe(system);
    expect([await lab.podsOn('worker-2'), bootsOf(lab, 'worker-2')]).toEqual(before);
  });

  test.each([
    ['host-b', 'worker-2'],
    ['pi-1', 'pi-1'],
  ])('a switch of %s that cuts %s off is reverted, although the Node is still Ready', async (host, node) => {
    const before = lab.systemOf(host);
    await lab.flake.release(host, 'cuts-nodes');
    const { run } = await switching(lab, host);
    expect((await run.ends('rolled-back')).content).toContain(`${node} has not renewed its Lease`);
    expect([lab.systemOf(host), await lab.node(node)]).toMatchObject([
      before,
      { ready: true, cordoned: false },
    ]);
  });

  test("a cluster's reboot announces a machine's system profile", async () => {
    await lab.flake.release('pi-1', 'good');
    const system = await lab.flake.buildSystem('pi-1');
    await lab.flake.nix(
      'copy',
      '--no-check-sigs',
      '--to',
      lab.flake.storeOf(lab.fleet.machine('pi-1').dir),
      system,
    );
    await lab.fleet.hardware('pi-1').makeBootable(system);
    expect((await lab.terminal('/cluster reboot worker dry-run')).result.plan).toContain(
      'pi-1 boots another system',
    );
  });

  test('without the right to read Leases, a cut-off Node still fails its gate', async () => {
    await lab.kubectl(
      'delete',
      'rolebinding',
      'slipway-read',
      '--namespace=kube-node-lease',
      '--ignore-not-found',
    );
    const before = lab.systemOf('host-b');
    await lab.flake.release('host-b', 'cuts-nodes');
    const { run } = await switching(lab, 'host-b');
    await until('the revert', () => run.text.includes('Reverted host-b') || run.text.includes('boots'));
    expect(run.text).toContain('worker-2 is not Ready');
    expect(lab.systemOf('host-b')).toEqual(before);
    await lab.kubectl('apply', '--validate=false', '--filename=deploy/rbac.yaml');
    await run.ends('rolled-back');
  });
});
