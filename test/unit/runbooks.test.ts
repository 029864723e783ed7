import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { runbooks } from '../../jobs/index.ts';

const groups = Object.values(import.meta.glob('../scenarios/*.ts', { eager: true, import: 'default' }));

test('every changing runbook has a scenario, which puts it through the rules and the crash sweep', () => {
  const covered = new Set(groups.flatMap(({ scenarios }) => scenarios.map(({ runbook }) => runbook)));
  const changing = runbooks.filter(({ kind }) => kind === 'change').map(({ name }) => name);
  expect([...covered].sort()).toEqual(changing.sort());
});

test('every runbook in jobs/ is listed, so that a worker knows it', async () => {
  const files = readdirSync(new URL('../../jobs', import.meta.url)).filter((name) => name.endsWith('.ts'));
  const modules = await Promise.all(files.map((name) => import(`../../jobs/${name.slice(0, -3)}.ts`)));
  const defined = modules.flatMap(Object.values).filter((exported) => exported.kind && exported.run);
  expect(defined.map(({ name }) => name).sort()).toEqual(runbooks.map(({ name }) => name).sort());
});
