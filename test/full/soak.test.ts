import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { until } from '../../lab/wait.ts';

function soak(...args) {
  const child = spawn(process.execPath, ['dist/soak/soak.js', ...args]);
  onTestFinished(() => child.kill());
  const started = {
    child,
    output: '',
    exited: once(child, 'close').then(([code]) => code),
    dir: () => /Starting a lab in (.*)\.$/m.exec(started.output)[1],
  };
  for (const stream of [child.stdout, child.stderr])
    stream.setEncoding('utf8').on('data', (text) => {
      started.output += text;
    });
  return started;
}

function processesIn(dir) {
  return readdirSync('/proc').filter((pid) => {
    try {
      return ['cmdline', 'environ'].some((file) =>
        readFileSync(`/proc/${pid}/${file}`, 'utf8').includes(dir),
      );
    } catch {
      return false;
    }
  });
}

test('a short soak passes, and has had something to judge', { timeout: 600_000 }, async () => {
  const run = soak('--seed', '1', '--minutes', '2');
  expect(await run.exited, run.output).toBe(0);
  for (const count of ['Commands', 'Faults', '  succeeded', '  runs', '  cordons'])
    expect(run.output).toMatch(new RegExp(`^${count}: [1-9]`, 'm'));
  // How far two minutes get depends on the machine. The proofs show each of these checks at work.
  for (const check of ['quorum', 'replicas', 'irreversible'])
    expect(run.output).toMatch(new RegExp(`^  ${check}: \\d`, 'm'));
  expect(existsSync(run.dir())).toBe(false);
});

test('Ctrl-C gives the counts so far, and leaves no process or file', async () => {
  const run = soak('--seed', '1', '--minutes', '10');
  await until('a fault', () => run.output.includes('FAULT'), { timeoutMs: 200_000 });
  expect(processesIn(run.dir())).not.toEqual([]);
  run.child.kill('SIGINT');
  expect(await run.exited, run.output).toBe(130);
  expect(run.output).toMatch(/^Violations: 0$/m);
  expect(existsSync(run.dir())).toBe(false);
  await expect.poll(() => processesIn(run.dir())).toEqual([]);
});

test.each([
  ['--seed', 'one', 'whole number'],
  ['--minutes', '0', 'above 0'],
])('%s %s is refused', async (flag, value, advice) => {
  const run = soak(flag, value);
  expect(await run.exited).toBe(2);
  expect(run.output).toContain(advice);
});
