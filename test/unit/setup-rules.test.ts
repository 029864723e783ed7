import { expect, test } from 'vitest';
import { Draft } from '../../src/cli/init/draft.ts';
import { flakeUrlOf } from '../../src/cli/init/flake.ts';
import { distributionOf } from '../../src/cli/init/kubernetes.ts';
import { parseDestination } from '../../src/cli/init/logins.ts';
import { render } from '../../src/cli/init/render.ts';
import { missingPermissions } from '../../src/discord/application.ts';
import { describeRight, rightsIn } from '../../src/kube/rights.ts';
import { refMeantBy } from '../../src/nix/flake.ts';

const [ALL, SEND, ADMINISTRATOR] = [309237763072n, 1n << 11n, 1n << 3n];
const allow = (id) => ({ id, allow: SEND, deny: 0n });
const deny = (id) => ({ id, allow: 0n, deny: SEND });

test.each([
  ['the invited permissions', ALL, [], true],
  ['a role that lacks it', ALL & ~SEND, [], false],
  ['a denial for everyone', ALL, [deny('guild')], false],
  ['that, and an allowance for its role', ALL, [allow('own'), deny('guild')], true],
  ['one of its roles denied and another allowed', ALL, [allow('own'), deny('second')], true],
  ['its role allowed and itself denied', ALL, [deny('bot'), allow('own')], false],
  ['a denial for a role that it lacks', ALL, [deny('other')], true],
  ['Administrator, whatever is denied', ADMINISTRATOR, [deny('bot')], true],
])('whether a bot may send with %s', (_, permissions, overwrites, may) => {
  const roles = [
    { id: 'guild', permissions: 0n },
    { id: 'own', permissions },
    { id: 'other', permissions: ADMINISTRATOR },
  ];
  const member = { user: { id: 'bot' }, roles: ['own', 'second'] };
  expect(missingPermissions({ id: 'guild', roles }, member, { permission_overwrites: overwrites })).toEqual(
    may ? [] : ['Send Messages'],
  );
});

test('the rights to check are those of the manifest', async () => {
  const rights = await rightsIn('deploy/rbac.yaml');
  const of = (wanted) => rights.filter(({ role }) => role === wanted).map(describeRight);
  expect(of('slipway-read')).toEqual(
    expect.arrayContaining(['get /readyz', 'list nodes', 'list volumes.longhorn.io']),
  );
  expect(of('slipway-change')).toEqual(expect.arrayContaining(['create pods/eviction', 'patch nodes']));
});

test.each([
  ['v1.34.3+k3s1', {}, [], 'k3s'],
  ['v1.34.3+rke2r1', {}, ['kubevirt.io'], 'rke2'],
  ['v1.34.3+rke2r1', {}, ['harvesterhci.io', 'kubevirt.io'], 'harvester'],
  ['v1.34.3+rke2r1', { 'node-role.harvesterhci.io/witness': 'true' }, ['kubevirt.io'], 'harvester'],
  ['v1.34.3+rke2r1', { 'harvesterhci.io/managed': 'true' }, [], 'rke2'],
  ['v1.34.3', {}, [], undefined],
])('a kubelet %s with the labels %j and the groups %j is %s', (kubeletVersion, labels, groups, expected) => {
  expect(distributionOf([{ metadata: { labels }, status: { nodeInfo: { kubeletVersion } } }], groups)).toBe(
    expected,
  );
});

test.each([
  ['host-a', 'host-a', {}],
  ['me@host-a:2222 ', 'host-a', { user: 'me', port: 2222 }],
  ['host-a=me@[2001:db8::1]', 'host-a', { user: 'me', address: '2001:db8::1' }],
])('the destination "%s"', (typed, name, keys) => {
  expect(parseDestination(typed)).toEqual([name, keys]);
});

test.each([
  ['github:me/nix', 'github:me/nix'],
  ['https://example.org/me/nix.git', 'git+https://example.org/me/nix.git'],
  ['git@example.org:me/nix.git', 'git+ssh://git@example.org/me/nix.git'],
])('the flake %s', (typed, url) => {
  expect(flakeUrlOf(typed)).toBe(url);
});

test.each([
  ['Main', 'main'],
  ['V1.2-RC1', 'v1.2-RC1'],
  ['staging', 'Staging'],
  ['Hotfix/x', 'Hotfix/x'],
  ['Other', 'Other'],
])('the ref "%s" means %s', (typed, meant) => {
  expect(refMeantBy({ ref: 'main', allowedRefs: ['v*', 'Staging', 'Hotfix/*', 'hotfix/*'] }, typed)).toBe(
    meant,
  );
});

test('a written config has a line for each machine, loads, and is read-only whatever the base said', () => {
  const draft = new Draft('slipway.yaml', 'unused');
  draft.hosts['007'] = {};
  draft.notes.set('no', 'look at this');
  Object.assign(draft.cluster, {
    allowChanges: true,
    kubeconfig: 'kubeconfig',
    guests: { no: { host: '007', role: 'server', address: '2001:db8::1' } },
  });
  const text = render(draft);
  expect(text).toContain('\n      no: { host: "007", role: server, address: 2001:db8::1 } # look at this\n');
  expect(draft.check(text).config.clusters.home).toMatchObject({
    allowChanges: false,
    guests: { no: { host: '007', address: '2001:db8::1' } },
  });
});
