import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { verdictOn } from '../../jobs/cluster/advisories/verdict.ts';
import { findAdvisory } from '../../jobs/cluster/mitigate/index.ts';
import { hostFixes } from '../../src/config/host-fixes.ts';
import { valuesAt, withValues } from '../../src/kube/helm-chart-config.ts';

const controller = (tag, rest) => ({
  pod: 'nginx',
  tag,
  isRke2s: true,
  isReady: true,
  hasWebhook: true,
  ...rest,
});
const statusOf = (cve, scan) =>
  verdictOn(findAdvisory(cve), {
    hasKubeVirt: true,
    controllers: [],
    controllerConfig: {},
    ingresses: [],
    policies: [],
    hosts: [],
    ...scan,
  }).status;

test.each([
  ['2025-1974', ['v1.11.4-hardened1'], undefined, 'affected'],
  ['2025-1974', ['v1.12.0-hardened6'], undefined, 'affected'],
  ['2025-1974', ['v1.11.5', 'v1.12.1-hardened1'], undefined, 'fixed'],
  ['2025-1974', ['nginx-1.9.6-hardened1'], undefined, 'affected'],
  // The article calls these two affected, and they are the fixes.
  ['2026-1580', ['v1.13.7-hardened1', 'v1.14.3-prime1'], 'v1.7.1', 'fixed'],
  ['2026-1580', ['v1.14.3-hardened1', 'v1.14.2-hardened1'], 'v1.7.1', 'affected'],
  ['2026-1580', ['latest'], 'v1.7.0', "can't tell"],
  ['2026-1580', [undefined], 'v1.7.0', "can't tell"],
  ['2026-42945', ['v1.14.5-hardened2'], 'v1.8.0', 'affected'],
  ['2026-42945', ['v1.14.5-hardened2'], 'v1.8.1', "can't tell"],
  ['2026-42945', ['v1.15.1-prime2'], 'v1.8.0', "can't tell"],
  ['2026-42945', ['v1.15.1-prime2'], 'v1.8.1', 'fixed'],
  ['2026-42945', [], 'v1.9.0', 'fixed'],
  ['2026-123633', ['v1.15.1-prime2'], 'v1.8.2', 'affected'],
  ['2026-123633', ['v1.15.1-prime2'], 'master-8f3a21c-head', "can't tell"],
  ['2026-123633', [], 'v1.9.1', "can't tell"],
])('CVE-%s with the tags %j on Harvester %s: %s', (cve, tags, harvester, expected) => {
  expect(statusOf(cve, { harvester, controllers: tags.map((tag) => controller(tag)) })).toBe(expected);
});

test('one pod that still has its webhook keeps CVE-2025-1974 open', () => {
  const withWebhooks = (...all) =>
    statusOf('2025-1974', { controllers: all.map((hasWebhook) => controller('v1.12.0', { hasWebhook })) });
  expect([withWebhooks(false, true), withWebhooks(false, false)]).toEqual(['affected', 'mitigated']);
});

test.each([
  [['off', 'on'], 'v1.7.2', 'affected'],
  [['unknown', 'on'], 'v1.8.1', 'affected'],
  [['on'], 'v1.8.2', "can't tell"],
  [['on'], undefined, "can't tell"],
  [['off', 'unknown'], 'v1.7.0', "can't tell"],
  [['off', 'no-kvm'], 'v1.7.0', 'mitigated'],
])('nested virtualisation %j on Harvester %s: %s', (states, harvester, expected) => {
  expect(
    statusOf('2026-53359', { harvester, hosts: states.map((nested) => ({ name: 'host', nested })) }),
  ).toBe(expected);
});

test.each(['CVE-2026-24512', ' cve-2026-24512', '2026-24512', 'CVE‑2026‑24512', 'cve 2026 24512'])(
  '"%s" finds its advisory',
  (typed) => {
    expect(findAdvisory(typed)).toMatchObject({
      published: '2026-02-23',
      cves: expect.arrayContaining(['CVE-2026-1580']),
    });
  },
);

test('a mitigation is never named after the number that it leaves open', () => {
  expect(findAdvisory('CVE-2026-24514').cves[0]).toBe('CVE-2026-1580');
});

const VALUES = { 'controller.config.use-http2': 'false', 'controller.admissionWebhooks.enabled': false };

test.each([
  ['nothing', ''],
  ['only a comment', '# Ours.\n'],
  ['an empty section', 'controller:\n  config:\n'],
  ['flow style', 'controller: { config: { hsts: "false" } }\n'],
  ['Windows line ends', 'controller:\r\n  config:\r\n    hsts: "false"\r\n'],
  ['the opposite', 'controller:\n  admissionWebhooks:\n    enabled: true # Keep.\n    port: 8444\n'],
])('chart values with %s take a mitigation, and give it back', (_, text) => {
  const paths = Object.keys(VALUES);
  const merged = withValues(text, VALUES);
  expect(valuesAt(merged, paths)).toEqual(VALUES);
  const undone = withValues(merged, valuesAt(text, paths));
  const others = ['controller.config.hsts', 'controller.admissionWebhooks.port', ...paths];
  expect(valuesAt(undone, others)).toEqual(valuesAt(text, others));
  for (const comment of text.match(/#.*/g) ?? []) expect(undone).toContain(comment);
});

test("a string that Helm's older YAML would take for a boolean keeps its quotes", () => {
  expect(parse(withValues('a: "off"\n', VALUES), { version: '1.1' })).toMatchObject({
    a: 'off',
    controller: { config: { 'use-http2': 'false' } },
  });
});

test.each(['controller: [', '- a list', 'controller: text'])(
  'the values "%s" are refused, and not overwritten',
  (text) => {
    expect(() => withValues(text, VALUES)).toThrow(/HelmChartConfig's values/);
  },
);

test.each([
  { nics: ['eth0; reboot'] },
  { sshUser: { name: 'root', keys: [`ssh-ed25519 ${'A'.repeat(68)}`] } },
  { sshUser: { name: 'oncall', keys: ['-----BEGIN OPENSSH PRIVATE KEY-----'] } },
  {
    sshUser: {
      name: 'oncall',
      keys: [`ssh-ed25519 ${'A'.repeat(68)} one\nssh-ed25519 ${'B'.repeat(68)} two`],
    },
  },
])('the config refuses the host fix values %j', (given) =>
  expect(hostFixes.safeParse(given).success).toBe(false),
);
