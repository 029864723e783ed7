import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { entryAt } from '../../src/distros/data-folder.ts';
import { customDataDir, startOf } from '../../src/distros/flags.ts';
import { mergeConfigFiles } from '../../src/distros/local-config.ts';
import { judgeOwnSettings, serverConfigFiles } from '../../src/distros/server-config.ts';
import { filesNamedIn, sharedSettings } from '../../src/distros/server-flags.ts';
import { environmentIn, variablesIn } from '../../src/distros/unit-file.ts';

const settingsOf = (args, env = {}, program = 'k3s') =>
  startOf(
    {
      metadata: {
        annotations: {
          [`${program}.io/node-args`]: JSON.stringify(['server', ...args]),
          [`${program}.io/node-env`]: JSON.stringify(env),
        },
      },
    },
    program,
  ).settings;

describe("a Node's annotations", () => {
  test.each([
    [
      ['--etcd-arg', '--snapshot-count=1', '--docker'],
      {},
      { 'etcd-arg': ['--snapshot-count=1'], docker: ['true'] },
    ],
    [['--etcd-arg', '--snapshot-count', '1'], {}, { 'etcd-arg': ['--snapshot-count=1'] }],
    [['-s', 'https://a:6443'], { K3S_URL: 'https://b:6443' }, { server: ['https://a:6443'] }],
    [[], { K3S_URL: 'https://b:6443', K3S_CLUSTER_CIDR: '10.0.0.0/8' }, { server: ['https://b:6443'] }],
  ])('%j with %j', (args, env, settings) => {
    expect(settingsOf(args, env)).toEqual(settings);
  });

  test.each([
    [[], { K3S_DATA_DIR: `/var/lib/rancher/k3s/data/${'0f'.repeat(32)}` }, undefined],
    [['--data-dir', '/var/lib/rancher/k3s/'], {}, undefined],
    [['-d', '/mnt/k3s'], {}, '/mnt/k3s'],
  ])('%j with %j name the data folder %s', (args, env, folder) => {
    expect(customDataDir('k3s', settingsOf(args, env))).toBe(folder);
  });
});

test('arguments that fit one server alone are left out, and those that merely point at it are not', () => {
  const kept = [
    'oidc-issuer-url=https://10.0.0.1:5556',
    'bind-address=0.0.0.0',
    'advertise-address=10.0.0.10',
  ];
  const all = {
    'kube-apiserver-arg': [...kept, 'advertise-address=10.0.0.1'],
    'etcd-arg': ['listen-metrics-urls=http://127.0.0.1:2381,http://10.0.0.1:2381', 'name=first'],
    'kubelet-arg': ['max-pods=50'],
    'disable-etcd': ['true'],
  };
  expect(sharedSettings(all, ['10.0.0.1'])).toEqual({
    settings: { 'kube-apiserver-arg': kept },
    leftOut: ['kube-apiserver-arg advertise-address', 'etcd-arg listen-metrics-urls', 'etcd-arg name'],
  });
});

test('a server needs the files that it reads, and not those that it writes or makes', () => {
  const settings = {
    'kube-apiserver-arg': [
      'audit-policy-file=/d/server/audit.yaml',
      'audit-log-path=/var/log/audit',
      'client-ca-file=/d/server/tls/ca.crt',
    ],
    'kube-scheduler-arg': ['--config=/etc/scheduler.yaml', 'log-file=/var/log/scheduler'],
    'etcd-s3-endpoint-ca': ['/etc/s3.crt'],
    'etcd-snapshot-dir': ['/backups'],
  };
  expect(filesNamedIn(settings, '/d')).toEqual([
    '/d/server/audit.yaml',
    '/etc/scheduler.yaml',
    '/etc/s3.crt',
  ]);
});

describe('config files', () => {
  const merged = (...texts) =>
    mergeConfigFiles(texts.map((text) => ({ path: 'config.yaml', text }))).map(
      ({ name, value }) => `${name}=${value}`,
    );
  test.each([
    [
      ['disable: [a, b]', 'disable+: c'],
      ['disable=a', 'disable=b', 'disable=c'],
    ],
    [['disable: [a, b]', 'disable: c'], ['disable=c']],
    [['token: a', 'token: []'], []],
    [['', '# nothing\n', '---\n', '\uFEFFt: 0123\r\n'], ['token=0123']],
    [['cni: a\ncni: b'], ['cni=b']],
  ])('%j give %j', (texts, flags) => {
    expect(merged(...texts)).toEqual(flags);
  });

  test('a broken one is named, and not quoted', () => {
    expect(() => merged('debug: true\ntoken: secret: more')).toThrow(
      /^config.yaml is not a YAML map of settings: see its line 2\.$/,
    );
  });
});

test('variables are read as systemd reads them', () => {
  expect(variablesIn('# A=1\nB=\'x y\'\n  C="z"  \r\nD=p#q=\n')).toEqual({ B: 'x y', C: 'z', D: 'p#q=' });
  expect(environmentIn('Environment="A=x y" B=1\nEnvironmentFile=/f\n')).toEqual({ A: 'x y', B: '1' });
});

describe("a machine's own settings", () => {
  const machine = { name: 'pi', paths: { etc: '/etc', rancher: '/var/lib/rancher', scripts: [] } };
  const judge = (config) =>
    judgeOwnSettings(machine, 'k3s', ['k3s-agent', 'k3s'], {
      settings: {},
      configFile: '/etc/k3s.yaml',
      keys: [],
      dropIns: [],
      environmentFiles: [],
      ...config,
    });

  test.each([
    [{ settings: { 'datastore-endpoint': ['postgres://db'] } }, 'sets datastore-endpoint'],
    [{ settings: { 'data-dir': ['/mnt/k3s'] } }, 'keeps its data in /mnt/k3s'],
    [{ configFile: 'https://config' }, 'no absolute path'],
    [{ keys: [{ path: '/etc/k3s.yaml.d/zzz.yaml', names: ['server'] }] }, 'would overrule'],
    [
      { dropIns: [{ path: 'own.conf', text: 'ExecStart=\nExecStart=/bin/k3s agent' }] },
      'command in own.conf',
    ],
    [
      { dropIns: [{ path: 'own.conf', text: 'Environment=K3S_AGENT_TOKEN=x' }] },
      'K3S_AGENT_TOKEN in own.conf',
    ],
    [
      { environmentFiles: [{ path: '/srv/env', text: 'K3S_CLUSTER_INIT=true' }] },
      'K3S_CLUSTER_INIT in /srv/env',
    ],
  ])('%j are refused', (config, reason) => {
    expect(() => judge(config)).toThrow(reason);
  });

  test('are unset by a drop-in beside whichever config file it uses, but for its own names', () => {
    const own = judge({
      keys: [{ path: '/etc/k3s.yaml', names: ['t', 'cluster-init', 'tls-san', 'node-ip', 'disable'] }],
      dropIns: [{ path: 'own.conf', text: 'Environment=K3S_URL=https://old HTTP_PROXY=p' }],
    });
    const donor = {
      url: 'https://a',
      tokens: { server: 's' },
      settings: { disable: ['on'], 'tls-san': ['vip'] },
    };
    const text = serverConfigFiles(machine, 'k3s', own, donor)['/etc/k3s.yaml.d/zz-slipway-server.yaml'];
    expect(parse(text, { version: '1.1' })).toEqual({
      t: [],
      'cluster-init': [],
      disable: 'on',
      'tls-san+': 'vip',
      server: 'https://a',
      'token-file': '/etc/rancher/k3s/server-token',
    });
  });
});

test.each([
  ['storage/pvc-1_shop_db', 'volume'],
  ['storage/lost+found', undefined],
  ['server/db/snapshots/on-demand', 'snapshot'],
  ['server/db/etcd', undefined],
  ['server/db/etcd-old-1700000000', 'other'],
  ['server/manifests/rke2-canal.yaml', undefined],
  ['server/manifests/rke2-canal-config.yaml', 'other'],
  ['server/audit.yaml', 'other'],
  ['agent/images/airgap.tar.zst', 'other'],
  ['agent/images/etcd-image.txt', undefined],
  ['slipway-aside-abc', 'other'],
])('%s in the data folder counts as %s', (path, kind) => {
  expect(entryAt('/data', path)?.kind).toBe(kind);
});
