import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { z } from 'zod';
import { SLIPWAY } from '../../lab/bot.ts';
import { APPLICATION_ID, BOT_TOKEN, CHANNEL_ID, GUILD_ID, USERS } from '../../lab/discord/guild.ts';
import { generateKey } from '../../lab/machine/ssh-access.ts';
import { PORTS } from '../../lab/site.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { sh } from '../../src/ssh/shell.ts';
import { retirementOf } from '../../src/state/retirements.ts';
import { useLab } from '../support/lab.ts';
import { freePort } from '../support/ports.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const MACHINES = ['host-a', 'host-b', 'master-1', 'worker-1', 'worker-2', 'dns'];
const lab = useLab(k3s(server(1), worker(1), worker(2), { name: 'dns', role: 'none', host: 'host-b' }));

let home;
let env;
const read = (...path) => readFileSync(join(home, ...path), 'utf8');

function edit(file, change) {
  writeFileSync(file, change(readFileSync(file, 'utf8')));
}

function emptyFolder(name) {
  mkdirSync(join(home, name));
  return join(home, name);
}

/** As a person would run it: in a folder, with a home of their own and nothing else in the environment. */
function slipway(folder, args, more = {}) {
  const variables = Object.entries({ ...env, ...more }).map((pair) => pair.join('='));
  return runProgram(['env', '-i', ...variables, process.execPath, SLIPWAY, ...args], {
    cwd: join(home, folder),
    timeoutMs: 120_000,
  });
}

async function doctor(file) {
  const { code, stdout, stderr } = await slipway('cluster', ['doctor', '--json', '--config', file]);
  expect(stderr).toBe('');
  const { checks } = JSON.parse(stdout);
  const inState = (wanted) => checks.filter(({ state }) => state === wanted);
  const byName = (list) =>
    Object.fromEntries(
      list.map(({ subject, check, detail, fix }) => [`${subject}: ${check}`, `${detail} => ${fix}`]),
    );
  return {
    code,
    stdout,
    passed: byName(inState('ok')),
    failed: byName(inState('failed')),
    warned: byName(inState('warning')),
  };
}

function variant(name, change) {
  const config = parse(read('cluster/slipway.yaml'));
  change(config, config.clusters.lab);
  writeFileSync(join(home, 'cluster', name), stringify(config));
  return name;
}

// A newcomer has a kubeconfig, an SSH config and a flake. worker-1 has no alias, and worker-2 is behind its host.
beforeAll(async () => {
  const { site, ssh, pki, bot, url } = lab.lab;
  await bot.stop();
  home = join(lab.dir, 'home');
  env = { HOME: home, PATH: process.env.PATH, DISCORD_TOKEN: BOT_TOKEN };
  for (const folder of ['.ssh/config.d', '.kube']) mkdirSync(join(home, folder), { recursive: true });
  cpSync(pki.botKubeconfig, join(home, '.kube/config'));
  cpSync(ssh.identityFile, join(home, '.ssh/homelab'));
  cpSync(ssh.knownHosts, join(home, '.ssh/known_hosts'));
  await site.run([site.tool('ssh-keygen'), '-H', '-f', join(home, '.ssh/known_hosts')]);
  const aliases = MACHINES.filter((name) => name !== 'worker-1').map(
    (name) => `Host ${name}\n  HostName ${site.addressOf(name)}\n`,
  );
  writeFileSync(join(home, '.ssh/config.d/lab'), aliases.join(''), { mode: 0o600 });
  writeFileSync(
    join(home, '.ssh/config'),
    `Include config.d/*\nHost worker-2\n  ProxyJump host-b\nHost *\n  User ${ssh.user}\n  Port ${PORTS.ssh}\n  IdentityFile ~/.ssh/homelab\n`,
    { mode: 0o600 },
  );
  edit(lab.fleet.machine('host-b').path('etc/sshd_config'), (text) =>
    text.replace('PermitOpen', `PermitOpen ${site.addressOf('worker-2')}:${PORTS.ssh}`),
  );

  // The lab's machines share one disk and one network, so only their paths and ports have to be told.
  const { programs, clusters } = lab.lab.config();
  const { etcdAddress, apiAddress } = clusters.lab.guests['master-1'];
  const paths = (name) => ({ paths: lab.fleet.machine(name).paths });
  const guests = Object.fromEntries(MACHINES.slice(2).map((name) => [name, paths(name)]));
  Object.assign(guests['master-1'], { etcdAddress, apiAddress });
  const hosts = { 'host-a': paths('host-a'), 'host-b': paths('host-b') };
  const common = { programs, discord: { api: `${url}/api` }, ssh: { sudo: ['sudo', '-n'] } };
  writeFileSync(join(home, 'base.yaml'), stringify({ ...common, hosts, clusters: { lab: { guests } } }));
  writeFileSync(
    join(home, 'no-hosts.yaml'),
    stringify({ ...common, clusters: { lab: { guests, nodes: hosts } } }),
  );
});

describe('from an empty folder', () => {
  const initArguments = () => ['init', '--flake', lab.flake.dir, '--base', '../base.yaml'];

  test('init finds the cluster, and writes a read-only config that its JSON Schema accepts', async () => {
    emptyFolder('cluster');
    const before = await lab.fingerprint();
    const { code, stdout, stderr } = await slipway('cluster', initArguments());
    expect([code, stderr]).toEqual([0, '']);
    expect(stdout).toContain('etcd has 1 member: master-1 (leader)');
    expect(stdout).toContain(
      `client_id=${APPLICATION_ID}&scope=bot+applications.commands&permissions=309237763072`,
    );
    expect(stdout).not.toMatch(/^!/m);

    const text = read('cluster/slipway.yaml');
    const config = parse(text);
    expect(config).toMatchObject({
      discord: { token: { env: 'DISCORD_TOKEN' }, guild: GUILD_ID, channel: CHANNEL_ID },
      access: { admin: { users: [USERS.admin.id] } },
      clusters: {
        lab: {
          distribution: 'k3s',
          allowChanges: false,
          kubeconfig: '~/.kube/config',
          context: 'lab',
          flake: { url: `git+file://${lab.flake.dir}`, ref: 'main' },
          guests: {
            'master-1': { host: 'host-a', role: 'server' },
            'worker-1': { host: 'host-a', role: 'agent', address: lab.lab.site.addressOf('worker-1') },
            'worker-2': { host: 'host-b', role: 'agent' },
            dns: { host: 'host-b', role: 'none' },
          },
        },
      },
    });
    expect(text + stdout).not.toContain(BOT_TOKEN);
    const schema = JSON.parse(readFileSync(/\$schema=(.*)/.exec(text)[1], 'utf8'));
    expect(z.fromJSONSchema(schema).safeParse(config).error).toBeUndefined();
    expect(readdirSync(join(home, 'cluster'))).toEqual(['slipway.yaml']);
    expect(await lab.fingerprint()).toEqual(before);
  });

  test('a second init leaves the file alone', async () => {
    const before = read('cluster/slipway.yaml');
    const { code, stderr } = await slipway('cluster', initArguments());
    expect([code, read('cluster/slipway.yaml')]).toEqual([2, before]);
    expect(stderr).toContain('--force');
  });

  test('doctor finds nothing wrong, and leaves nothing behind', async () => {
    const { code, passed, failed, warned } = await doctor('slipway.yaml');
    expect({ code, failed, warned }).toEqual({ code: 0, failed: {}, warned: {} });
    expect(passed['worker-2: login']).toContain('through host-b');
    expect(Object.keys(passed)).toEqual(
      expect.arrayContaining([
        'discord: channel',
        'host-a: Nix trust',
        'dns: sudo',
        ...['rights', 'etcd', 'runner'].map((check) => `cluster lab: ${check}`),
      ]),
    );
    expect(existsSync(join(home, '.local/state/slipway'))).toBe(false);
  });

  test('/etcd status shows the members that etcdctl lists, and a change is refused', async () => {
    const status = await slipway('cluster', ['run', '--config', 'slipway.yaml', '--json', '/etcd status']);
    const [{ id, name }] = await lab.members('master-1');
    expect(JSON.parse(status.stdout).result.members).toMatchObject([{ id, name, healthy: true }]);
    const cordon = await slipway('cluster', [
      'run',
      '--config',
      'slipway.yaml',
      '--yes',
      '/node cordon worker-1',
    ]);
    expect([cordon.code, (await lab.node('worker-1')).cordoned]).toEqual([1, false]);
  });

  test('once changes are allowed, a deploy typed on a phone boots the new runner', async () => {
    const file = join(home, 'cluster/slipway.yaml');
    edit(file, (text) => text.replace('allowChanges: false', 'allowChanges: true'));
    const bot = lab.lab.site.processes.start(
      'own-bot',
      [process.execPath, SLIPWAY, 'start', '--config', file],
      { env },
    );
    try {
      await lab.lab.untilBotConnects();
      await lab.flake.release('worker-1', 'good');
      const run = await lab.start('/deploy guest:"Worker-1 " host:"Host-a " ref:"Main "');
      await run.confirm();
      await run.ends('succeeded');
      expect(lab.link('worker-1', 'booted')).toBe(await lab.runnerOf('worker-1'));
      expect(await lab.node('worker-1')).toMatchObject({ ready: true, cordoned: false });

      // The only server's restart is downtime, which takes the typed confirmation.
      const { bootId } = await lab.node('master-1');
      const restart = await lab.start('/guest restart guest:"MASTER-1 "');
      await restart.confirm({ typed: 'Master-1 ' });
      await restart.ends('succeeded');
      expect((await lab.node('master-1')).bootId).not.toBe(bootId);
    } finally {
      await bot.stop('SIGTERM');
    }
  });
});

test.each([
  ['/Node Drain Node:"Worker-1 " Cluster:"Lab " Dry-run', 'worker-1'],
  ['/Host Reboot "Host-b " Dry-run', 'host-b'],
  ['/Rollout Guests:"Worker-1, Worker-2 " Ref:"Main " Dry-run', 'worker-2'],
  ['/Etcd Move-leader To:"Master-1 " Dry-run', 'master-1'],
  ['/Help "Deploy "', '/deploy'],
])('%s finds what it names', async (text, name) => {
  const { code, stdout, stderr } = await slipway('cluster', ['run', '--config', 'slipway.yaml', text]);
  expect([code, stdout + stderr]).toEqual([0, expect.stringContaining(name)]);
});

test('at a terminal init asks, takes the hosts from the flake, and never shows the token', async () => {
  const folder = emptyFolder('prompted');
  const { DISCORD_TOKEN: _, ...without } = env;
  const command = sh`cd ${folder} && exec ${process.execPath} ${SLIPWAY} init --base ../no-hosts.yaml`.text;
  const terminal = lab.lab.site.processes.start('init', ['script', '-qec', command, '/dev/null'], {
    env: without,
    piped: true,
  });
  let screen = '';
  terminal.child.stdout.on('data', (chunk) => {
    screen += chunk;
  });
  for (const [question, answer] of [
    ['Kubeconfig [', ''],
    ['A name for the cluster [lab]', 'attic'],
    ["Your flake's URL or folder [none]", lab.flake.dir],
    ['as you name them to ssh [host-a host-b]', ''],
    ["The bot's token", BOT_TOKEN],
    [`by default) [${USERS.admin.id}]`, ''],
  ]) {
    await until(question, () => screen.includes(question) || !terminal.pid);
    expect(screen).toContain(question);
    terminal.child.stdin.write(`${answer}\r`);
  }
  await terminal.exited;
  expect(terminal.child.exitCode, screen).toBe(0);
  expect(screen).not.toContain(BOT_TOKEN);
  const { discord, clusters } = parse(read('prompted/slipway.yaml'));
  expect(read('prompted', discord.token.file).trim()).toBe(BOT_TOKEN);
  expect(statSync(join(folder, discord.token.file)).mode & 0o077).toBe(0);
  expect(clusters.attic.guests).toEqual(parse(read('cluster/slipway.yaml')).clusters.lab.guests);
});

test("k3s's own kubeconfig, which points at 127.0.0.1, is reached through a server", async () => {
  emptyFolder('tunnel');
  const own = read('.kube/config').replace(/https:\S+/, `https://127.0.0.1:${await freePort()}`);
  writeFileSync(join(home, 'k3s.yaml'), own);
  const flags = ['init', '--kubeconfig', '../k3s.yaml', '--base', '../base.yaml'];
  expect(await slipway('tunnel', flags)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('--server'),
  });
  expect(await slipway('tunnel', [...flags, '--server', 'master-1'])).toMatchObject({ code: 0, stderr: '' });

  edit(join(home, 'tunnel/slipway.yaml'), (text) =>
    text.replace('allowChanges: false', 'allowChanges: true'),
  );
  const drain = await slipway('tunnel', ['run', '--config', 'slipway.yaml', '--yes', '/node drain worker-2']);
  expect(drain.code, drain.stderr).toBe(0);
  expect([(await lab.node('worker-2')).cordoned, await lab.podsOn('worker-2')]).toEqual([true, []]);
});

describe('doctor', () => {
  test('names a wrong token, a Redis that is down, and a missing kubeconfig, branch and folder', async () => {
    const port = await freePort();
    const file = variant('unreachable.yaml', (config, cluster) => {
      config.discord.token = 'a-token-that-was-reset';
      config.redis = { url: `redis://:hunter2hunter2@127.0.0.1:${port}` };
      cluster.kubeconfig = 'moved-away';
      cluster.flake.ref = 'mian';
      config.hosts['host-b'].install = { enabled: true, program: ['true'], extraFiles: 'no-files' };
    });
    const { code, failed, stdout } = await doctor(file);
    expect(code).toBe(1);
    expect(failed).toEqual({
      'discord: token': expect.stringMatching(/rejected the token => Reset it/),
      'redis: server': expect.stringMatching(/ECONNREFUSED.* => Start Redis/),
      'host-b: install': expect.stringMatching(/no-files.* => Correct the keys/),
      'cluster lab: API': expect.stringMatching(/moved-away: ENOENT => Correct/),
      'cluster lab: flake': expect.stringMatching(/"mian".* => Check flake.url and flake.ref/),
    });
    expect(stdout).not.toMatch(/hunter2|was-reset/);
  });

  test('leaves a retired cluster and its machines alone', async () => {
    const config = { stateDir: join(home, 'retired-state') };
    await retirementOf(config, 'lab').write({
      at: new Date().toISOString(),
      by: 'admin',
      run: 'abcdefg',
    });
    const file = variant('retired.yaml', (whole, cluster) => {
      Object.assign(whole, config);
      cluster.kubeconfig = 'moved-away';
    });
    const { code, passed } = await doctor(file);
    expect([code, Object.keys(passed).filter((name) => /^(host|cluster)/.test(name))]).toEqual([0, []]);
  });

  test('names each of ten faults planted at once, with its fix, and nothing else', async () => {
    const { site } = lab.lab;
    const machine = (name) => lab.fleet.machine(name);

    lab.discord.rest.denied.add('create-threads');

    const port = await freePort();
    const settings = [
      '--bind',
      '127.0.0.1',
      '--port',
      `${port}`,
      '--dir',
      home,
      '--save',
      '',
      '--maxmemory-policy',
      'allkeys-lru',
    ];
    site.processes.start('own-redis', [site.tool('redis-server'), ...settings]);
    await until('Redis', () =>
      site.run([site.tool('redis-cli'), '-h', '127.0.0.1', '-p', `${port}`, 'ping']),
    );

    await generateKey(site, machine('dns').path('etc/new_host_key'));
    edit(machine('dns').path('etc/sshd_config'), (text) => text.replace('etc/host_key', 'etc/new_host_key'));
    edit(machine('worker-1').path('etc/sshd_config'), (text) =>
      text.replace(/AuthorizedKeysFile .*/, 'AuthorizedKeysFile none'),
    );
    writeFileSync(
      machine('host-b').path('bin/sudo'),
      '#!/bin/sh\necho "sudo: a password is required" >&2\nexit 1\n',
    );
    appendFileSync(machine('master-1').path('etc/sshd_config'), 'AllowTcpForwarding no\n');

    // A real daemon on host-a, which trusts nobody.
    const nixEnv = {
      ...lab.flake.environment(machine('host-a').dir),
      NIX_DAEMON_SOCKET_PATH: join(home, 'nix.sock'),
    };
    site.processes.start('nix-daemon', [site.tool('nix-daemon')], {
      env: { ...nixEnv, PATH: process.env.PATH, HOME: home, NIX_CONFIG: 'trusted-users = nobody' },
    });
    await until('nix-daemon', () => existsSync(nixEnv.NIX_DAEMON_SOCKET_PATH));
    edit(machine('host-a').path('etc/login'), (text) =>
      text.replace(' sh -c', ` NIX_REMOTE=unix://${nixEnv.NIX_DAEMON_SOCKET_PATH} sh -c`),
    );

    edit(join(lab.flake.dir, 'flake.nix'), (text) =>
      text.replace('declaredRunner = make', 'declaredRunner = throw "no hypervisor is set"'),
    );
    await lab.flake.git('commit', '--quiet', '--all', '--message', 'Break the runners');

    const role = await lab.get('clusterrole', 'slipway-change');
    await lab.apply({
      ...role,
      rules: role.rules.filter(({ resources }) => !resources.includes('pods/eviction')),
    });

    const file = variant('faulty.yaml', (config) => {
      config.redis = { url: `redis://127.0.0.1:${port}` };
    });
    const { code, failed } = await doctor(file);
    expect(code).toBe(1);
    expect(failed).toEqual({
      'discord: channel': expect.stringMatching(/lacks Create Public Threads => Allow/),
      'redis: persistence': expect.stringMatching(/is off.* => .*appendonly yes/),
      'redis: eviction': expect.stringMatching(/allkeys-lru.* => .*maxmemory-policy noeviction/),
      'dns: host key': expect.stringMatching(/SHA256:\S+ is not the one on record => .*ssh-keygen -R/),
      'worker-1: login': expect.stringMatching(/accepted none.* => Add .* authorized keys/),
      'host-b: sudo': expect.stringMatching(/a password is required => .*NOPASSWD/),
      'host-a: Nix trust': expect.stringMatching(/does not trust.* => .*trusted-users/),
      'cluster lab: runner': expect.stringMatching(
        /does not evaluate.*no hypervisor is set.* => .*nix eval/s,
      ),
      'cluster lab: rights': expect.stringMatching(
        /may not create pods\/eviction => .*kubectl apply -f \S+rbac.yaml/,
      ),
      'cluster lab: etcd': expect.stringMatching(
        /No member answers.* => .*TCP forwarding in its sshd, or Bash/,
      ),
    });

    const printed = await slipway('cluster', ['doctor', '--config', file]);
    expect(printed.stdout.match(/^ {2}FAIL .*\n( {7}.*\n)*? {7}Fix: /gm)).toHaveLength(10);
  });
});
