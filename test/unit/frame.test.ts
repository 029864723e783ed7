import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, describe, expect, test } from 'vitest';
import { sshWrapperEnv } from '../../src/nix/ssh-wrapper.ts';
import { Frame } from '../../src/ssh/frame.ts';
import { sh } from '../../src/ssh/shell.ts';

function runFramed(script, login = 'sh -s', chunkBytes = 1) {
  const frame = new Frame();
  const ran = spawnSync('sh', ['-c', login], { input: frame.around(script) });
  for (const stream of ['stdout', 'stderr']) {
    for (let at = 0; at < ran[stream].length; at += chunkBytes)
      frame[stream].add(ran[stream].subarray(at, at + chunkBytes));
  }
  return frame.result(ran.status);
}

describe('a frame', () => {
  test('gives back any output and exit code, whatever surrounds it and however it is cut up', () => {
    const text = fc.string({ unit: fc.constantFrom('a', '0', '\n', '\0', 'é', '😀', '-out-end') });
    const print = (value) => sh`printf %b ${value.replaceAll('\0', '\\0000')}`;
    fc.assert(
      fc.property(text, text, text, fc.nat(255), fc.nat(99), (noise, stdout, stderr, code, size) => {
        const chatter = sh`${print(noise)}; ${print(noise)} >&2`.text;
        const script = sh`${print(stdout)}; ${print(stderr)} >&2; exit ${code}`;
        const result = runFramed(script, `${chatter}; sh -s; ${chatter}`, size + 1);
        expect(result).toEqual({ code, stdout, stderr, isCut: false });
      }),
      { seed: 20261226, numRuns: 60 },
    );
  });

  test.each([
    ['merges the streams', 'sh -s 2>&1'],
    ['drops the errors', 'sh -s 2>/dev/null'],
    ['echoes its input', 'sh -sv 2>&1'],
  ])('holds with a login shell that %s', (_, login) => {
    expect(runFramed(sh`printf out; exit 4`, login)).toMatchObject({ code: 4, stdout: 'out', stderr: '' });
  });

  test('has no result when the script ran and its output went elsewhere', () => {
    expect(runFramed(sh`true`, 'sh -s >/dev/null')).toBeUndefined();
  });

  test('runs nothing of a script that was cut short', () => {
    const { code, stdout, stderr } = runFramed(sh`echo ran`, 'head -n 3 | sh -s');
    expect([code, stdout, stderr]).toEqual([2, '', expect.stringMatching(/syntax error/i)]);
  });
});

describe("Nix's ssh", () => {
  const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
  afterAll(() => rmSync(dir, { recursive: true }));
  const programs = {
    ssh: String.raw`[ "$1" = -O ] && exit 255
      case "$*" in *LocalCommand*) echo started ;; esac
      printf 'started\nWelcome\0back'
      for last do :; done
      exec sh -c "$last"`,
    'nix-daemon': 'printf %s "$*"; exec cat',
    'nix-store': 'printf %s "$*"; exec cat',
  };
  for (const [name, text] of Object.entries(programs))
    writeFileSync(join(dir, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  const started = ['-oPermitLocalCommand=yes', '-oLocalCommand=echo started'];

  test.each([
    ['Nix 2.8', ['host', '-x', '-a', 'nix-daemon --stdio'], 0, '--stdio\0\n'],
    ['current Nix', ['host', '-x', ...started, '--', 'nix-daemon', '--stdio'], 0, 'started\n--stdio\0\n'],
    [
      "Nix 2.8's ssh:// store",
      ['host', "nix-store --serve --store 'local?a&b'"],
      0,
      '--serve --store local?a&b\0\n',
    ],
    [
      "current Nix's ssh:// store",
      ['host', '--', 'nix-store', '--serve', '--write'],
      0,
      '--serve --write\0\n',
    ],
    ['a check for a master', ['-O', 'check', 'host', ...started], 255, ''],
  ])('gives %s what it expects, and no greeting', async (_, args, status, stdout) => {
    const env = await sshWrapperEnv(join(dir, 'state'), '/nowhere', `${dir}:${process.env.PATH}`);
    expect(spawnSync('ssh', args, { env, input: '\0\n', encoding: 'utf8' })).toMatchObject({
      status,
      stdout,
    });
  });
});
