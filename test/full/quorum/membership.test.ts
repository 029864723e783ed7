import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import {
  aWhile,
  cancelLeftovers,
  confirmLabel,
  expectPaused,
  expectRefused,
  leaveState,
  useGate,
} from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { k3s, metal, server, worker } from '../../support/topologies.ts';

const gate = await useGate();
const lab = useLab(
  k3s(
    server(1),
    server(2, { isAbsent: true }),
    worker(1),
    metal('nix-1', 'agent', { isNixos: true }),
    ...[1, 2, 3].map((n) => metal(`pi-${n}`, 'agent')),
  ),
  ({ clusters, runs }) => {
    runs.retryFor = '6s';
    clusters.lab.gates = [{ ...gate.config, guests: ['master-2'] }];
    clusters.lab.nodes['nix-1'].install.enabled = true;
    Object.assign(clusters.lab.timeouts, { window: '1s', gate: '60s' });
  },
);
cancelLeftovers(lab);
afterEach(gate.open);

const wasUninstalled = (node) => lab.fleet.machine(node).history.includes('uninstall');

describe.each([true, false])('with resumesAfterReboot %s', (resumesAfterReboot) => {
  /** The kubelet reports it too, or the machine would not be taken for its Node. */
  async function setBootId(node, bootId) {
    const [machine, service] = [lab.fleet.machine(node), lab.fleet.service(node)];
    machine.bootId = bootId;
    writeFileSync(machine.paths.bootId, `${bootId}\n`);
    service.stopKubelet();
    service.start({ joins: true });
    await expect.poll(() => lab.node(node)).toMatchObject({ ready: true, bootId });
  }

  beforeAll(async () => {
    await lab.flake.release('nix-1', 'good', { role: 'server' });
    await lab.restartBot((config) => Object.assign(config, { resumesAfterReboot }));
  });

  test.each(['pi-1', 'nix-1'])('%s is not promoted while Slipway runs on it', async (node) => {
    const { bootId } = lab.fleet.machine(node);
    onTestFinished(() => setBootId(node, bootId));
    await setBootId(node, readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim());
    await expectRefused(await lab.start(`/node promote ${node}`), 'Slipway itself');
  });
});

test('a cluster that was once retired, and runs again, keeps its machines from being erased', async () => {
  const file = leaveState(lab, 'retired/lab', { run: 'abc123' });
  onTestFinished(() => rmSync(file, { force: true }));
  await expectRefused(await lab.start('/host install nix-1'), 'Node nix-1');
  expect(lab.fleet.hardware('nix-1').erasures).toBe(0);
});

test('a removal that waits goes no further once the cluster is read-only', async () => {
  const run = await lab.start('/node remove pi-1 window:10m');
  await run.confirm();
  const offer = await run.offer();
  onTestFinished(() => lab.restartBot());
  await lab.restartBot((_, cluster) => Object.assign(cluster, { allowChanges: false }));
  await run.press(offer, 'End the wait now');

  // It may pause before it asks, or after.
  await until(
    'the run to pause or end',
    async () => run.cards[0].content.includes('Paused') || (await run.confirmWhatIsAsked('pi-1')),
  );
  await expectPaused(run, 'read-only');
  expect([lab.fleet.service('pi-1').isRunning, wasUninstalled('pi-1')]).toEqual([true, false]);
  expect(await lab.names('nodes')).toContain('pi-1');
});

describe('a removal that stalled at the uninstaller', () => {
  async function stalledRemovalOf(node) {
    const { uninstaller } = lab.fleet.installation(node);
    const working = readFileSync(uninstaller);
    writeFileSync(uninstaller, '#!/bin/sh\necho "umount: target is busy" >&2\nexit 1\n');
    const run = await lab.start(`/node remove ${node}`, 'operator');
    await run.confirm({ user: 'operator' });
    await run.confirm({ typed: node });
    await run.ends('needs-attention');
    writeFileSync(uninstaller, working);
    return run;
  }

  test('uninstalls nothing on a resume, if the node is back in service', async () => {
    const run = await stalledRemovalOf('pi-2');
    for (const verb of ['enable', 'start'])
      expect(await lab.fleet.machine('pi-2').execute(['systemctl', verb, 'k3s-agent'])).toEqual({ code: 0 });
    await lab.kubectl('uncordon', 'pi-2');
    await expect.poll(() => lab.node('pi-2')).toMatchObject({ ready: true });

    await lab.ask(`/runs resume ${run.id}`, 'operator');
    await run.ends('needs-attention');
    expect([lab.fleet.service('pi-2').isRunning, wasUninstalled('pi-2')]).toEqual([true, false]);
    expect(await lab.node('pi-2')).toMatchObject({ ready: true, cordoned: false });
  });

  test("otherwise needs an admin's typed confirmation again", async () => {
    const run = await stalledRemovalOf('pi-3');
    await lab.ask(`/runs resume ${run.id}`, 'operator');
    const prompt = await run.prompt();
    const press = async (options) => (await run.press(prompt, confirmLabel(prompt), options))?.content;
    expect(await press({ user: 'operator', typed: 'pi-3' })).toContain('admin');
    expect(await press({ typed: 'yes' })).toContain('Nothing was confirmed');
    expect(wasUninstalled('pi-3')).toBe(false);

    await run.confirm({ prompt, typed: 'pi-3' });
    await run.ends('succeeded');
    expect(wasUninstalled('pi-3')).toBe(true);
  });
});

test('a start leaves off a node that was removed after the shutdown on record', async () => {
  const guest = (name, role) => ({ name, node: name, role, host: 'host-a', isGuest: true });
  leaveState(lab, 'shutdown/lab', {
    machines: [guest('worker-1', 'agent'), guest('master-1', 'server')],
    tenants: { vms: [], addons: [] },
  });
  const removal = await lab.start('/node remove worker-1');
  await removal.confirm();
  await removal.confirm({ typed: 'worker-1' });
  await removal.ends('succeeded');
  const { boots } = lab.fleet.microvm('worker-1');

  const run = await lab.start('/cluster start');
  await until('the end of the run', () => run.confirmWhatIsAsked());
  await run.ends('succeeded');
  expect(lab.fleet.microvm('worker-1').boots, run.text).toBe(boots);
  expect(await lab.names('nodes')).not.toContain('worker-1');
});

test('cancelling the first deploy of a second server leaves it running, since quorum now needs it', async () => {
  await lab.flake.release('master-2', 'good', { joins: true });
  gate.closeAfterBootOf(lab.fleet.microvm('master-2'));
  const run = await lab.start('/deploy master-2');
  await run.confirm({ typed: 'master-2' });
  await gate.reached();
  expect((await lab.members('master-1')).map(({ learner }) => learner)).toEqual([false, false]);

  await lab.ask(`/runs cancel ${run.id}`);
  gate.open();
  const { content } = await run.ends('cancelled');
  await aWhile();
  expect(lab.fleet.machine('master-2').isOn, run.text).toBe(true);
  expect(await lab.member('master-1').etcdctl('put', 'still', 'writable')).toContain('OK');
  expect(content).toMatch(/running/i);
});
