import { expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { runbooksOf } from '../../src/dispatch/command.ts';
import { PAIRS, WITHOUT_PAIRS } from '../support/pair-table.ts';

const groups = Object.values(import.meta.glob('../scenarios/*.ts', { eager: true, import: 'default' }));
const changing = runbooksOf(commands)
  .filter(({ kind }) => kind === 'change')
  .map(({ name }) => name)
  .sort();

test('every changing runbook has a scenario, which puts it through the rules and the crash sweep', () => {
  const covered = new Set(groups.flatMap(({ scenarios }) => scenarios.map(({ runbook }) => runbook)));
  expect([...covered].sort()).toEqual(changing);
});

test("every changing runbook is tried on the others' results", () => {
  const covered = new Set([...PAIRS.flatMap(({ runbooks }) => runbooks), ...WITHOUT_PAIRS]);
  expect([...covered].sort()).toEqual(changing);
});

test('every runbook in jobs/ is listed, so that a worker knows it', () => {
  const modules = Object.values(import.meta.glob('../../jobs/**/*.ts', { eager: true }));
  const defined = new Set(modules.flatMap(Object.values).filter((exported) => exported.kind && exported.run));
  expect([...defined].map(({ name }) => name).sort()).toEqual(
    runbooksOf(commands)
      .map(({ name }) => name)
      .sort(),
  );
});
