import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { inUpdateOrder, serversToGoFirst } from '../../jobs/cluster/update/order.ts';
import { buttonsForAlert } from '../../jobs/relay.ts';
import { hasWayBack } from '../../jobs/steps/nix/restart-guest.ts';
import { skewOf } from '../../src/distros/version-skew.ts';
import { cephFindings } from '../../src/kube/neighbours/ceph.ts';
import { holdersOf, settingOf } from '../../src/kube/neighbours/kured.ts';
import { postgresProblem } from '../../src/kube/neighbours/postgres.ts';
import { describeVersions, versionsIn } from '../../src/nix/closure.ts';

describe('a step between versions', () => {
  const byNode = (prefix, versions) =>
    Object.fromEntries(versions.map((version, index) => [prefix + index, `v${version}+k3s1`]));
  const ruleFor = (role, from, to, { servers = [], agents = [], etcd = ['3.5.26'], program = 'k3s' }) =>
    skewOf(
      { node: 'it', role, from, to },
      { program, etcd, servers: byNode('s', servers), agents: byNode('a', agents) },
    )?.rule;

  test.each([
    ['server', '1.34.1', '1.34.9', { servers: ['1.34.1'] }, undefined],
    ['server', '1.34.9', '1.34.1', { servers: ['1.34.9'] }, undefined],
    ['server', '1.34.1', '1.35.0', { servers: ['1.34.1', '1.35.0'] }, undefined],
    ['server', '1.34.1', '1.36.0', { servers: ['1.34.1'] }, 'skips-a-minor'],
    ['server', '1.35.0', '1.34.9', { servers: ['1.34.9'] }, 'goes-back'],
    ['server', '1.35.0', '1.36.0', { servers: ['1.34.1'] }, 'trails-too-far'],
    ['server', '1.34.1', '1.35.0', { agents: ['1.31.4'] }, 'trails-too-far'],
    ['server', '1.34.1', '1.35.0', { agents: ['1.32.4'] }, undefined],
    ['server', undefined, '1.33.5', { servers: ['1.34.1'] }, 'goes-back'],
    ['server', undefined, '1.36.0', { servers: ['1.34.1'] }, 'skips-a-minor'],
    ['server', undefined, '1.30.0', {}, undefined],
    ['server', '1.33.5', '1.34.1', { etcd: ['3.5.26', '3.5.25'] }, 'etcd-too-old'],
    ['server', '1.33.7', '1.34.1', { etcd: ['3.5.26', '3.6.4'] }, undefined],
    ['server', '1.33.5', '1.33.7', { etcd: ['3.5.21'] }, undefined],
    ['server', '1.33.5', '1.33.11', { etcd: ['3.5.21'], program: 'rke2' }, 'etcd-too-old'],
    ['agent', '1.34.1', '1.34.9', { servers: ['1.34.1'] }, undefined],
    ['agent', '1.34.1', '1.35.0', { servers: ['1.35.0', '1.34.1'] }, 'leads-the-servers'],
    ['agent', '1.34.1', '1.35.0', { servers: ['1.35.0'] }, undefined],
    ['agent', '1.33.1', '1.35.0', { servers: ['1.35.0'] }, 'skips-a-minor'],
    ['agent', '1.35.0', '1.34.1', { servers: ['1.35.0'] }, undefined],
    ['agent', '1.30.0', '1.31.0', { servers: ['1.35.0'] }, undefined],
    ['agent', undefined, '1.31.0', { servers: ['1.35.0'] }, 'trails-too-far'],
    ['agent', undefined, '1.36.0', { servers: ['1.35.0'] }, 'leads-the-servers'],
  ])('of a %s from %s to %s, among %j: %s', (role, from, to, around, rule) => {
    expect(ruleFor(role, from, to, around)).toBe(rule);
  });
});

test('versions are read as nixpkgs names its paths, and not at all where there are several', () => {
  const paths = (...names) => names.map((name) => `/nix/store/${'a'.repeat(32)}-${name}`);
  const from = versionsIn(
    paths(
      'k3s-1.34.3+k3s1',
      'k3s-containerd-2.1.4-k3s1',
      'linux-6.12.60',
      'linux-6.12.60-modules-shrunk',
      'linux-pam-1.7.1',
      'systemd-258.1',
      'systemd-minimal-257.9',
    ),
  );
  expect(from).toEqual({ k3s: '1.34.3', linux: '6.12.60', systemd: '258.1' });
  expect(versionsIn(paths('rke2-1.33.7+rke2r3', 'rke2-1.34.3+rke2r1'))).toEqual({});
  expect(describeVersions({ from, to: { ...from, linux: '6.12.61' } })).toEqual(['kernel 6.12.60 → 6.12.61']);
});

describe('the order of an update', () => {
  const guest = (name, host) => ({ name, host, role: { m: 'server', w: 'agent', d: 'none' }[name[0]] });
  const SIX = [1, 2, 3].flatMap((n) => [guest(`m${n}`, `h${n}`), guest(`w${n}`, `h${n}`)]);

  function orderOf({ all = SIX, due = all, restarting = [], quiet = [], isMinorUpgrade = false }) {
    const hosts = [...restarting, ...quiet].map((host) => ({
      host,
      goesDown: quiet.includes(host) ? [] : all.filter((one) => one.host === host),
    }));
    const doneFirst = serversToGoFirst(
      due.map((one) => ({ ...one, isServerUpgrade: isMinorUpgrade && one.role === 'server' })),
      all,
    );
    return inUpdateOrder({ guests: due, hosts, doneFirst, isMinorUpgrade, leader: 'm1' });
  }
  const spelled = (turns) =>
    turns.map(({ guest, host, carries }) => guest ?? `${host}(${carries})`).join(' ');
  const HOSTS = ['h1', 'h2', 'h3'];

  test.each([
    ['guests alone', {}, 'm2 m3 m1 w1 w2 w3'],
    ['hosts that restart their guests', { restarting: HOSTS }, 'h2(m2,w2) h3(m3,w3) h1(m1,w1)'],
    ['hosts that restart none', { quiet: HOSTS }, 'm2 m3 m1 w1 w2 w3 h1() h2() h3()'],
    ['one reboot', { restarting: ['h3'] }, 'h3(m3,w3) m2 m1 w1 w2'],
    ['a new minor', { restarting: HOSTS, isMinorUpgrade: true }, 'm2 m3 m1 h1(w1) h2(w2) h3(w3)'],
    [
      'the rest of a new minor',
      { due: SIX.slice(1), restarting: HOSTS, isMinorUpgrade: true },
      'm2 m3 h1(w1) h2(w2) h3(w3)',
    ],
    [
      'a new minor, with an agent that only its host brings up',
      { due: SIX.filter(({ name }) => name !== 'w2'), restarting: HOSTS, isMinorUpgrade: true },
      'm2 m3 m1 h1(w1) h2() h3(w3)',
    ],
    [
      'a new minor, with the servers on hosts of their own',
      {
        all: [guest('w1', 'h1'), guest('d1', 'h1'), guest('m1', 'h2'), guest('m2', 'h3')],
        restarting: HOSTS,
        isMinorUpgrade: true,
      },
      'h3(m2) h2(m1) h1(w1,d1)',
    ],
  ])('%s', (_, work, expected) => {
    expect(spelled(orderOf(work))).toBe(expected);
  });

  test('updates each due guest once, and on a new minor no agent before a server', () => {
    const placed = fc.array(
      fc.record({
        kind: fc.constantFrom('m', 'w', 'd'),
        host: fc.constantFrom(...HOSTS),
        isDue: fc.boolean(),
      }),
      { maxLength: 8 },
    );
    fc.assert(
      fc.property(placed, fc.subarray(HOSTS), fc.boolean(), (guests, restarting, isMinorUpgrade) => {
        const all = guests.map(({ kind, host, isDue }, index) => ({ ...guest(kind + index, host), isDue }));
        const due = all.filter(({ isDue }) => isDue);
        const turns = orderOf({ all, due, restarting, isMinorUpgrade }).map(
          ({ guest, carries }) => carries ?? [guest],
        );
        expect(turns.flat().sort()).toEqual(due.map(({ name }) => name).sort());
        const has = (kind) => (names) => names.some((name) => name[0] === kind);
        if (isMinorUpgrade && turns.some(has('w')))
          expect(turns.findLastIndex(has('m'))).toBeLessThan(turns.findIndex(has('w')));
      }),
      { seed: 19, numRuns: 300 },
    );
  });
});

test.each([
  ['a running guest', false, '1.34.2', true],
  ['a stopped guest', true, '1.34.2', true],
  ['a running server on a new minor', false, '1.35.0', false],
  ['a stopped server on a new minor', true, '1.35.0', false],
])('%s is rolled back unasked or not', (_, isStopped, to, expected) => {
  const version = { role: 'server', from: '1.34.1', to };
  expect(hasWayBack({ vm: { isStopped }, previous: 'old', version }, 'new')).toBe(expected);
});

describe('kured', () => {
  const now = Date.parse('2027-01-01T12:00:00Z');
  const held = (nodeID, minutes = 0) => ({
    nodeID,
    created: '2027-01-01T11:30:00.123456789Z',
    TTL: minutes * 60e9,
  });

  test.each([
    [undefined, []],
    [held('a'), ['a']],
    [held('a', 31), ['a']],
    [held('a', 29), []],
    [{ nodeID: 'manual' }, ['manual']],
    [{ maxOwners: 2, locks: [held('a', 1), held('b')] }, ['b']],
    [{ maxOwners: 2, locks: null }, []],
    ['torn', ['a holder that is unreadable']],
  ])('%j is held by %j', (value, holders) => {
    expect(holdersOf({ value: value && JSON.stringify(value) }, now)).toEqual(holders);
  });

  test.each([
    [{ args: ['--ds-name=own'] }, 'own'],
    [
      { command: ['/usr/bin/kured', '--ds-name', 'own'], env: [{ name: 'KURED_DS_NAME', value: 'other' }] },
      'own',
    ],
    [{ env: [{ name: 'KURED_DS_NAME', value: 'own' }] }, 'own'],
    [{ args: ['--ds-namespace=kured'] }, undefined],
  ])('%j names the DaemonSet %s', (container, name) => {
    expect(settingOf({ command: [], args: [], env: [], ...container }, 'ds-name')).toBe(name);
  });
});

test.each([
  ['HEALTH_OK', {}, []],
  ['HEALTH_WARN', { OSDMAP_FLAGS: { message: 'noout flag(s) set' } }, []],
  ['HEALTH_WARN', { OSD_FLAGS: {}, PG_DEGRADED: { message: 'degraded' } }, ['Ceph rook/ceph: degraded']],
  ['HEALTH_ERR', { error: { message: 'failed to get status' } }, ['Ceph rook/ceph: failed to get status']],
  ['', {}, ['Ceph rook/ceph: it has no status']],
])('Ceph in %s with %j is waited for because of %j', (health, details, texts) => {
  const cluster = { metadata: { namespace: 'rook', name: 'ceph' }, status: { ceph: { health, details } } };
  expect(cephFindings(cluster).map(({ text }) => text)).toEqual(texts);
});

test.each([
  [{}, 2, {}, undefined],
  [{}, 1, {}, '1 of 2 instances are Ready'],
  [{ readyInstances: 1 }, 2, {}, '1 of 2 instances are Ready'],
  [{ phase: 'Switchover in progress' }, 2, {}, 'Switchover in progress'],
  [{ targetPrimary: 'db-2' }, 2, {}, 'it is switching over to db-2'],
  [{ readyInstances: 0 }, 0, { 'cnpg.io/hibernation': 'on' }, undefined],
])('Postgres with %j, %i Ready pods and %j: %s', (status, ready, annotations, problem) => {
  const pod = {
    metadata: { namespace: 'shop', labels: { 'cnpg.io/cluster': 'db' } },
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  };
  const cluster = {
    metadata: { namespace: 'shop', name: 'db', annotations },
    spec: { instances: 2 },
    status: {
      phase: 'Cluster in healthy state',
      readyInstances: 2,
      currentPrimary: 'db-1',
      targetPrimary: 'db-1',
      ...status,
    },
  };
  expect(postgresProblem(cluster, Array(ready).fill(pod))).toBe(problem);
});

test.each([
  [
    { alertname: 'KubeNodeNotReady', node: 'w1', namespace: 'monitoring', pod: 'kube-state-metrics-0' },
    ['Logs of w1'],
  ],
  [{ alertname: 'NodeFilesystemAlmostOutOfSpace', instance: 'w1:9100' }, ['Logs of w1']],
  [{ alertname: 'KubePodCrashLooping', namespace: 'shop', pod: 'web-1' }, ['Logs of shop/web-1']],
  [
    { alertname: 'KubeDeploymentReplicasMismatch', namespace: 'shop', deployment: 'web', pod: 'exporter' },
    ['Status of shop/web', 'Logs of shop/web', 'Restart shop/web'],
  ],
  [{ alertname: 'VMCannotBeEvicted', namespace: 'default', name: 'wiki' }, ['Explain default/wiki']],
  [{ alertname: 'etcdNoLeader', instance: 'w1:2381' }, ['etcd status']],
  [{ alertname: 'Odd', node: 'w1 cluster:other', namespace: 'shop', pod: '"web"' }, []],
])('an alert with %j gets the buttons %j', (labels, expected) => {
  const cluster = { name: 'lab', machines: [{ machine: 'w1', node: 'w1' }] };
  expect(buttonsForAlert(cluster, { labels }).map(({ button }) => button)).toEqual(expected);
});
