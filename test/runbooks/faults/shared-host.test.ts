import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import {
  cancelLeftovers,
  confirmLabel,
  expectPaused,
  expectRefused,
  freeze,
  hasStopped,
  plainGuest,
  useGate,
  within,
} from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { blockDrainOf } from '../../support/manifests.ts';
import { labelsOf } from '../../support/messages.ts';
import { RunHandle } from '../../support/run-handle.ts';
import { k3s, metal, server, worker } from '../../support/topologies.ts';

// tower belongs to the cluster "lab", and also carries vpn of "office". dns is in a third cluster, so that
// only its host's lock can hold it back.
const gate = await useGate();
const lab = useLab(
  k3s(
    server(1),
    metal('tower', 'agent', { isNixos: true }),
    worker(2),
    worker(3),
    plainGuest('ntp', 'tower'),
    plainGuest('vpn', 'tower'),
    plainGuest('dns', 'host-c'),
  ),
  ({ clusters }) => {
    const { vpn, dns, ...own } = clusters.lab.guests;
    const { kubeconfig, flake, timeouts } = clusters.lab;
    const clusterOf = (guests) =>
      structuredClone({ allowChanges: true, kubeconfig, flake, timeouts, watch: { enabled: false }, guests });
    Object.assign(clusters, { office: clusterOf({ vpn }), home: clusterOf({ dns }) });
    Object.assign(clusters.lab, { guests: own, gates: [gate.config] });
    Object.assign(clusters.lab.timeouts, { drain: '5s', gate: '60s' });
  },
);
cancelLeftovers(lab);
afterEach(gate.open);

const COMMANDS = [
  '/host reboot tower',
  '/host switch tower ref:main',
  '/node reboot tower cluster:lab',
  '/cluster reboot role:worker cluster:lab',
];

const rebootsOfTower = () =>
  lab.fleet.machine('tower').history.filter((line) => line === 'systemctl reboot').length;
const pressConfirm = async (run, prompt, user) =>
  (await run.press(prompt, confirmLabel(prompt), { user }))?.content ?? 'It was accepted.';

beforeAll(async () => {
  // The switch restarts no guest of the other cluster, and still decides what that boots next.
  await lab.flake.release('vpn', 'good', { restartIfChanged: false });
});

describe('while the other cluster is frozen', () => {
  test.each(COMMANDS)('%s is refused', async (command) => {
    await freeze(lab, 'office');
    await expectRefused(await lab.start(command), /frozen office|office.* frozen/);
  });
});

describe('while the other cluster is read-only', () => {
  beforeAll(() => lab.restartBot(({ clusters }) => Object.assign(clusters.office, { allowChanges: false })));

  test.each(COMMANDS)('%s is refused', async (command) => {
    await expectRefused(await lab.start(command), /office.* read-only/);
  });
});

describe('for an operator with no role on the other cluster', () => {
  beforeAll(() => lab.restartBot(({ access }) => Object.assign(access.operator, { clusters: ['lab'] })));

  test.each(COMMANDS)('%s is refused', async (command) => {
    const { content } = await lab.ask(command, 'operator');
    const id = /^Started run (\w+):/.exec(content)?.[1];
    if (id) await expectRefused(new RunHandle(lab.discord, id), /role.* office/);
    else expect(content).toMatch(/role.* office/);
  });

  test.each(COMMANDS)("someone else's %s can't be confirmed, resumed or cancelled", async (command) => {
    const run = await lab.start(command);
    const prompt = await run.prompt();
    expect.soft(await pressConfirm(run, prompt, 'operator')).toMatch(/role.* office/);
    for (const verb of ['resume', 'cancel'])
      expect
        .soft((await lab.ask(`/runs ${verb} ${run.id}`, 'operator')).content)
        .toMatch(/role.* office|Unknown run/);
  });
});

describe("under the other cluster's two-person rule", () => {
  beforeAll(() => lab.restartBot(({ clusters }) => Object.assign(clusters.office, { twoPerson: 'all' })));

  test.each(COMMANDS)("%s can't be confirmed by whoever asked for it", async (command) => {
    const run = await lab.start(command);
    expect(await pressConfirm(run, await run.prompt(), 'admin')).toContain('two-person');
  });
});

describe('in mid-run', () => {
  beforeAll(() => lab.restartBot());

  test('a freeze of the other cluster holds back the reboot', async () => {
    const free = await blockDrainOf(lab, 'tower');
    const reboots = rebootsOfTower();
    const run = await lab.start('/node reboot tower cluster:lab');
    await run.confirm();
    const stuck = await run.prompt();
    await Promise.all([freeze(lab, 'office'), free()]);
    await run.press(stuck, 'Keep waiting');
    await expectPaused(run, 'office');
    expect(rebootsOfTower()).toBe(reboots);
  });

  test('a cluster reboot that asks again keeps the locks of the hosts still to come', async () => {
    onTestFinished(await blockDrainOf(lab, 'tower'));
    const run = await lab.start('/cluster reboot role:worker cluster:lab');
    const prompt = await run.prompt();
    // The card lists the machines once the plan stands, so this is news only at the first one's turn.
    gate.closeWhile(() => within(2000, () => run.cards[0].content.includes('worker-3')));
    await run.confirm({ prompt });
    await run.confirm();
    expect(labelsOf(await run.prompt())).toContain('Keep waiting');

    const { boots } = lab.fleet.microvm('dns');
    const rival = await lab.start('/guest restart dns');
    await rival.confirm();
    await until('it to queue or end', () => rival.text.includes('Queued') || hasStopped(rival));
    expect(lab.fleet.microvm('dns').boots, rival.text).toBe(boots);
    expect(rival.text).toContain(run.id);
  });
});
