import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { program } from '../../src/cli/program.ts';
import { runProgram } from '../../src/common/program.ts';

const slipway = (...args) =>
  runProgram([process.execPath, SLIPWAY, ...args], { timeoutMs: 30_000, env: { SLIPWAY_CONFIG: undefined } });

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
