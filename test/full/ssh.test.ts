import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { PORTS } from '../../lab/site.ts';
import { runProgram } from '../../src/common/program.ts';
import { hasStorePath, Nix } from '../../src/nix/nix.ts';
import { keysOnRecord } from '../../src/ssh/host-keys.ts';
import { loginProblems } from '../../src/ssh/identities.ts';
import { useSshSite } from '../support/ssh-site.ts';

const ssh = useSshSite('edge', 'middle', 'target');
const run = (argv, env) => runProgram(argv, { timeoutMs: 30_000, env });

async function throughOpenSsh(machine) {
  const { argv, env } = await machine.openSsh();
  const { stdout, stderr } = await run(['ssh', ...argv, 'anything', 'echo "$NAME"'], env);
  return stdout.trim() || stderr;
}

describe('the SSH config', () => {
  const CONFIG = `Include parts/*.conf
Host web-? !web-9
  HostName %h.example.test
  Port=2201
Match originalhost db
  HostName "DB.example.test"
  User postgres
  HostKeyAlias database
Host *
  User everyone
  Port 2299
  IdentityFile ~/.ssh/%r@%h
  IdentityFile "%d/with space"
`;

  test.each(['web-1', 'web-9', 'db', 'included', 'other'])('gives %s what ssh -G gives it', async (name) => {
    ssh.write('parts/a.conf', 'Host included\r\n  HostName 192.0.2.7\r\n  User first\r\n');
    const { stdout } = await run(['ssh', '-G', '-F', ssh.write('config', CONFIG), name]);
    const said = (keyword) => new RegExp(`^${keyword} (.*)`, 'm').exec(stdout)?.[1];
    expect(ssh.settings(name)).toMatchObject({
      address: said('hostname'),
      port: Number(said('port')),
      user: name === 'included' ? 'first' : said('user'),
      hostKeyAlias: said('hostkeyalias'),
      identityFiles: [ssh.path(`${said('user')}@${said('hostname')}`), join(ssh.home, 'with space')],
      knownHosts: ssh.path('known_hosts'),
      sudo: ['sudo', '-n'],
    });
  });

  test.each([
    ['nothing', {}, { user: 'everyone', port: 2299 }],
    ['a user and a port', { user: 'bot', port: 22 }, { user: 'bot', port: 22 }],
    ['a key, which is for root', { identityFile: 'key' }, { user: 'root', sudo: [] }],
    ['that there is no SSH config', { configFile: 'none' }, { user: 'root', port: 22 }],
  ])("gives way when Slipway's own config says %s", (_, keys, expected) => {
    ssh.write('config', CONFIG);
    expect(ssh.settings('other', { ssh: keys })).toMatchObject(expected);
  });

  test('leaves the user as root when it names none', () => {
    ssh.write('config', 'Host other\n  Port 2\n');
    expect(ssh.settings('other')).toMatchObject({ user: 'root', port: 2 });
  });

  test.each([
    ['a misspelt keyword', 'Host *\n  Prot 22\n', /config.* line 2: Bad configuration option: prot/],
    ['jump hosts in a circle', 'Host target\n  ProxyJump edge\nHost edge\n  ProxyJump target\n', /circle/],
  ])('with %s is named at start-up and at the login', async (_, text, expected) => {
    ssh.configure(text);
    const machine = ssh.machine('target');
    expect(await loginProblems([machine.settings])).toEqual([expect.stringMatching(expected)]);
    await expect(ssh.reach(machine)).rejects.toThrow(expected);
  });
});

describe("the SSH config's user", () => {
  function machineFor(user, keys) {
    ssh.trustAll();
    ssh.configure(`IdentityFile ${ssh.access.identityFile}\nUser ${user}`);
    return ssh.machine('target', { ssh: keys });
  }

  // Only as root does the lab's sshd let root in, and only otherwise does it let anybody else in.
  test.runIf(process.getuid() === 0)('gives way to root if it is refused, for OpenSSH too', async () => {
    const machine = machineFor('no-such-person');
    expect(await Promise.all([throughOpenSsh(machine), ssh.reach(machine)])).toEqual(['target', 'target']);
    expect(machine.settings).toMatchObject({ user: 'root', sudo: [] });
    await expect(ssh.reach(machineFor('anyone', { user: 'no-such-person' }))).rejects.toThrow(
      /accepted none/,
    );
  });

  test.runIf(process.getuid() !== 0)("is kept when sudo fails and root can't get in", async () => {
    const machine = machineFor(ssh.access.user, { sudo: ['false'] });
    expect([await ssh.reach(machine), machine.settings.user]).toEqual(['target', ssh.access.user]);
  });
});

describe('known_hosts', () => {
  const key = () => ssh.hostKey('target');
  const entry = () => ssh.entry('target');

  test.each([
    ['a port', () => `${entry()} ${key()}`, 'trusted'],
    ['a hashed name', () => `${entry()} ${key()}`, 'trusted', true],
    ['CRLF, a comment and a list', () => `# mine\r\nother,${entry()} ${key()} old laptop\r\n`, 'trusted'],
    ['a wildcard', () => `[127.*]:${PORTS.ssh} ${key()}`, 'trusted'],
    ['no port', () => `${ssh.machines.target.address} ${key()}`, 'trusted'],
    ['only the second kind of key', () => `${entry()} ${ssh.hostKey('target', 'host_key_ecdsa')}`, 'trusted'],
    ['an old key beside the new', () => `${entry()} ${ssh.hostKey('edge')}\n${entry()} ${key()}`, 'trusted'],
    ['a negated name', () => `[127.*]:*,!${entry()} ${key()}`, 'unknown'],
    ['another port', () => `[${ssh.machines.target.address}]:1 ${key()}`, 'unknown'],
    ['only an authority', () => `@cert-authority * ${key()}`, 'unknown'],
    ["another machine's key", () => `${entry()} ${ssh.hostKey('edge')}`, 'changed'],
    ['a revoked key', () => `${entry()} ${key()}\n@revoked * ${key()}`, 'revoked'],
  ])('with %s lets Slipway in just when it lets ssh in', async (_, lines, trust, isHashed) => {
    const file = ssh.write('known_hosts', `${lines()}\n`);
    if (isHashed) await run(['ssh-keygen', '-H', '-f', file]);
    const config = ssh.configure(`IdentityFile ${ssh.access.identityFile}\nUserKnownHostsFile "${file}"`);
    const machine = ssh.machine('target');
    const strict = ['-o', 'StrictHostKeyChecking=yes', '-o', 'UpdateHostKeys=no', '-o', 'BatchMode=yes'];
    const [real, own, presented, found] = await Promise.all([
      run(['ssh', '-F', config, ...strict, 'target', 'true']),
      ssh.reach(machine).catch((error) => error),
      machine.presentedKey(),
      run(['ssh-keygen', '-l', '-F', entry(), '-f', file]),
    ]);
    expect([real.code === 0, own === 'target', presented.trust]).toEqual([
      trust === 'trusted',
      trust === 'trusted',
      trust,
    ]);
    if (found.code === 0 && trust !== 'unknown' && trust !== 'revoked') {
      const { trusted } = await keysOnRecord(machine.settings);
      expect(trusted.map(({ fingerprint }) => fingerprint)).toEqual(found.stdout.match(/SHA256:\S+/g));
    }
  });

  test('a second file, a global one and HostKeyAlias are looked in', async () => {
    ssh.write('second', `${ssh.entry('edge')} ${ssh.hostKey('edge')}\n`);
    const global = ssh.write('global', `shelf ${key()}\n`);
    ssh.configure(
      `IdentityFile ${ssh.access.identityFile}\nUserKnownHostsFile ~/.ssh/first ~/.ssh/second\nGlobalKnownHostsFile "${global}"\nHost target\n  HostKeyAlias shelf`,
    );
    for (const name of ['edge', 'target']) expect(await ssh.reach(ssh.machine(name))).toBe(name);
  });

  test.each(['a list', 'a KRL'])('RevokedHostKeys as %s stops that machine alone', async (kind) => {
    ssh.trustAll();
    const list = ssh.write('revoked', `${key()}\n`);
    if (kind === 'a KRL') await run(['ssh-keygen', '-k', '-f', `${list}.krl`, list]);
    ssh.configure(
      `IdentityFile ${ssh.access.identityFile}\nRevokedHostKeys "${list}${kind === 'a KRL' ? '.krl' : ''}"`,
    );
    await expect(ssh.reach(ssh.machine('target'))).rejects.toThrow(/is revoked/);
    expect(await ssh.reach(ssh.machine('edge'))).toBe('edge');
  });

  test('a pinned key counts for that Machine alone, and an approved one replaces the old for all', async () => {
    ssh.configure(`IdentityFile ${ssh.access.identityFile}`);
    ssh.write('known_hosts', `${entry()} ${ssh.hostKey('edge')}\n`);
    const machine = ssh.machine('target');
    const [old] = (await keysOnRecord(machine.settings)).trusted;
    const presented = await machine.presentedKey();
    const { stdout } = await run(['ssh-keygen', '-lf', ssh.machines.target.path('etc/host_key.pub')]);
    expect(stdout).toContain(` ${presented.fingerprint} `);

    const pinned = ssh.keep(machine.pinnedTo(presented));
    expect([await ssh.reach(pinned), await throughOpenSsh(pinned)]).toEqual(['target', 'target']);
    await expect(ssh.reach(machine)).rejects.toThrow(/is not the one in/);
    expect(await throughOpenSsh(machine)).toContain('Host key verification failed');

    await machine.approveKey(presented);
    const elsewhere = ssh.machine('target');
    expect([await ssh.reach(elsewhere), await throughOpenSsh(elsewhere)]).toEqual(['target', 'target']);
    expect((await keysOnRecord(elsewhere.settings)).trustIn(old)).toBe('changed');
    await expect(ssh.reach(ssh.keep(machine.pinnedTo(old)))).rejects.toThrow(/not the one that was approved/);

    ssh.write('known_hosts', `@revoked * ${key()}\n`);
    await expect(ssh.reach(ssh.machine('target'))).rejects.toThrow(/is revoked/);
    await expect(machine.approveKey(presented)).rejects.toThrow(/is revoked/);
  });
});

describe('identities', () => {
  const LOCKED = ['-N', 'open sesame', '-a', '2'];

  /** The agent gets the key while it has no passphrase. Then the file gets one, and loses its public half. */
  async function lockedKeyInAgent(...others) {
    const file = await ssh.authorisedKey('locked');
    const socket = await ssh.startAgent(...others, file);
    await run(['ssh-keygen', '-p', '-P', '', ...LOCKED, '-f', file]);
    renameSync(`${file}.pub`, ssh.path('exported.pub'));
    return socket;
  }

  test.each([
    ['a default name', async () => void (await ssh.authorisedKey('id_rsa', '-t', 'rsa', '-b', '2048'))],
    [
      'a missing key, a wrong one and the right one',
      async () => {
        await Promise.all([ssh.keygen(ssh.path('wrong')), ssh.authorisedKey('right', '-t', 'ecdsa')]);
        return {
          lines: ['missing', 'wrong', 'right'].map((name) => `IdentityFile ~/.ssh/${name}`).join('\n'),
        };
      },
    ],
    [
      'a passphrase in the config',
      async () => {
        await ssh.authorisedKey('id_ed25519', ...LOCKED);
        return { keys: { passphrase: 'open sesame' } };
      },
    ],
    [
      'an RSA key in the agent',
      async () =>
        void vi.stubEnv(
          'SSH_AUTH_SOCK',
          await ssh.startAgent(await ssh.authorisedKey('rsa', '-t', 'rsa', '-b', '2048')),
        ),
    ],
    ['the agent', async () => void vi.stubEnv('SSH_AUTH_SOCK', await lockedKeyInAgent())],
    [
      'a locked key that the agent holds behind seven others',
      async () => {
        const others = await Promise.all([...'1234567'].map((n) => ssh.keygen(ssh.path(`other-${n}`))));
        return { lines: `IdentityAgent ${await lockedKeyInAgent(...others)}\nIdentityFile ~/.ssh/locked` };
      },
    ],
    [
      'only a public key, for the agent',
      async () => ({
        lines: `IdentityAgent ${await lockedKeyInAgent()}\nIdentityFile ~/.ssh/exported.pub\nIdentitiesOnly yes`,
      }),
    ],
    [
      'a dead agent',
      async () => {
        vi.stubEnv('SSH_AUTH_SOCK', ssh.site.path('no-agent'));
        await ssh.authorisedKey('id_ed25519');
      },
    ],
  ])('with %s, Slipway and OpenSSH both log in', async (_, arrange) => {
    const { lines, keys } = (await arrange()) ?? {};
    ssh.trustAll();
    ssh.configure(lines);
    const machine = ssh.machine('target', { ssh: keys });
    expect(await Promise.all([ssh.reach(machine), throughOpenSsh(machine)])).toEqual(['target', 'target']);
    expect(await loginProblems([machine.settings])).toEqual([]);
  });

  test("IdentitiesOnly keeps the agent's other keys back", async () => {
    ssh.trustAll();
    await ssh.keygen(ssh.path('wrong'));
    ssh.configure(`IdentityAgent ${await lockedKeyInAgent()}\nIdentityFile ~/.ssh/wrong\nIdentitiesOnly yes`);
    await expect(ssh.reach(ssh.machine('target'))).rejects.toThrow(/accepted none/);
  });

  test.each([
    ['has a passphrase', () => ssh.authorisedKey('key', ...LOCKED), /it has a passphrase/],
    ['has another passphrase', () => ssh.authorisedKey('key', ...LOCKED), /doesn't open it/, 'wrong'],
    ['is in PKCS#8', () => ssh.authorisedKey('key', '-t', 'ecdsa', '-m', 'PKCS8'), /PKCS#8/],
    ['is empty', () => ssh.write('key', ''), /Can't use/],
    ['is missing', () => ssh.path('key'), /ENOENT/],
    [
      'is on a security key',
      () => ssh.write('key', `sk-ssh-ed25519@openssh.com ${btoa('\0\0\0\x1ask-ssh-ed25519@openssh.com')}\n`),
      /security key/,
    ],
  ])(
    'a key that %s is named without connecting, and again at the login',
    async (_, make, reason, passphrase) => {
      ssh.trustAll();
      ssh.configure();
      const identityFile = await make();
      const machine = ssh.machine('target', { ssh: { identityFile, passphrase } });
      const [problem, ...others] = await loginProblems([machine.settings, machine.settings]);
      expect([problem, others]).toEqual([expect.stringMatching(reason), []]);
      expect(problem).toContain(identityFile);
      await expect(ssh.reach(machine)).rejects.toThrow(problem);
    },
  );
});

describe('jump hosts', () => {
  async function arrange(lines) {
    ssh.trustAll();
    await ssh.authorisedKey('id_ed25519', '-N', 'open sesame', '-a', '2');
    ssh.configure(lines);
  }
  const keys = { passphrase: 'open sesame' };

  test.each([
    ['a list of two', () => `Host target\n  ProxyJump edge,${ssh.access.user}@middle:${PORTS.ssh}`],
    ['one that has its own', () => 'Host target\n  ProxyJump middle\nHost middle\n  ProxyJump edge'],
    ["Slipway's own key", () => '', { target: { proxyJump: 'middle' }, middle: { proxyJump: 'edge' } }],
  ])('%s carries the login and nix copy, and is needed', async (_, lines, hosts) => {
    await arrange(lines());
    const machine = ssh.machine('target', { ssh: keys, hosts });
    writeFileSync(ssh.path('cargo'), ssh.home);
    const path = (await run(['nix-store', '--add', ssh.path('cargo')])).stdout.trim();
    const isThere = () => hasStorePath(ssh.machine('target', { ssh: { ...keys, sudo: [] }, hosts }), path);
    expect(await ssh.reach(machine)).toBe('target');
    await new Nix(machine.settings.stateDir).copyTo(machine, path, { timeoutMs: 50_000 });
    expect(await isThere()).toBe(true);

    ssh.machines.edge.powerOff();
    await expect(ssh.reach(machine)).rejects.toThrow(/SSH to/);
    expect(await throughOpenSsh(machine)).not.toBe('target');
    ssh.machines.edge.powerOn();
    expect(await ssh.reach(machine)).toBe('target');
  });

  test("a jump host's own key is checked", async () => {
    await arrange('Host target\n  ProxyJump edge');
    ssh.write(
      'known_hosts',
      readFileSync(ssh.path('known_hosts'), 'utf8').replace(ssh.hostKey('edge'), ssh.hostKey('middle')),
    );
    await expect(ssh.reach(ssh.machine('target', { ssh: keys }))).rejects.toThrow(/host key of edge/);
  });

  test('a ProxyCommand is run with its tokens filled in, and one that fails says why', async () => {
    const relay = ssh.write(
      'relay.cjs',
      "const s = require('net').connect(process.argv[3], process.argv[2]); process.stdin.pipe(s).pipe(process.stdout);",
    );
    await arrange(
      `Host target\n  ProxyCommand ${process.execPath} '${relay}' %h %p\nHost edge\n  ProxyCommand sh -c 'echo not logged in >&2'`,
    );
    const machine = ssh.machine('target', { ssh: keys });
    expect([await ssh.reach(machine), await throughOpenSsh(machine)]).toEqual(['target', 'target']);
    await expect(ssh.reach(ssh.machine('edge', { ssh: keys }))).rejects.toThrow(
      /SSH to edge: .*not logged in/,
    );
  });
});
