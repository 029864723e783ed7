import { mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { MOST_BYTES } from '../../src/common/file-limits.ts';
import { formatBytes } from '../../src/common/format.ts';
import { loadConfig } from '../../src/config/load.ts';
import { mergeConfigFiles } from '../../src/distros/local-config.ts';
import { loadKubeconfig } from '../../src/kube/kubeconfig.ts';
import { checkInstallFiles } from '../../src/nix/nixos-anywhere.ts';
import { keysOnRecord } from '../../src/ssh/host-keys.ts';
import { identitiesOf } from '../../src/ssh/identities.ts';
import { resolveMachine } from '../../src/ssh/ssh-config.ts';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));

function file(name, text) {
  writeFileSync(join(dir, name), text, { mode: 0o600 });
  return join(dir, name);
}

const huge = file('huge', '');
truncateSync(huge, 21_000_000);

const CONFIG = `stateDir: state\nhosts: { host-a: { user: root } }\nclusters: { home: { kubeconfig: k } }\n`;
const kubeconfigWith = (user) => `current-context: c
contexts: [{ name: c, context: { cluster: c, user: u } }]
clusters: [{ name: c, cluster: { server: "https://127.0.0.1:6443" } }]
users: [{ name: u, user: ${JSON.stringify(user)} }]
`;

const lines = (amount, line) => Array.from({ length: amount }, (_, n) => `${line(n)}\n`).join('');
const tenOf = (n) => Array(10).fill(`*a${n}`).join(', ');

describe.each([
  ['the config', (text) => loadConfig(file('config', CONFIG + text))],
  ['a kubeconfig', (text) => loadKubeconfig(file('kubeconfig', kubeconfigWith({ token: 't' }) + text))],
  ["k3s's config.yaml", (text) => mergeConfigFiles([{ path: join(dir, 'config.yaml'), text }])],
])('%s', (_, load) => {
  test.each([
    ['40 brackets', `x-a: ${'['.repeat(40)}${']'.repeat(40)}`, 'limit of 32 levels'],
    ['a megabyte of brackets', `x-a: ${'['.repeat(1_000_000)}`, 'limit of 32 levels'],
    ['500 indents', `x-a:\n${lines(500, (n) => `${' '.repeat(n + 1)}a:`)}`, 'limit of 32 levels'],
    ['an alias inside its own anchor', 'x-a: &a [*a]', 'limit of 32 levels'],
    [
      'a billion laughs',
      `x-a0: &a0 [lol]\n${lines(9, (n) => `x-a${n + 1}: &a${n + 1} [${tenOf(n)}]`)}`,
      'limit of 50000, with any aliases written out',
    ],
    [
      'aliases of one long text',
      `x-a: &a0 ${'a'.repeat(200_000)}\n${lines(10, (n) => `x-b${n}: [${tenOf(0)}]`)}`,
      'limit of 16 MiB, with its aliases written out',
    ],
  ])('with %s is refused, with its name and the limit', (_, text, limit) => {
    expect(() => load(text)).toThrow(new RegExp(`${dir}.*${limit}`));
  });

  test('with 30 levels is read', () => {
    expect(load(`x-a: ${'['.repeat(30)}${']'.repeat(30)}`)).toBeTruthy();
  });
});

test.each([
  [
    'merge keys that multiply',
    `x-a0: &a0 { a: 1 }\n${lines(9, (n) => `x-a${n + 1}: &a${n + 1} { <<: [${tenOf(n)}] }`)}`,
    'limit of 50000',
  ],
  ['3000 aliases', `x-a: &a 1\nx-b: [${Array(3000).fill('*a')}]`, 'more aliases than the limit of 2000'],
  ['a key given twice', 'hosts: {}', 'config:4: Map keys must be unique'],
  ['300 unknown keys', lines(300, (n) => `k${n}: 1`), /k49: unknown key.*\n.*: and more problems$/],
])('a config with %s is refused', (_, text, message) => {
  expect(() => loadConfig(file('config', CONFIG + text))).toThrow(message);
});

const login = { name: 'host-a', address: '127.0.0.1', port: 22, user: 'root', knownHosts: file('hosts', '') };
const problemWith = (sshConfig) =>
  resolveMachine(loadConfig(file('config', `${CONFIG}ssh: { configFile: ${sshConfig} }`)).config, 'host-a')
    .problem;
const comments = file(
  'comments',
  lines(30_000, () => `# ${'x'.repeat(40)}`),
);

test.each([
  ['the config', '1 MiB', () => loadConfig(huge)],
  ['a secret', '1 MiB', () => loadConfig(file('config', `${CONFIG}redis: { url: { file: huge } }`))],
  ['a kubeconfig', '4 MiB', () => loadKubeconfig(huge)],
  ...['tokenFile', 'client-key', 'client-certificate'].map((key) => [
    `a kubeconfig's ${key}`,
    '1 MiB',
    () => loadKubeconfig(file('kubeconfig', kubeconfigWith({ [key]: huge }))).requestOptions(),
  ]),
  [
    'an SSH key',
    '1 MiB',
    async () => (await identitiesOf({ ...login, identityFile: huge, agent: 'none' })).problems[0],
  ],
  ['known_hosts', '16 MiB', () => keysOnRecord({ ...login, knownHosts: huge })],
  ['RevokedHostKeys', '16 MiB', () => keysOnRecord({ ...login, revokedHostKeys: huge })],
  ['an SSH config', '1 MiB', () => problemWith(huge)],
  ['a disk encryption key', '8 MiB', () => checkInstallFiles({ diskEncryptionKeys: { '/tmp/key': huge } })],
])('21 MB as %s is refused, with its name and the limit of %s', async (_, limit, read) => {
  const message = await Promise.resolve()
    .then(read)
    .catch((error) => error.message);
  expect(message).toMatch(new RegExp(`${huge}.*over the limit of ${limit}`));
});

test('a file with no end is refused', () => {
  expect(() => loadConfig('/dev/zero')).toThrow('over the limit of 1 MiB');
});

test("an SSH config's includes have its limit, and its other faults are told in ssh's words", () => {
  expect(problemWith(file('ssh', `Include ${dir}/comm*\n`))).toBe(
    `Can't read ${comments}: it is over the limit of 1 MiB.`,
  );
  expect(problemWith(file('ssh', `Include ${dir}/ssh\n`))).toMatch(/host-a: Too many recursive/);
  expect(problemWith(file('ssh', 'Prot 22\n'))).toMatch(/host-a: \S+: line 1: Bad configuration option/);
});

test('the manual states each limit', () => {
  const table = /## Limits on files\n(?:(?!\n#).)*/s.exec(readFileSync('docs/configuration.md', 'utf8'))[0];
  const stated = [...table.matchAll(/^\|[^|]+\| (\d+ MiB)/gm)].map(([, size]) => size);
  expect(stated).toEqual(Object.values(MOST_BYTES).map(formatBytes));
});
