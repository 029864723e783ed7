import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { rightsOf } from '../../src/access/roles.ts';
import { findGuest, machineSettings } from '../../src/config/inventory.ts';
import { loadConfig } from '../../src/config/load.ts';

const folder = mkdtempSync(join(tmpdir(), 'slipway-config-'));
afterAll(() => rmSync(folder, { recursive: true }));

const MINIMAL = `hosts:
  host-a:
clusters:
  home:
    kubeconfig: kube/config
    guests:
      master-1: { host: host-a, role: server }
`;

const roleOf = (grants, userId, roleIds) =>
  rightsOf(grants, { userId, roleIds, channelIds: [] }).at(-1)?.role;

function load(text, env = {}) {
  writeFileSync(join(folder, 'slipway.yaml'), text);
  return loadConfig(join(folder, 'slipway.yaml'), env);
}

test('by default a cluster is read-only, nobody has access, and the paths are the real ones', () => {
  const { config } = load(MINIMAL);
  expect(config.clusters.home).toMatchObject({
    allowChanges: false,
    kubeconfig: join(folder, 'kube/config'),
  });
  expect(roleOf(config.access, '123456789012345678', [])).toBeUndefined();
  expect(machineSettings(config, 'host-a')).toMatchObject({
    address: 'host-a',
    user: 'root',
    port: 22,
    sudo: [],
    paths: { microvms: '/var/lib/microvms' },
  });
  expect(findGuest(config, ' Master-1 ')).toMatchObject({
    name: 'master-1',
    node: 'master-1',
    attribute: 'nixosConfigurations."master-1"',
  });
});

test('a user who is not root gets sudo, and ~ is expanded', () => {
  const { config } = load(`${MINIMAL}ssh: { user: deploy, identityFile: ~/.ssh/bot }\n`);
  expect(machineSettings(config, 'master-1')).toMatchObject({
    sudo: ['sudo', '-n'],
    identityFile: join(homedir(), '.ssh/bot'),
  });
});

test('Discord IDs without quotes keep every digit, and the highest role wins', () => {
  const { config } = load(
    `${MINIMAL}access:\n  viewer: { users: [1234567890123456789] }\n  admin: { roles: [987654321098765433] }\n`,
  );
  expect(roleOf(config.access, '1234567890123456789', [])).toBe('viewer');
  expect(roleOf(config.access, '1234567890123456789', ['987654321098765433'])).toBe('admin');
});

test.each([
  ['CRLF and a BOM', `\ufeff${MINIMAL.replaceAll('\n', '\r\n')}`],
  ['UTF-16', Buffer.from(`\ufeff${MINIMAL}`, 'utf16le')],
  [
    'anchors and merge keys',
    MINIMAL.replace('{ host: host-a, role: server }', '{ <<: &base { host: host-a }, role: server }'),
  ],
])('a file with %s reads the same', (_, text) => {
  expect(load(text).config).toEqual(load(MINIMAL).config);
});

test('secrets come from the environment or a file, and are handed to the redactor', () => {
  writeFileSync(join(folder, 'redis-url'), 'redis://:hunter22@db\n');
  const text = `${MINIMAL}discord: { token: { env: TOKEN }, guild: 123456789012345678 }\nredis: { url: { file: redis-url } }\n`;
  expect(load(text, { TOKEN: 'very-secret' }).secrets).toEqual(['very-secret', 'redis://:hunter22@db']);
});

test.each([
  ['90s', 90_000],
  ['1h30m', 5_400_000],
  ['2d', 172_800_000],
])('the duration %s', (text, ms) => {
  expect(load(`${MINIMAL}runs: { confirmWithin: ${text} }\n`).config.runs.confirmWithin).toBe(ms);
});

test.each([
  [MINIMAL.replace('role: server', 'role: master'), /:7: clusters.home.guests.master-1.role: .*"server"/],
  [
    MINIMAL.replace('host: host-a', 'host: host-b'),
    /:7: clusters.home.guests.master-1.host: "host-b" is not a configured host; nearest: host-a/,
  ],
  [MINIMAL.replace('    kubeconfig: kube/config\n', ''), /:4: clusters.home.kubeconfig: is required/],
  [MINIMAL.replace('master-1', 'host-a'), /:7: clusters.home.guests.host-a: this name is used twice/],
  [MINIMAL.replace('master-1', '-rf'), /:7: clusters.home.guests.-rf: must be letters/],
  [
    `${MINIMAL}    gates:\n      - name: x\n        htp: {}\n`,
    /:10: clusters.home.gates.0.htp: unknown key; nearest: http/,
  ],
  [
    `${MINIMAL}    flake: { url: "github:me/nix/main" }\n`,
    /:8: clusters.home.flake.url: must be a git flake with no branch/,
  ],
  [`${MINIMAL}runs: { retryFor: 90 }\n`, /:8: runs.retryFor: must be a duration with a unit/],
  [
    `${MINIMAL}discord: { token: { env: NOPE }, guild: 123456789012345678 }\n`,
    /:8: discord.token: the environment variable NOPE is not set/,
  ],
  [`${MINIMAL}hosts: {}\n`, /:8: Map keys must be unique/],
  ['', /:1: clusters: is required/],
])('a wrong config is named by line and key: case %#', (text, expected) => {
  expect(() => load(text)).toThrow(expected);
});
