import { beforeAll, expect, test } from 'vitest';
import { useLab } from './lab.ts';
import { isHarmless, playScenario } from './play-scenario.ts';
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

export function sweep({ topology, scenarios, adjust }, isChosen = () => true) {
  const lab = useLab(topology);
  let tap;
  beforeAll(async () => {
    tap = await tapRedis(lab, adjust);
  });

  test.each(scenarios.map((scenario) => [scenario.title, scenario]))(
    '%s keeps the rules, and ends as an undisturbed one does when the bot is killed',
    { timeout: 540_000 },
    async (title, scenario) => {
      tap.onWrite = undefined;
      await lab.lab.untilBotConnects();
      let kills;
      let gaps;
      await playScenario(lab, scenario, (command) => {
        ({ kills, gaps } = killAtEachPoint(lab, tap, isChosen));
        return lab.start(command).catch(() => lab.latestRun());
      });

      console.log(
        `${title}: killed at ${kills.length} points; the slowest resume took ${Math.max(0, ...gaps)} ms`,
      );
      expect(kills.length).toBeGreaterThanOrEqual(isHarmless(scenario) ? 0 : 2);
      expect(gaps).toHaveLength(kills.length);
      expect(Math.max(0, ...gaps)).toBeLessThan(RESUME_WITHIN_MS);
    },
  );
}
