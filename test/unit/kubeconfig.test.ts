import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { loadKubeconfig } from '../../src/kube/kubeconfig.ts';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));
writeFileSync(join(dir, 'token'), 'from-a-file\n');
for (const name of ['ca', 'cert', 'key']) writeFileSync(join(dir, `${name}.pem`), name);

function kubeconfig(cluster, user, adjust = (text) => text) {
  const file = join(dir, 'kubeconfig');
  const entries = {
    'current-context': 'main',
    contexts: ['other', 'main'].map((name) => ({ name, context: { cluster: name, user: name } })),
    clusters: [
      { name: 'other', cluster: { server: 'https://127.0.0.2:6443' } },
      { name: 'main', cluster: { server: 'https://127.0.0.1:6443/', ...cluster } },
    ],
    users: [
      { name: 'other', user: { token: 'other-token' } },
      { name: 'main', user },
    ],
  };
  writeFileSync(file, adjust(stringify(entries)));
  return file;
}

async function requestOf(login) {
  const options = await login.requestOptions();
  const texts = Object.entries(options).map(([key, value]) => [
    key,
    Buffer.isBuffer(value) ? String(value) : value,
  ]);
  return { ...Object.fromEntries(texts), agent: options.agent?.constructor.name, server: login.server.href };
}

const bearer = (token) => ({ headers: { Authorization: `Bearer ${token}` } });
const PEMS = { ca: 'ca', cert: 'cert', key: 'key' };

test.each([
  [
    'inline certificates',
    PEMS,
    { 'certificate-authority-data': btoa('ca') },
    { 'client-certificate-data': btoa('cert'), 'client-key-data': btoa('key') },
  ],
  [
    'files beside it',
    { ...PEMS, servername: 'kubernetes' },
    { 'certificate-authority': 'ca.pem', 'tls-server-name': 'kubernetes' },
    { 'client-certificate': 'cert.pem', 'client-key': join(dir, 'key.pem') },
  ],
  [
    'a token',
    { ...bearer('a'), rejectUnauthorized: false },
    { 'insecure-skip-tls-verify': true },
    { token: 'a' },
  ],
  ['a token of digits', bearer('1234'), {}, { token: 1234 }],
  ['a tokenFile', bearer('from-a-file'), {}, { tokenFile: 'token' }],
  ['a token-file', bearer('from-a-file'), {}, { 'token-file': 'token' }],
  ['a token and a plugin', bearer('a'), {}, { token: 'a', exec: { command: 'false' } }],
  [
    'a byte-order mark and CRLF',
    bearer('a'),
    {},
    { token: 'a' },
    (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}`,
  ],
  ['a merge key', bearer('a'), {}, { token: 'a' }, (text) => text.replace('token: a', '<<: { token: a }')],
  [
    'a half-written cluster',
    bearer('a'),
    {},
    { token: 'a' },
    (text) => text.replace('clusters:', 'clusters:\n  - name: draft'),
  ],
  [
    'no user',
    { ca: 'ca' },
    { 'certificate-authority': 'ca.pem' },
    {},
    (text) => text.replace('user: main', ''),
  ],
  [
    'an auth provider',
    bearer('a'),
    {},
    { 'auth-provider': { name: 'gcp', config: { 'access-token': 'a', expiry: '2999-01-01T00:00:00Z' } } },
  ],
  ['a password', { auth: 'a:b' }, {}, { username: 'a', password: 'b' }],
  ['impersonation', { headers: { 'Impersonate-User': 'b' } }, {}, { token: 'a', as: 'b' }],
  ['a proxy', { agent: 'SocksProxyAgent' }, { 'proxy-url': 'socks5://127.0.0.1:1080' }, { token: 'a' }],
])('a kubeconfig with %s gives its request', async (_, expected, ...parts) => {
  const file = kubeconfig(...parts);
  expect(await requestOf(loadKubeconfig(file))).toMatchObject({
    server: 'https://127.0.0.1:6443/',
    agent: undefined,
    ...expected,
  });
  expect(await requestOf(loadKubeconfig(file, 'other'))).toMatchObject({
    server: 'https://127.0.0.2:6443/',
    ...bearer('other-token'),
  });
});

test('a renewed certificate is used without a restart', async () => {
  const login = loadKubeconfig(kubeconfig({}, { 'client-certificate': 'renewed.pem' }));
  for (const content of ['old', 'new']) {
    writeFileSync(join(dir, 'renewed.pem'), content);
    expect(String((await requestOf(login)).cert)).toBe(content);
  }
});

test('a fault in the file is named', () => {
  expect(() => loadKubeconfig(join(dir, 'absent'))).toThrow(/Can't read the kubeconfig .*ENOENT/);
  expect(() => loadKubeconfig(kubeconfig({}, {}, () => ''))).toThrow(/Can't read the kubeconfig/);
  expect(() => loadKubeconfig(kubeconfig({}, {}), 'absent')).toThrow(/no context "absent"/);
  expect(() => loadKubeconfig(kubeconfig({ server: 'http://127.0.0.1' }, {}))).toThrow(
    /with an https server/,
  );
});

test('a misspelt context gets the nearest, and a user who is not there is named', () => {
  expect(() => loadKubeconfig(kubeconfig({}, {}), 'mian')).toThrow(/Nearest: main/);
  const withoutUser = (text) => text.replace('user: main', 'user: gone');
  expect(() => loadKubeconfig(kubeconfig({}, {}, withoutUser))).toThrow(/no user "gone"/);
});
