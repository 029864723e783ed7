import { createHash } from 'node:crypto';
import { deflateRawSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { judgeSnapshot } from '../../jobs/etcd/reset/snapshot-checks.ts';
import {
  harmlessWayOut,
  staleAmong,
  survivorsAmong,
  writesLostWith,
} from '../../jobs/etcd/reset/survivors.ts';
import { certificateProblems } from '../../jobs/problems/certificates.ts';
import { ownBucketIn, takenAtOf } from '../../src/distros/own-snapshots.ts';
import { resetCommand } from '../../src/distros/reset.ts';
import { commandIn } from '../../src/distros/unit-file.ts';
import { argvOf } from '../../src/distros/unit-start.ts';
import { readContents, tokenHashOf, unzipped } from '../../src/snapshots/contents.ts';

describe('the harmless way out', () => {
  const roster = (count) =>
    Array.from({ length: count }, (_, index) => ({ name: `s${index}-0123abcd`, learner: false }));
  const inside = (rest, probe = {}) => ({
    inside: { isRunning: true, data: { wroteAt: 1 }, probe, ...rest },
  });
  const STATES = {
    answers: (count) => inside({}, { status: { revision: '7', raftIndex: 9 }, members: roster(count) }),
    'unit-stopped': () => inside({ isRunning: false }),
    crashing: () => inside({}),
    empty: () => inside({ isRunning: false, data: undefined }),
    'guest-stopped': () => ({ away: 'stopped' }),
    'host-off': () => ({ away: 'host-silent' }),
    'guest-hung': () => ({ away: 'silent' }),
  };
  const serversIn = (states) =>
    states.map((state, index) => ({
      machine: `s${index}`,
      node: `s${index}`,
      ...STATES[state](states.length),
    }));

  test.each([
    ['answers unit-stopped host-off', ['s1'], []],
    ['answers guest-stopped host-off', [], ['s1', 's2']],
    ['answers empty host-off', [], ['s2']],
    ['unit-stopped unit-stopped empty', ['s0', 's1'], []],
    ['unit-stopped host-off empty', ['s0'], ['s1']],
    ['answers unit-stopped host-off empty empty', ['s1'], ['s2']],
    ['answers empty empty'],
    ['answers crashing guest-hung'],
    ['answers host-off empty empty crashing'],
  ])('%s', (states, units, machines) => {
    const way = harmlessWayOut(serversIn(states.split(' ')));
    const names = (servers) => servers?.map(({ machine }) => machine);
    expect([names(way?.units), names(way?.machines)]).toEqual([units, machines]);
  });

  test('servers that missed the last reset are no way out, unless they have joined since', () => {
    const servers = serversIn(['unit-stopped', 'host-off', 'unit-stopped']);
    expect(staleAmong(servers, ['s1', 's2'])).toEqual(servers.slice(1));
    expect(staleAmong(serversIn(['answers', 'host-off']), ['s1'])).toEqual([]);
  });

  test('a server that etcd does not list brings no vote', () => {
    const servers = serversIn(['answers', 'empty', 'empty']);
    expect(harmlessWayOut([...servers, { machine: 'new', node: 'new', away: 'stopped' }])).toBeUndefined();
  });
});

test('the recommended survivor loses nothing that another has', () => {
  const survivor = (revision, index) => ({
    machine: `s${index}`,
    inside: {
      data: { wroteAt: index },
      probe: { status: revision && { revision: `${revision}`, raftIndex: 1 } },
    },
  });
  fc.assert(
    fc.property(
      fc.array(fc.option(fc.integer({ min: 1, max: 2000 }), { nil: undefined }), {
        minLength: 2,
        maxLength: 5,
      }),
      (revisions) => {
        const survivors = survivorsAmong(revisions.map(survivor));
        const known = revisions.filter(Boolean);
        expect(survivors[0].inside.probe.status?.revision).toBe(
          known.length > 0 ? `${Math.max(...known)}` : undefined,
        );
        expect(writesLostWith(survivors[0], survivors)).toBe(known.length > 0 ? 0 : undefined);
      },
    ),
    { seed: 18 },
  );
});

test.each([
  [
    "the installer's",
    "/usr/local/bin/k3s \\\n    server \\\n\t'--server' \\\n\t'https://a:6443' \\\n\t'--node-ip' \\\n\t'10.0.0.2' \\\n",
    '--node-ip|10.0.0.2',
  ],
  [
    "NixOS's",
    '/nix/store/x-k3s/bin/k3s server \\\n --server https://a:6443 \\\n --token-file /run/t',
    '--token-file|/run/t',
  ],
  ['a short flag', '/bin/k3s server -s=https://a:6443 --disable=traefik', '--disable=traefik'],
  [
    'quotes within a word',
    "/bin/k3s server --node-label='a=b c' --kubelet-arg=x=50%%",
    '--node-label=a=b c|--kubelet-arg=x=50%',
  ],
  ['variables', `/bin/k3s server $EXTRA --node-name=\${NAME}`, '--debug|--node-name=n 1'],
])("a reset has the unit's arguments but no join URL: %s", (_, execStart, kept) => {
  const argv = argvOf(commandIn(`ExecStart=${execStart}\n`), {
    EXTRA: '--server https://a --debug',
    NAME: 'n 1',
  });
  expect(resetCommand({ argv }).slice(1)).toEqual([
    'server',
    ...kept.split('|'),
    '--server=',
    '--cluster-reset',
  ]);
});

describe("a snapshot's bytes", () => {
  const TEXT =
    '\n\x17/bootstrap/0123456789ab\x10 \n\x1a/registry/minions/worker-1\x10 clusterVersion3.5.0 v1.9.1+k3s1 v1.34.3+k3s1 ';
  const body = Buffer.from(TEXT.padStart(700, '.').padEnd(1024, '.'), 'latin1');
  const whole = Buffer.concat([body, createHash('sha256').update(body).digest()]);
  async function* inChunks(bytes, size) {
    for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
  }
  const zipOf = (bytes) => {
    const header = Buffer.from(`504b0304140008000800${'00'.repeat(16)}04000200`, 'hex');
    return Buffer.concat([
      header,
      Buffer.from('name..'),
      deflateRawSync(bytes),
      Buffer.from('PK\x07\x08 and the directory'),
    ]);
  };

  test.each([1, 7, 33, 650, 5000])('tell the same in chunks of %i, zipped or not', async (size) => {
    for (const chunks of [inChunks(whole, size), unzipped(inChunks(zipOf(whole), size))])
      expect(await readContents(chunks)).toEqual({
        sha256: createHash('sha256').update(whole).digest('hex'),
        bytes: 1056,
        tokenHashes: ['0123456789ab'],
        nodes: ['worker-1'],
        etcdVersion: '3.5',
        kubernetesVersion: '1.34',
      });
  });

  test.each([
    ['cut short', () => inChunks(whole.subarray(0, 600), 100), 'is cut short at 600 bytes'],
    ['a copied database, with no hash', () => inChunks(body, 100), 'is cut short at 1024 bytes'],
    ['one flipped bit', () => inChunks(Buffer.from(whole).fill(1, 5, 6), 100), "doesn't match its SHA-256"],
    [
      'a zip that is cut short',
      () => unzipped(inChunks(zipOf(whole).subarray(0, 60), 9)),
      "can't be unzipped",
    ],
    ['a zip in name only', () => unzipped(inChunks(whole, 100)), 'is no zip file'],
  ])('%s', async (_, chunks, why) => {
    await expect(readContents(chunks())).rejects.toThrow(why);
  });
});

describe('what is checked before a restore', () => {
  const contents = { tokenHashes: [tokenHashOf('secret')], etcdVersion: '3.5', kubernetesVersion: '1.34' };
  const restorer = {
    machine: 'm',
    token: 'K10abc123::server:secret',
    etcdVersion: '3.5.16',
    kubernetesVersion: '1.34',
  };

  test.each([
    ['all is known', {}, {}, 'checksum token version', 0],
    ['a short token', {}, { token: 'secret' }, 'checksum token version', 0],
    ['a newer etcd', {}, { etcdVersion: '3.10.1' }, 'checksum token version', 0],
    ['no token in it', { tokenHashes: [] }, {}, 'checksum version', 1],
    ['another Kubernetes', { kubernetesVersion: '1.33' }, {}, 'checksum token', 1],
    [
      'a binary that is silent',
      {},
      { kubernetesVersion: undefined, etcdVersion: undefined },
      'checksum token',
      1,
    ],
  ])('%s', (_, snapshot, server, verified, warnings) => {
    const verdict = judgeSnapshot({ ...contents, ...snapshot }, { ...restorer, ...server });
    expect([verdict.verified.join(' '), verdict.warnings.length]).toEqual([verified, warnings]);
  });

  test.each([
    [{ token: undefined }, 'has no server token'],
    [{ token: 'K10abc123::server:other' }, 'another server token'],
    [{ etcdVersion: '3.4.23' }, "etcd 3.4 can't open"],
  ])('%j is refused', (server, why) => {
    expect(() => judgeSnapshot(contents, { ...restorer, ...server })).toThrow(why);
  });
});

test.each([
  ['etcd-snapshot-master-1-1798000000', 1798000000_000],
  ['on-demand-n-1798000000.zip', 1798000000_000],
  ['by-hand.db', undefined],
])('%s was taken at %s', (name, at) => expect(takenAtOf(name)).toBe(at));

test("the distribution's bucket is known only with its keys", () => {
  const settings = { 'etcd-s3': ['true'], 'etcd-s3-bucket': ['b'], 'etcd-s3-folder': ['f'] };
  const keys = { 'etcd-s3-access-key': ['a'], 'etcd-s3-secret-key': ['s'] };
  expect(ownBucketIn(settings)).toBeUndefined();
  expect(ownBucketIn({ ...settings, ...keys, 'etcd-s3': ['false'] })).toBeUndefined();
  expect(ownBucketIn({ ...settings, ...keys })).toMatchObject({
    endpoint: 'https://s3.amazonaws.com',
    prefix: 'f',
  });
});

test.each([
  [30, 'machine', undefined, undefined],
  [29.9, 'machine', false, 'Renew certificates'],
  [0, 'login', true, 'Renew certificates'],
  [10, 'ca', false, 'Certificates'],
])('with %d days left on a %s', (days, kind, isBroken, remedy) => {
  const [problem] = certificateProblems({
    cluster: 'c',
    at: 0,
    certificates: [{ holder: 'h', kind, expiresAt: days * 86_400_000 }],
  });
  expect([problem?.isBroken, problem?.buttons[0].button]).toEqual([isBroken, remedy]);
});
