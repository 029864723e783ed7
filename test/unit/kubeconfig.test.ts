import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { KubeConfig } from '@kubernetes/client-node';
import { afterAll, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { loadKubeconfig, loadLogin } from '../../src/kube/kubeconfig.ts';

const dir = mkdtempSync(join(tmpdir(), 'slipway-test-'));
afterAll(() => rmSync(dir, { recursive: true }));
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
  const options = { headers: {} };
  await login.applyToHTTPSOptions(options);
  return { ...options, agent: undefined, server: login.getCurrentCluster().server };
}

test.each([
  [
    'inline certificates',
    { 'certificate-authority-data': btoa('ca') },
    { 'client-certificate-data': btoa('cert'), 'client-key-data': btoa('key') },
  ],
  [
    'files beside it',
    { 'certificate-authority': 'ca.pem', 'tls-server-name': 'kubernetes' },
    { 'client-certificate': 'cert.pem', 'client-key': join(dir, 'key.pem') },
  ],
  ['a token', { 'insecure-skip-tls-verify': true }, { token: 'main-token' }],
  ['a byte-order mark and CRLF', {}, { token: 'a' }, (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}`],
])('a kubeconfig with %s gives the request that the library would make, without it', async (_, ...parts) => {
  const file = kubeconfig(...parts);
  for (const context of [undefined, 'other']) {
    const login = loadLogin(file, context);
    expect(login.constructor.name).not.toBe(KubeConfig.name);
    expect(await requestOf(login)).toEqual(await requestOf(loadKubeconfig(file, context)));
  }
});

test.each([
  ['an auth provider', {}, { 'auth-provider': { name: 'oidc' } }],
  ['a password', {}, { username: 'a', password: 'b' }],
  ['impersonation', {}, { token: 'a', as: 'b' }],
  ['a proxy', { 'proxy-url': 'socks5://127.0.0.1:1080' }, { token: 'a' }],
])('a kubeconfig with %s is left to the library', (_, cluster, user) => {
  expect(loadLogin(kubeconfig(cluster, user)).constructor.name).toBe(KubeConfig.name);
});

test('a renewed certificate is used without a restart', async () => {
  const login = loadLogin(kubeconfig({}, { 'client-certificate': 'renewed.pem' }));
  for (const content of ['old', 'new']) {
    writeFileSync(join(dir, 'renewed.pem'), content);
    expect(String((await requestOf(login)).cert)).toBe(content);
  }
});

test('a fault in the file is named', () => {
  expect(() => loadLogin(join(dir, 'absent'))).toThrow(/Can't read the kubeconfig .*ENOENT/);
  expect(() => loadLogin(kubeconfig({}, {}, () => ''))).toThrow(/Can't read the kubeconfig/);
  expect(() => loadLogin(kubeconfig({}, {}), 'absent')).toThrow(/no context "absent"/);
  expect(() => loadLogin(kubeconfig({ server: 'http://127.0.0.1' }, {}))).toThrow(/with an https server/);
});

test('a misspelt context gets the nearest, and a user who is not there is named', () => {
  expect(() => loadLogin(kubeconfig({}, {}), 'mian')).toThrow(/Nearest: main/);
  const withoutUser = (text) => text.replace('user: main', 'user: gone');
  expect(() => loadLogin(kubeconfig({}, {}, withoutUser))).toThrow(/no user "gone"/);
});
