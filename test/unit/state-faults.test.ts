import {
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { plainText } from '../../src/common/blocks.ts';
import { createLog } from '../../src/common/log.ts';
import { done } from '../../src/runs/api/index.ts';
import { findDamage } from '../../src/state/damage.ts';
import { freezeOf } from '../../src/state/freezes.ts';
import { Journal } from '../../src/state/journal.ts';
import { removalOf, withoutRemoved } from '../../src/state/removals.ts';
import { resetOf } from '../../src/state/resets.ts';
import { actor, useEngine } from '../support/engine.ts';

const engine = useEngine();
const journalFile = () => join(engine.stateDir, 'journal', `${new Date().toISOString().slice(0, 7)}.jsonl`);

function put(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}

/** Every write to the journal then fails as on a full disk. Returns the way to end that. */
function fillJournal() {
  const file = journalFile();
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, '', { flag: 'a' });
  renameSync(file, `${file}.aside`);
  symlinkSync('/dev/full', file);
  return () => renameSync(`${file}.aside`, file);
}

async function entriesOf(journal, filter, onDamage) {
  const entries = [];
  for await (const entry of journal.read(filter, onDamage)) entries.push(entry);
  return entries;
}

const DAMAGE = [
  ['empty', ''],
  ['cut short', '{"format":1,"by":"a'],
  ['zeroed', Buffer.alloc(64)],
  ['null', 'null'],
  ['short of a field', '{"format":1,"by":"a"}'],
  ['without a format', '{"by":"a","at":"","reason":""}'],
  ['nested without end', `${'['.repeat(50_000)}${']'.repeat(50_000)}`],
];

describe('a state file', () => {
  test.each(DAMAGE)('that is %s is named, and is kept when it is written anew', async (_, content) => {
    const file = freezeOf(engine, 'lab');
    put(file.path, content);
    await expect(file.read()).rejects.toThrow(`${file.path} is damaged`);
    await engine.freeze();
    expect(await file.read()).toMatchObject({ reason: 'holidays' });
    const kept = readdirSync(dirname(file.path)).filter((name) => name !== 'lab.json');
    expect(kept.map((name) => readFileSync(join(dirname(file.path), name)))).toEqual([Buffer.from(content)]);
  });

  test("that can't be written is named", async () => {
    put(join(engine.stateDir, 'frozen'), '');
    await expect(engine.freeze()).rejects.toThrow(
      `Can't write ${freezeOf(engine, 'lab').path}: a file is in`,
    );
  });
});

test('a damaged record of a removal hides no machine, and one of a reset is reported', async () => {
  const machines = ['damaged', 'removed', 'present'].map((node) => ({ node }));
  put(removalOf(engine, 'lab', 'damaged').path, '{"form');
  await removalOf(engine, 'lab', 'removed').write({ by: 'admin', at: new Date().toISOString(), run: 'abc' });
  expect(await withoutRemoved(engine, 'lab', machines)).toEqual([machines[0], machines[2]]);

  put(resetOf(engine, 'lab').path, '');
  const damage = await findDamage({ ...engine.config, stateDir: engine.stateDir });
  expect(damage.map(({ path }) => path)).toContain(resetOf(engine, 'lab').path);
});

test('a run that has not ended is listed, however many came after it', async () => {
  const waiting = await engine.submit({ steps: () => [] });
  await engine.offers(waiting, 'confirm');
  const later = await engine.start(async () => {});
  await engine.reaches(later, 'succeeded');
  expect((await engine.client.recentFor(actor('viewer'), 1)).map(({ id }) => id)).toEqual([later, waiting]);
});

describe('a damaged freeze', () => {
  test('holds against a change, and names its file', async () => {
    const { path } = freezeOf(engine, 'lab');
    put(path, '{"format":1,"by');
    const run = await engine.reaches(await engine.submit({ steps: () => [engine.step('a')] }), 'refused');
    expect([run.report.blocks[0], engine.effects]).toEqual([expect.stringContaining(path), []]);
  });

  test('lets a rollback through, whose plan says so, and an intact one does not', async () => {
    const { path } = freezeOf(engine, 'lab');
    const rollBack = () => engine.submit({ steps: () => [engine.step('back')] }, { isRollback: true });
    put(path, '');
    const id = await rollBack();
    expect(plainText((await engine.offers(id, 'confirm')).blocks)).toContain(`${path} is damaged`);
    await engine.press(id, 'confirm');
    await engine.reaches(id, 'succeeded');
    await engine.freeze();
    await engine.reaches(await rollBack(), 'refused');
    expect(engine.effects).toEqual(['back']);
  });
});

describe('a journal that takes no entries', () => {
  test('stops a change from starting, and names the file, but not a read, a dry run or a rollback', async () => {
    fillJournal();
    const phase = { steps: () => [engine.step('a')] };
    await expect(engine.submit(phase)).rejects.toThrow(`${journalFile()}: the disk is full`);
    await engine.reaches(await engine.start(async () => {}, { kind: 'read' }), 'succeeded');
    await engine.reaches(await engine.submit(phase, { dryRun: true }), 'succeeded');
    expect(engine.effects).toEqual([]);
    const id = await engine.submit(phase, { isRollback: true });
    await engine.press(id, 'confirm');
    await engine.reaches(id, 'succeeded');
    expect(engine.effects).toEqual(['a']);
  });

  test('holds a run before its next change, and gets every entry once it is well', async () => {
    let mend;
    const fill = async () => {
      mend = fillJournal();
      return done('filled');
    };
    const id = await engine.confirmed({ steps: () => [engine.step('a', { act: fill }), engine.step('b')] });
    await engine.reaches(id, { activity: expect.stringContaining(journalFile()) });
    expect(engine.effects).toEqual([]);
    mend();
    await engine.reaches(id, 'succeeded');
    const texts = async () => (await entriesOf(engine.journal, { run: id })).map(({ text }) => text).slice(3);
    await expect.poll(texts).toEqual(['a', '✅ filled', 'b', '✅ b', 'succeeded']);
  });

  test('never holds an undo', async () => {
    const act = async () => {
      fillJournal();
      throw new Error('boom');
    };
    const id = await engine.confirmed({
      steps: () => [engine.step('a', { act, undo: [engine.step('undo')] })],
    });
    await engine.reaches(id, 'rolled-back');
    expect(engine.effects).toEqual(['undo']);
  });
});

test.each([
  ['cut short', '{"format":1,"at":"20'],
  ['binary', Buffer.from([0, 0xff, 0xfe, 0])],
  ['no entry', '[1]'],
  ['over the limit', 'x'.repeat(20 * 2 ** 20)],
])('a journal line that is %s is named by its number, and spoils no other', async (_, line) => {
  const journal = new Journal(engine.stateDir, String, createLog('silent', String));
  await journal.record({ type: 'step', text: 'before' });
  writeFileSync(journalFile(), line, { flag: 'a' });
  await journal.record({ type: 'step', text: 'after' });
  const problems = [];
  const entries = await entriesOf(journal, {}, (problem) => problems.push(problem));
  expect(entries.map(({ text }) => text)).toEqual(['before', 'after']);
  expect(problems).toEqual([expect.stringContaining(`${journalFile()}:2: skipped a damaged line`)]);
});

test('a state folder that has become a file stops a change, and is named', async () => {
  await engine.open();
  put(join(engine.stateDir, 'deployed'), '');
  await expect(engine.submit({ steps: () => [] })).rejects.toThrow(`Can't write ${engine.stateDir}/deployed`);
  rmSync(join(engine.stateDir, 'deployed'));
  await engine.reaches(await engine.confirmed({ steps: () => [] }), 'succeeded');
});
