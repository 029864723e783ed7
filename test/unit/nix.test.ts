import { expect, test } from 'vitest';
import { diffClosures } from '../../src/nix/closure.ts';
import { gitUrlOf, pinUrl, tokenEnvironment } from '../../src/nix/flake.ts';

const closure = (hash, ...names) =>
  names.map((name) => ({ path: `/nix/store/${hash.repeat(32)}-${name}`, bytes: 100 }));

test('a closure diff lists versions first, and counts what was only rebuilt', () => {
  const shared = closure('c', 'glibc-2.40');
  const before = [...shared, ...closure('a', 'k3s-1.33.1+k3s1', 'util-linux-2.41-bin', 'etc', 'vim-9.1')];
  const after = [
    ...shared,
    ...closure('b', 'k3s-1.34.3+k3s1', 'util-linux-2.41-bin', 'etc', 'htop-3.4', 'unit-foo.service'),
  ];
  expect(diffClosures(before, after)).toEqual({
    changes: ['k3s 1.33.1+k3s1 → 1.34.3+k3s1', 'htop 3.4 added', 'unit-foo.service added', 'vim 9.1 removed'],
    downgrades: [],
    rebuilt: ['etc', 'util-linux'],
    sizeChange: 100,
    versions: { from: { k3s: '1.33.1' }, to: { k3s: '1.34.3' } },
  });
});

test.each([
  ['k3s-1.34.3+k3s1', 'k3s-1.33.9+k3s1', true],
  ['linux-6.12.10', 'linux-6.12.9', true],
  ['linux-6.12.9', 'linux-6.12.10', false],
  ['nixos-system-25.05.20250601.f0e1d2c', 'nixos-system-25.05.20250501.f0e1d2c', true],
  ['nixos-system-25.05.20250601.9f0e1d2', 'nixos-system-25.05.20250601.1a2b3c4', false],
])('from %s to %s is a downgrade: %s', (from, to, expected) => {
  expect(diffClosures(closure('a', from), closure('b', to)).downgrades).toHaveLength(Number(expected));
});

test.each([
  ['github:me/nix', 'https://github.com/me/nix', 'github:me/nix/abc'],
  [
    'gitlab:me%2Fsub/nix?host=git.example',
    'https://git.example/me/sub/nix',
    'gitlab:me%2Fsub/nix/abc?host=git.example',
  ],
  [
    'git+ssh://git@git.example/nix?dir=lab',
    'ssh://git@git.example/nix',
    'git+ssh://git@git.example/nix?dir=lab&ref=refs%2Fheads%2Fmain&rev=abc',
  ],
])('the flake %s is fetched from %s', (url, git, pinned) => {
  expect([gitUrlOf(url), pinUrl(url, 'refs/heads/main', 'abc')]).toEqual([git, pinned]);
});

test('an access token reaches git and Nix, for its own host only', () => {
  expect(tokenEnvironment({ accessTokens: { 'git.example': 'PAT:abc' } })).toMatchObject({
    GIT_CONFIG_KEY_0: 'http.https://git.example/.extraHeader',
    GIT_CONFIG_VALUE_0: `Authorization: Basic ${btoa('oauth2:abc')}`,
    NIX_CONFIG: expect.stringContaining('extra-access-tokens = git.example=PAT:abc'),
  });
});
