import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { z } from 'zod';
import { withHelp } from '../../scripts/config-help.mjs';
import { findGuest, machineSettings } from '../../src/config/inventory.ts';
import { configJsonSchema } from '../../src/config/json-schema.ts';
import { loadConfig } from '../../src/config/load.ts';
import { rightsOf } from '../../src/policy/roles.ts';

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
    attribute: { guest: 'master-1', hostAttribute: 'nixosConfigurations."host-a"' },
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
  ['big-endian UTF-16', Buffer.from(`\ufeff${MINIMAL}`, 'utf16le').swap16()],
  ['bare carriage returns', MINIMAL.replaceAll('\n', '\r')],
  [
    'a code fence and no-break spaces',
    `\`\`\`yaml\n${MINIMAL.replace(/^ +|(?<=^ *[\w-]+:) /gm, (spaces) => '\u00a0'.repeat(spaces.length))}\`\`\`\n`,
  ],
  [
    'numbers in quotes, and yes and no',
    `${MINIMAL}    allowChanges: No\n    drain: yes\nlimits: { openRuns: "20" }\n`,
  ],
  ['keys set to ~ or to nothing', `${MINIMAL}    context: ~\n    flake:\ndiscord: ~\nssh: { user: null }\n`],
  [
    'anchors under an x- key',
    `x-guest: &guest { host: host-a }\n${MINIMAL.replace('host: host-a,', '<<: *guest,')}`,
  ],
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

test("systemd's credentials serve as secrets and as files, and only what came from elsewhere is redacted", () => {
  writeFileSync(join(folder, 'phrase'), '\ufeffopen sesame\r\n');
  const { config, secrets } = load(
    `${MINIMAL.replace('kube/config', '[$CREDENTIALS_DIRECTORY/kube, ~/kube]')}ssh: { passphrase: { credential: phrase } }
programs: { env: { PLAIN: visible, HIDDEN: { env: PROXY } } }`,
    { CREDENTIALS_DIRECTORY: folder, PROXY: 'proxy-login' },
  );
  expect(config.clusters.home.kubeconfig).toEqual([join(folder, 'kube'), join(homedir(), 'kube')]);
  expect(config.programs.env).toEqual({ PLAIN: 'visible', HIDDEN: 'proxy-login' });
  expect(secrets.toSorted()).toEqual(['open sesame', 'proxy-login']);
});

test('where text is wanted, a number or a truth value is taken as it was written', () => {
  const { config } = load(
    `${MINIMAL.replaceAll('host-a', '007')}    flake: { url: "github:me/nix", ref: 1.10 }
    gates: [{ name: 1e3, command: { on: 007, run: [test, 0x10, true] } }]
ssh: { port: 0x16, passphrase: 012345 }`,
  );
  expect(Object.keys(config.hosts)).toEqual(['007']);
  expect(config.ssh).toEqual({ port: 22, passphrase: '012345' });
  expect(config.clusters.home).toMatchObject({
    flake: { ref: '1.10' },
    gates: [{ name: '1e3', command: { run: ['test', '0x10', 'true'] } }],
  });
});

test('two hundred guests can share one anchor', () => {
  const guests = Array.from({ length: 200 }, (_, n) => `      w${n}: *guest\n`).join('');
  const { config } = load(`x-guest: &guest { host: host-a, role: agent }\n${MINIMAL}${guests}`);
  expect(findGuest(config, 'w199').host).toBe('host-a');
});

test("the JSON Schema has the manual's help for a key, wherever that key may stand", () => {
  const { properties } = JSON.parse(readFileSync('slipway.schema.json', 'utf8'));
  const cluster = properties.clusters.additionalProperties.properties;
  expect(cluster.timeouts.properties.reboot.description).toBe(
    'For a physical machine to come back. Default: 30m',
  );
  for (const machine of [
    properties.ssh,
    properties.hosts.additionalProperties,
    cluster.guests.additionalProperties,
  ])
    expect(machine.properties.sudo.description).toContain('privileged command');
});

test('the shipped JSON Schema is current (npm run docs rewrites it)', () => {
  expect(JSON.parse(readFileSync('slipway.schema.json', 'utf8'))).toEqual(
    withHelp(configJsonSchema(), readFileSync('docs/configuration.md', 'utf8')),
  );
});

test.each([
  ['', true],
  ['access: { admin: { users: [123456789012345678] }, viewer: [{ roles: ["123456789012345678"] }] }', true],
  ['discord: { token: { file: slipway.yaml }, guild: 123456789012345678 }', true],
  ['x-anchors: [1]\nruns: { retryFor: 1h30m }', true],
  ['runs: { retryFor: soon }', false],
  ['access: { admin: { user: [] } }', false],
  ['discord: { token: text }', false],
  ['logLevel: loud', false],
])('the JSON Schema and the loader agree on "%s"', (more, isValid) => {
  const text = `${MINIMAL}${more}\n`;
  expect(z.fromJSONSchema(configJsonSchema()).safeParse(parse(text)).success).toBe(isValid);
  if (isValid) load(text);
  else expect(() => load(text)).toThrow(/slipway.yaml:8: /);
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
  [`${MINIMAL}    alowChanges:\n`, /:8: clusters.home.alowChanges: unknown key; nearest: allowChanges/],
  [`${MINIMAL}access: { admin: { user: [] } }\n`, /:8: access.admin.0.user: unknown key; nearest: users/],
  [
    `${MINIMAL}ssh: { passphrase: { credential: x } }\n`,
    /:8: ssh.passphrase: .*CREDENTIALS_DIRECTORY is not set$/,
  ],
  [MINIMAL.replace('kube/config', '$NOPE/config'), /:5: clusters.home.kubeconfig: .*NOPE is not set/],
  [
    MINIMAL.replace('host-a:', 'host-a: { powerOn: { on: host-b, run: [wake] } }'),
    /:2: hosts.host-a.powerOn.on: "host-b" is not/,
  ],
  [`${MINIMAL}hosts: {}\n`, /:8: Map keys must be unique/],
  ['', /:1: clusters: is required/],
])('a wrong config is named by line and key: case %#', (text, expected) => {
  expect(() => load(text)).toThrow(expected);
});
