import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, expect, onTestFinished } from 'vitest';
import { until } from '../../lab/wait.ts';
import { labelsOf, opened } from './messages.ts';
import { RunHandle } from './run-handle.ts';

const STOP = /^(?:<@\d+> )?([A-Z][a-z ]+) · run (\w+)$/m;

/** A guest that is no Node, which is the cheapest kind to restart. */
export const plainGuest = (name, host) => ({ name, role: 'none', host });

export const confirmLabel = (message) => labelsOf(message).find((label) => label.startsWith('Confirm'));

/** Every stop that the run has announced, oldest first. */
function stopsOf(run) {
  return run.discord.messages.all.flatMap((message) => {
    const [, state, id] = STOP.exec(message.content) ?? [];
    return id === run.id ? { ...message, state: state.toLowerCase().replace(' ', '-') } : [];
  });
}

export const hasStopped = (run) => stopsOf(run).length > 0;

/** Like `ends`, for a run that may stop in more than one way. */
export const stopOf = async (run) =>
  opened(run.discord, await until(`the end of run ${run.id}`, () => stopsOf(run).at(-1)));

const cardOf = (run) => run.cards[0]?.content ?? '';

/** Whether it came true in that time. */
export const within = (timeoutMs, probe) => until('it', probe, { timeoutMs }).then(Boolean, () => false);

export const showsPaused = (run) => cardOf(run).includes('Paused');

/** Fails at once if the run ends instead. */
export async function expectPaused(run, reason) {
  await within(60_000, () => showsPaused(run) || hasStopped(run));
  expect(cardOf(run), run.text).toContain('Paused');
  expect(cardOf(run)).toMatch(reason);
}

/** Fails at once if the run asks for a confirmation instead. */
export async function expectRefused(run, reason) {
  await until(`a refusal of run ${run.id}`, () => hasStopped(run) || run.thread.some(confirmLabel));
  expect(stopsOf(run)[0]?.state, run.text).toBe('refused');
  expect((await opened(run.discord, stopsOf(run)[0])).content).toMatch(reason);
}

/** Resumes a run that needs attention, and confirms whatever it asks until it stops again. */
export async function resumeToTheEnd(lab, run, typed) {
  await lab.ask(`/runs resume ${run.id}`);
  await until(`the end of run ${run.id}`, () => run.confirmWhatIsAsked(typed));
}

/** Freezes a cluster until the test ends. Gives the freeze's last message, and the way to lift it sooner. */
export async function freeze(lab, cluster = 'lab') {
  const succeeds = async (text) => (await (await lab.start(text)).ends('succeeded')).content;
  let lifted;
  const unfreeze = () => {
    lifted ??= succeeds(`/unfreeze cluster:${cluster}`);
    return lifted;
  };
  onTestFinished(unfreeze);
  return { unfreeze, content: await succeeds(`/freeze reason:repairs cluster:${cluster}`) };
}

/** Cancels what a test leaves open, so that its locks hold up no other. */
export function cancelLeftovers(lab) {
  const isOpen = (run) => (stopsOf(run).at(-1)?.state ?? 'needs-attention') === 'needs-attention';
  afterEach(async () => {
    const ids = lab.discord.messages.all.flatMap(
      ({ content }) => /^Started run (\w+):/.exec(content)?.[1] ?? [],
    );
    for (const run of ids.toReversed().map((id) => new RunHandle(lab.discord, id)))
      await until(`run ${run.id} to end`, async () => {
        if (isOpen(run)) await lab.ask(`/runs cancel ${run.id}`);
        return await within(3000, () => !isOpen(run));
      });
  });
}

/** An HTTP gate, with which a test holds a run just after a boot. */
export async function useGate() {
  let hold;
  const server = createServer(async (_, response) => {
    const asked = hold;
    const isClosed = await asked?.isClosed();
    if (isClosed) asked.isReached = true;
    response.writeHead(isClosed ? 503 : 200).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const open = () => {
    hold = undefined;
  };
  afterAll(() => server.close().closeAllConnections());
  return {
    config: { name: 'app', http: { url: `http://127.0.0.1:${server.address().port}/` } },
    open,
    closeWhile(isClosed) {
      hold = { isClosed };
    },
    closeAfterBootOf(unit) {
      const { boots } = unit;
      this.closeWhile(() => unit.boots > boots);
    },
    reached: () => until('the run to wait at the gate', () => hold.isReached),
  };
}

/** Makes the machine's login print a line before every command, until the test ends. */
export function greetOn(lab, machine) {
  const file = lab.fleet.machine(machine).path('etc/login');
  const quiet = readFileSync(file, 'utf8');
  writeFileSync(file, quiet.replace('\n', '\necho "Welcome back"\n'));
  onTestFinished(() => writeFileSync(file, quiet));
}

/** Leaves a file in the state folder, as an earlier run would have. */
export function leaveState(lab, name, value) {
  const file = `${lab.dir}/state/${name}.json`;
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, JSON.stringify({ format: 1, at: '2026-01-05T10:00:00.000Z', by: 'admin', ...value }));
  return file;
}

/** Time for something that must not happen to show itself. */
export const aWhile = () => sleep(3000);

export async function untilBack(lab, guest) {
  await lab.fleet.powerOn(guest);
  await until(`${guest} to be Ready`, async () => {
    const [{ ready, bootId }, machine] = [await lab.node(guest), lab.fleet.machine(guest)];
    return machine.isOn && ready && bootId === machine.bootId;
  });
}
