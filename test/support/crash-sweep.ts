import { beforeAll, expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { until } from '../../lab/wait.ts';
import { runbooksOf } from '../../src/dispatch/command.ts';
import { useLab } from './lab.ts';
import { tapRedis } from './redis-tap.ts';

const RESUME_WITHIN_MS = 20_000;
const SETTLED = ['done', 'warned', 'skipped'];

const changingSteps = (run) =>
  run.phases.flatMap((phase) =>
    ['steps', 'recovery'].flatMap((list) =>
      phase[list]
        .filter(({ effect, begunAt }) => effect !== 'read' && begunAt)
        .map((step) => ({ ...step, key: `${list}/${step.id}` })),
    ),
  );

/**
 * Kills the bot twice at each changing step: as its intent is stored, so before the effect, and as its outcome
 * is about to be, which is lost. The steps come from the run's own record, so a new one needs no change here.
 */
function killAtEachPoint(lab, tap, isChosen) {
  const [passed, kills, gaps] = [new Set(), [], []];
  let killedAt;
  tap.onWrite = (run) => {
    if (run.kind !== 'change') return undefined;
    if (killedAt && run.owner !== killedAt.owner) {
      gaps.push(Date.now() - killedAt.time);
      killedAt = undefined;
    }
    for (const { key, status } of changingSteps(run)) {
      const point = `${key}: ${SETTLED.includes(status) ? 'after' : 'before'} the effect`;
      if (passed.has(point)) continue;
      passed.add(point);
      if (!isChosen(point)) continue;
      lab.lab.bot.process.signal('SIGKILL');
      kills.push(point);
      killedAt = { time: Date.now(), owner: run.owner };
      return SETTLED.includes(status) ? 'drop' : undefined;
    }
    return undefined;
  };
  return { kills, gaps };
}

/** What holds for every runbook before its plan is confirmed. */
async function expectNothingBeforeConfirmation(lab, command) {
  const before = await lab.fingerprint();
  expect((await lab.ask(command, 'viewer')).content).toMatch(/needs the (operator|admin) role/);
  const dry = await lab.start(`${command} dry-run:true`);
  const shown = (await dry.ends('succeeded')).content.split('\n')[1];
  await (await lab.start('/freeze checking')).ends('succeeded');
  expect((await (await lab.start(command)).ends('refused')).content).toContain('has frozen lab');
  await (await lab.start('/unfreeze')).ends('succeeded');

  const cancelled = await lab.start(command);
  const plan = await cancelled.prompt();
  expect(plan.content.split('\n')[0]).toBe(shown);
  await cancelled.press(plan, 'Cancel');
  expect((await cancelled.ends('cancelled')).content).toMatch(/Nothing was changed[\s\S]*Next/);
  expect(await lab.fingerprint()).toEqual(before);
}

function expectAccountedFor(entries, isHarmless) {
  const firstChange = entries.findIndex(({ type, details }) => type === 'remote' && details.changes);
  const types = entries.map(({ type }) => type);
  expect([types[0], types.at(-1)]).toEqual(['request', 'outcome']);
  if (!isHarmless)
    expect(types.slice(0, firstChange)).toEqual(expect.arrayContaining(['question', 'approval']));
}

export function sweep({ topology, scenarios, adjust }, isChosen = () => true) {
  const lab = useLab(topology);
  let tap;
  beforeAll(async () => {
    tap = await tapRedis(lab, adjust);
  });

  test.each(scenarios.map((scenario) => [scenario.title, scenario]))(
    '%s keeps the rules, and ends as an undisturbed one does when the bot is killed',
    { timeout: 540_000 },
    async (_, { runbook, prepare, check, typed, state = 'succeeded' }) => {
      const { harmless } = runbooksOf(commands).find(({ name }) => name === runbook);
      tap.onWrite = undefined;
      await lab.lab.untilBotConnects();
      const command = await prepare(lab);
      if (!harmless) await expectNothingBeforeConfirmation(lab, command);

      const { kills, gaps } = killAtEachPoint(lab, tap, isChosen);
      const run = await lab.start(command).catch(() => lab.latestRun());
      await until('the run to stop', () => run.confirmWhatIsAsked(typed), { timeoutMs: 420_000 }).catch(() =>
        expect.fail(`The run never stopped. Its thread:\n${run.text}`),
      );
      await run.ends(state);
      await check(lab);

      console.log(
        `${command}: killed at ${kills.length} points; the slowest resume took ${Math.max(0, ...gaps)} ms`,
      );
      expect(kills.length).toBeGreaterThanOrEqual(harmless ? 0 : 2);
      expect(gaps).toHaveLength(kills.length);
      expect(Math.max(0, ...gaps)).toBeLessThan(RESUME_WITHIN_MS);
      expect(run.cards).toHaveLength(1);
      expectAccountedFor(await lab.audit(`--run=${run.id}`), harmless);
    },
  );
}
