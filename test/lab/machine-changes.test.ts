import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { OutcomeUnknown, Unreachable } from '../../src/common/errors.ts';
import { pause } from '../../src/common/time.ts';
import { machineSettings } from '../../src/config/inventory.ts';
import { loadConfig } from '../../src/config/load.ts';
import { applyChange, hasChangeBegun } from '../../src/ssh/change.ts';
import { SshClient } from '../../src/ssh/client.ts';
import { sh } from '../../src/ssh/shell.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly } from '../support/topologies.ts';

const lab = useLab(etcdOnly({ name: 'dns', role: 'none', host: 'host-a' }));
let host;
let settings;

beforeAll(() => {
  settings = machineSettings(loadConfig(lab.lab.bot.configFile).config, 'host-a');
  host = new SshClient(settings);
});
afterAll(() => host.close());

const file = (name) => lab.fleet.machine('host-a').path('home', name);
const change = (id, fence, script, rest) =>
  applyChange(host, {
    ticket: async () => ({ id, fence }),
    script,
    startWithinMs: 10_000,
    timeoutMs: 20_000,
    ...rest,
  });

test('a change happens once, and a repeat reads its outcome', async () => {
  const script = sh`echo once >> ${file('once')}; echo said; exit 3`;
  expect([await change('a', 1, script), await change('a', 2, script)]).toMatchObject([
    { code: 3, stdout: 'said\n' },
    { code: 3, stdout: 'said\n' },
  ]);
  expect(readFileSync(file('once'), 'utf8')).toBe('once\n');
});

test("a change's input reaches its script, and no command line", async () => {
  const script = sh`cat > ${file('secret')}; cat /proc/$$/cmdline /proc/$PPID/cmdline`;
  const { stdout } = await change('input', 2, script, { input: "it's hunter2\n" });
  expect(readFileSync(file('secret'), 'utf8')).toBe("it's hunter2\n");
  expect([stdout.includes('secret'), stdout.includes('hunter2')]).toEqual([true, false]);
});

test('a change outlives its SSH connection', async () => {
  const script = sh`echo begun >> ${file('cut')}; sleep 1; echo ended >> ${file('cut')}`;
  const first = change('b', 10, script).catch((error) => error);
  await until('the change to begin', () => existsSync(file('cut')));
  lab.fleet.machine('host-a').cutConnections();
  expect(await first).toBeInstanceOf(Unreachable);
  expect((await change('b', 11, script)).code).toBe(0);
  expect(readFileSync(file('cut'), 'utf8')).toBe('begun\nended\n');
});

test('a stale fencing number is turned away', async () => {
  await expect(change('c', 9, sh`touch ${file('stale')}`)).rejects.toThrow('has taken a newer change');
  expect(existsSync(file('stale'))).toBe(false);
});

test('a change that began and left no outcome is not repeated', async () => {
  writeFileSync(`${settings.paths.slipway}/markers/d.begun`, '');
  await expect(change('d', 20, sh`touch ${file('again')}`)).rejects.toBeInstanceOf(OutcomeUnknown);
  expect(existsSync(file('again'))).toBe(false);
});

test('a change that hangs is ended at its deadline, and one that came meanwhile never starts', async () => {
  const hung = change('hung', 21, sh`touch ${file('hung')}; sleep 60`, { timeoutMs: 4000 }).catch(
    (error) => error,
  );
  await until('the change to begin', () => existsSync(file('hung')));
  await expect(change('next', 22, sh`touch ${file('next')}`)).rejects.toBeInstanceOf(Unreachable);
  expect(await hung).toBeInstanceOf(OutcomeUnknown);
  expect((await hung).message).toContain('still running after 4s');
  expect((await change('free', 23, sh`true`)).code).toBe(0);
  expect(existsSync(file('next'))).toBe(false);
});

test('a change that reaches its machine after its ticket has run out never starts', async () => {
  const ticket = () => pause(1100).then(() => ({ id: 'late', fence: 24 }));
  await expect(
    change('late', 24, sh`touch ${file('late')}`, { ticket, startWithinMs: 1000 }),
  ).rejects.toThrow('in time');
  expect(existsSync(file('late'))).toBe(false);
});

test('thirty commands at once share one connection', async () => {
  const outputs = await Promise.all(
    Array.from({ length: 30 }, (_, n) => host.output('echo', sh`sleep 0.1; printf ${n}`)),
  );
  expect(outputs).toEqual(Array.from({ length: 30 }, (_, n) => String(n)));
});

test.each([
  ['unknown', () => '', 'has no host key'],
  ['revoked', (known) => known + known.replace(/^(?=.)/gm, '@revoked '), 'is revoked'],
])('a host key that is %s stops the login', async (_, edit, message) => {
  writeFileSync(file('known_hosts'), edit(readFileSync(settings.knownHosts, 'utf8')));
  await expect(new SshClient({ ...settings, knownHosts: file('known_hosts') }).run(sh`true`)).rejects.toThrow(
    message,
  );
});

test("a lab machine can't reach the real system's programs", async () => {
  const found = await host.output(
    'command',
    sh`for name in systemctl reboot poweroff kill mount; do command -v "$name" || true; done`,
  );
  expect(found.split('\n').filter((path) => path.startsWith('/'))).toEqual([
    lab.fleet.machine('host-a').path('bin/systemctl'),
  ]);
  expect((await host.run(sh`systemctl isolate rescue.target`)).code).not.toBe(0);
});

describe('a login script', () => {
  const loginFile = () => lab.fleet.machine('host-a').path('etc/login');
  let original;
  beforeAll(() => {
    original = readFileSync(loginFile(), 'utf8');
  });
  afterEach(() => writeFileSync(loginFile(), original));

  const logInWith = (before, after = 'exit $?') =>
    writeFileSync(loginFile(), `#!/bin/sh\n${before}\n(${original.split('\n')[1]})\n${after}\n`);

  describe.each([
    ['is silent', '', 'exit $?'],
    ['greets', 'echo Welcome back; echo no mail >&2', 'exit $?'],
    ['prints NULs and no newline', String.raw`printf 'a\0b'; printf 'c\0d' >&2`, String.raw`printf '\0'`],
    ['says goodbye and fails', '', 'echo Bye; printf Bye >&2; exit 9'],
  ])('that %s', (_, before, after) => {
    test.each([
      [sh`true`, 0, '', ''],
      [sh`printf out; printf err >&2; exit 3`, 3, 'out', 'err'],
      [sh`set -e; echo one; false; echo two`, 1, 'one\n', ''],
      [sh`printf '\n\0é\0\n\n' # a comment`, 0, '\n\0é\0\n\n', ''],
      [sh`trap 'echo last' EXIT; cat; exit 255`, 255, 'last\n', ''],
      [sh`exec echo replaced`, 0, 'replaced\n', ''],
    ])('leaves the result of $text alone', async (script, code, stdout, stderr) => {
      logInWith(before, after);
      expect(await host.run(script)).toEqual({ code, stdout, stderr, isCut: false });
    });

    test('does not make a change look begun', async () => {
      logInWith(before, after);
      expect(await hasChangeBegun(host, 'never')).toBe(false);
    });
  });

  test('is left out of the error lines, which come as they are printed', async () => {
    logInWith('printf Welcome >&2', 'echo Bye >&2');
    const lines = [];
    const onErrorLine = (line) => {
      lines.push(line);
      writeFileSync(file('heard'), '');
    };
    await host.run(sh`echo a >&2; until [ -e ${file('heard')} ]; do sleep 0.05; done; echo b >&2`, {
      onErrorLine,
    });
    expect(lines).toEqual(['a', 'b']);
  });

  test('does not count towards the limit on output', async () => {
    const most = 4 * 1024 * 1024;
    logInWith('head -c 5000000 /dev/zero', 'echo Bye');
    const sizes = [];
    for (const bytes of [most, most + 1]) {
      const { stdout, isCut } = await host.run(sh`head -c ${bytes} /dev/zero`);
      sizes.push([stdout.length, isCut]);
    }
    expect(sizes).toEqual([
      [most, false],
      [most, true],
    ]);
  });

  test.each([
    [
      'echo Hello; echo "sudo: a password is required" >&2; exit 1',
      1,
      'failed: sudo: a password is required',
    ],
    ['echo This account is not available.; exit 1', 1, 'failed: This account is not available.'],
    ['exit 0', 255, 'failed: The login shell ended without running the command.'],
  ])('that never runs the command is a failure: %s', async (instead, code, message) => {
    logInWith(instead);
    expect(await host.run(sh`true`)).toMatchObject({ code, stdout: '' });
    await expect(host.output('Asking', sh`true`)).rejects.toThrow(message);
  });

  test("that outlives the command's shell leaves the outcome open", async () => {
    logInWith('', 'exit 0');
    await expect(host.run(sh`echo half; kill -9 $$`)).rejects.toBeInstanceOf(Unreachable);
  });

  test('that greets does not get in the way of a deploy', async () => {
    logInWith(String.raw`echo started; printf 'Welcome\0back'; echo no mail >&2`, 'echo Bye');
    await lab.flake.release('dns', 'good');
    const run = await lab.start('/deploy dns');
    await run.confirm();
    await run.ends('succeeded');
    expect(lab.link('dns', 'booted')).toBe(await lab.runnerOf('dns'));
  });

  test("that prints into Nix's own stream is named as the cause", async () => {
    await lab.flake.release('dns', 'good');
    // Stands in for a background job, which would print at a moment of its own.
    writeFileSync(
      loginFile(),
      original.replace(
        '\n',
        `\nSSH_ORIGINAL_COMMAND=$(echo "$SSH_ORIGINAL_COMMAND" | sed 's/PATH=.PATH/echo You have new mail; &/')\n`,
      ),
    );
    const run = await lab.start('/deploy dns');
    await run.confirm();
    expect((await run.ends('failed')).content).toContain('login scripts goes on printing');
  });
});
