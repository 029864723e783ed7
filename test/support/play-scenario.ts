import { expect } from 'vitest';
import { commands } from '../../commands/index.ts';
import { until } from '../../lab/wait.ts';
import { runbooksOf } from '../../src/dispatch/command.ts';

/** What holds for every runbook before its plan is confirmed. */
async function expectNothingBeforeConfirmation(lab, command, scenario) {
  const before = await lab.fingerprint(scenario);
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
  expect((await cancelled.ends('cancelled')).content).toContain('Nothing was changed');
  expect(await lab.fingerprint(scenario)).toEqual(before);
}

function expectAccountedFor(entries, harmless) {
  const firstChange = entries.findIndex(({ type, details }) => type === 'remote' && details.changes);
  const types = entries.map(({ type }) => type);
  expect([types[0], types.at(-1)]).toEqual(['request', 'outcome']);
  if (!harmless)
    expect(types.slice(0, firstChange)).toEqual(expect.arrayContaining(['question', 'approval']));
}

export const isHarmless = ({ runbook }) => runbooksOf(commands).find(({ name }) => name === runbook).harmless;

/** Puts a scenario through the rules that every runbook keeps, then runs it to its end and checks the cluster. */
export async function playScenario(lab, scenario, start = (command) => lab.start(command)) {
  const { prepare, check, state = 'succeeded' } = scenario;
  const command = await prepare(lab);
  if (!isHarmless(scenario)) await expectNothingBeforeConfirmation(lab, command, scenario);

  const run = await start(command);
  await until('the run to stop', () => run.confirmWhatIsAsked(scenario.typed), { timeoutMs: 420_000 }).catch(
    () => expect.fail(`The run never stopped. Its thread:\n${run.text}`),
  );
  await run.ends(state);
  await check(lab);
  expect(run.cards).toHaveLength(1);
  expectAccountedFor(await lab.audit(`--run=${run.id}`), isHarmless(scenario));
}
