import { expect, test } from 'vitest';
import { runbooks } from '../../jobs/index.ts';
import { ALL_GROUPS } from '../support/scenarios.ts';

test('every changing runbook has a scenario, which puts it through the rules and the crash sweep', () => {
  const covered = new Set(ALL_GROUPS.flatMap(({ scenarios }) => scenarios.map(({ runbook }) => runbook)));
  const changing = runbooks.filter(({ kind }) => kind === 'change').map(({ name }) => name);
  expect([...covered].sort()).toEqual(changing.sort());
});
