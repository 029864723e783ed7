import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { runbooksOf } from '../../src/dispatch/command.ts';
import { ALL_GROUPS } from '../support/scenarios.ts';

test('every changing runbook has a scenario, which puts it through the rules and the crash sweep', () => {
  const covered = new Set(ALL_GROUPS.flatMap(({ scenarios }) => scenarios.map(({ runbook }) => runbook)));
  const changing = runbooksOf(commands)
    .filter(({ kind }) => kind === 'change')
    .map(({ name }) => name);
  expect([...covered].sort()).toEqual(changing.sort());
});

test('every runbook in jobs/ has a command, so that a worker knows it', async () => {
  const files = readdirSync(new URL('../../jobs', import.meta.url), { recursive: true }).filter((name) =>
    name.endsWith('.ts'),
  );
  const modules = await Promise.all(
    files.map((name) => import(new URL(`../../jobs/${name}`, import.meta.url).href)),
  );
  const defined = modules.flatMap(Object.values).filter((exported) => exported.kind && exported.run);
  expect(defined.map(({ name }) => name).sort()).toEqual(
    runbooksOf(commands)
      .map(({ name }) => name)
      .sort(),
  );
});
