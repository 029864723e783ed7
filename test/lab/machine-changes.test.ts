import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { OutcomeUnknown, Unreachable } from '../../src/common/errors.ts';
import { machineSettings } from '../../src/config/inventory.ts';
import { loadConfig } from '../../src/config/load.ts';
import { applyChange } from '../../src/ssh/change.ts';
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
const change = (id, fence, script) => applyChange(host, { id, fence, script, timeoutMs: 20_000 });

test('a change happens once, and a repeat reads its outcome', async () => {
  const script = sh`echo once >> ${file('once')}; echo said; exit 3`;
  expect([await change('a', 1, script), await change('a', 2, script)]).toMatchObject([
    { code: 3, stdout: 'said\n' },
    { code: 3, stdout: 'said\n' },
  ]);
  expect(readFileSync(file('once'), 'utf8')).toBe('once\n');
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
