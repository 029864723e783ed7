import { expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { cancelLeftovers, confirmLabel, stopOf } from './faults.ts';
import { useLab } from './lab.ts';
import { labelsOf } from './messages.ts';
import { PAIRS, STATES } from './pair-table.ts';
import { k3s, server, worker } from './topologies.ts';

/** With one worker away, another can still be drained. */
const SPARE = worker(6, { host: 'host-a' });

/** Confirms each plan. Any other question means that the run has tripped over the state. */
async function play(lab, command, typed) {
  const run = await lab.start(command);
  const question = () =>
    run.thread.find((message) => labelsOf(message).includes('Keep waiting') && !confirmLabel(message));
  await until(`${command} to stop`, async () => (await run.confirmWhatIsAsked(typed)) || question(), {
    timeoutMs: 200_000,
  });
  expect(question()?.content).toBeUndefined();
  return await stopOf(run);
}

async function standingOf(lab, guest) {
  const { isOn, bootId } = lab.fleet.machine(guest);
  if (!(await lab.names('nodes')).includes(guest)) return isOn ? 'running outside the cluster' : 'gone';
  const node = await lab.node(guest);
  if (!isOn) return node.cordoned ? 'stopped' : 'off';
  if (!node.ready || node.bootId !== bootId) return 'broken';
  return node.cordoned ? 'cordoned' : 'serving';
}

/** Each leaves the guest in its state, from wherever the row before has left it. */
const WAYS_IN = {
  async stopped(lab, guest, ends) {
    if ((await standingOf(lab, guest)) === 'off') await ends('succeeded', `/guest start ${guest}`);
    await ends('succeeded', `/guest stop ${guest}`);
  },
  removed: (_, guest, ends, isFirst) => isFirst && ends('succeeded', `/node remove ${guest}`),
  cordoned: (_, guest, ends) => ends('succeeded', `/node cordon ${guest}`),
  async 'rolled-back'(lab, guest, ends, isFirst) {
    await lab.kubectl('uncordon', guest);
    if (!isFirst) return;
    await lab.flake.release(guest, 'broken');
    await ends('rolled-back', `/deploy ${guest}`);
  },
};

export function playPairsFrom(state) {
  const lab = useLab(k3s(server(1), server(2), server(3), worker(4), worker(5), SPARE), (config) => {
    Object.assign(config.clusters.lab.timeouts, { gate: '15s', revert: '3m' });
    config.hosts['host-d'].install.enabled = true;
  });
  cancelLeftovers(lab);
  const entered = new Set();

  test.each(PAIRS.map((pair) => [pair.commands.join('; '), pair]))(
    `%s, with the guest ${state}`,
    async (_, pair) => {
      const { guest, commands, outcomes, release, needsSilentKubelet, typed = guest } = pair;
      const ends = async (expected, command) => {
        const stop = await play(lab, command, guest);
        expect(stop.state, stop.content).toBe(expected);
      };
      await WAYS_IN[state](lab, guest, ends, !entered.has(guest));
      entered.add(guest);
      if (state === 'stopped' && needsSilentKubelet)
        await until('the Node to turn NotReady', async () => !(await lab.node(guest)).ready);
      if (release) await lab.flake.release(guest, state === 'rolled-back' ? 'broken' : 'good', release);

      const stops = [];
      for (const command of commands) stops.push(await play(lab, command, typed));
      const said = stops.map(({ content }) => content).join('\n');
      expect(`${stops.at(-1).state} ${await standingOf(lab, guest)}`, said).toBe(
        outcomes[STATES.indexOf(state)],
      );
      for (const other of ['master-1', 'master-3', 'worker-5'])
        expect(await standingOf(lab, other), other).toBe('serving');
    },
  );
}
