import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { program } from '../../src/cli/program.ts';
import { runProgram } from '../../src/common/program.ts';
import { HOUR } from '../../src/common/time.ts';
import { listenAddress } from '../../src/config/monitoring.ts';
import { loginDelayMs } from '../../src/discord/login-pace.ts';

const slipway = (...args) =>
  runProgram([process.execPath, SLIPWAY, ...args], { timeoutMs: 30_000, env: { SLIPWAY_CONFIG: undefined } });

test.each([
  ['127.0.0.1:9464', true],
  ['127.8.9.10:1', true],
  ['localhost:65535', true],
  ['[::1]:9464', true],
  ['0.0.0.0:9464', false],
  ['[::]:9464', false],
  ['192.0.2.1:9464', false],
  ['127.0.0.1.example.org:9464', false],
  ['127.0.0.1:0', false],
  ['127.0.0.1:65536', false],
  ['127.0.0.1', false],
  [':9464', false],
  [9464, false],
])('monitoring.listen: %s is allowed: %s', (listen, isAllowed) => {
  const problem = listenAddress.safeParse(listen).error?.issues[0].message;
  expect(problem).toEqual(isAllowed ? undefined : expect.stringContaining('must be a loopback address'));
});

describe('logins to Discord', () => {
  const delay = (remaining, resetAfter) =>
    loginDelayMs({ session_start_limit: { total: 1000, remaining, reset_after: resetAfter } });

  test('are not held up on an ordinary day', () => {
    expect([delay(1000, 0), delay(500, 24 * HOUR)]).toEqual([0, 0]);
  });

  test('never run out for a bot that crashes a second after each one', () => {
    let [remaining, leftMs] = [1000, 24 * HOUR];
    for (leftMs -= delay(remaining, leftMs); leftMs > 0; leftMs -= delay(remaining, leftMs)) {
      remaining -= 1;
      leftMs -= 1000;
    }
    expect(remaining).toBeGreaterThanOrEqual(0);
    expect(remaining).toBeLessThan(10);
  });
});

describe('the program', () => {
  test('--version prints the version of the package', async () => {
    const { version } = JSON.parse(readFileSync('package.json', 'utf8'));
    expect(await slipway('--version')).toMatchObject({ code: 0, stdout: `${version}\n` });
  });

  test('--help lists every subcommand', async () => {
    const { code, stdout } = await slipway('--help');
    expect(code).toBe(0);
    for (const command of program.commands) expect(stdout).toContain(`\n  ${command.name()} `);
  });

  test.each([
    [[], 'Usage: slipway'],
    [['strat'], 'Did you mean start?'],
    [['start'], "required option '--config <file>'"],
    [['run', '--config', 'slipway.yaml', '--jsno', '/help'], 'Did you mean --json?'],
  ])('%j exits 2 and says what is wrong', async (args, hint) => {
    expect(await slipway(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(hint) });
  });
});
