import { cpSync, readFileSync, statSync } from 'node:fs';
import { stripVTControlCharacters } from 'node:util';
import { expect, test } from 'vitest';
import { BOT_TOKEN, CHANNEL_ID, GUILD_ID, USERS } from '../../lab/discord/guild.ts';
import { GREETING } from '../../lab/rig/provision.ts';
import { DISCORD_URL } from '../../lab/rig/rig.ts';
import { until } from '../../lab/wait.ts';
import { sh } from '../../src/ssh/shell.ts';
import { playDockerfile } from './dockerfile.ts';
import { playResetScripts } from './reset-scripts.ts';
import { answerOf, CONFIG, eventually, journal, PATIENCE_MS, unitState, useRig } from './support.ts';

// One story, in which each test starts where the last one ended.

const rig = useRig();
const UNIT = 'microvm@worker-1.service';

const faultsAmong = (checks) => checks.filter(({ state }) => state !== 'ok');

test('the rig has real pods on a real kubelet, and etcd 3.5', async () => {
  const pods = await rig.untilShopServes();
  const node = await rig.node('worker-2');
  const [{ Status }] = JSON.parse(
    await rig.rig.server.member.etcdctl('endpoint', 'status', '--write-out=json'),
  );
  const programs = await rig.host.run(
    sh`for program in systemctl nix qemu-system-x86_64 sudo fish node redis-server; do $program --version | sed -n 1p; done; ssh -V 2>&1`,
  );
  const { kubeletVersion, containerRuntimeVersion, kernelVersion } = node;
  console.log(
    `${programs}\netcd ${Status.version}, kubelet ${kubeletVersion}, ${containerRuntimeVersion}, Linux ${kernelVersion}`,
  );
  expect(pods).toMatchObject(
    Array(2).fill({ node: 'worker-2', container: expect.stringMatching(/^containerd:/) }),
  );
  expect(Status.version).toMatch(/^3\.5\./);
});

test('init finds the cluster, and writes a config with no path of the rig in it', async () => {
  await rig.bot.write('/etc/slipway/discord-token', BOT_TOKEN);
  await rig.bot.write('/srv/base.yaml', `stateDir: /var/lib/slipway\ndiscord: { api: "${DISCORD_URL}/api" }`);
  await rig.bot.run(sh`chown slipway /etc/slipway`);
  const init = await rig.slipway(
    ...['init', '--yes', '--config', CONFIG, '--base', '/srv/base.yaml', '--flake', rig.flake.url],
    ...['--host', 'host-a', '--host', 'host-b', '--token-file', '/etc/slipway/discord-token'],
  );
  expect(init.code, init.stderr).toBe(0);
  expect(init.stdout + init.stderr).not.toMatch(/^!/m);
  const guest = { host: 'host-b', role: 'agent' };
  expect(rig.config.toJS()).toEqual({
    stateDir: '/var/lib/slipway',
    discord: {
      token: { file: 'discord-token' },
      guild: GUILD_ID,
      channel: CHANNEL_ID,
      api: `${DISCORD_URL}/api`,
    },
    access: { admin: { users: [USERS.admin.id] } },
    hosts: { 'host-a': {}, 'host-b': {} },
    clusters: {
      lab: {
        distribution: 'k3s',
        allowChanges: false,
        kubeconfig: '~/.kube/config',
        context: 'lab',
        flake: { url: rig.flake.url, ref: 'main' },
        // An emulated guest can be too slow for the first login, and init then goes through its host.
        guests: { 'worker-2': expect.toBeOneOf([guest, { ...guest, proxyJump: 'host-b' }]) },
        nodes: { 'server-1': { role: 'server' } },
      },
    },
  });
});

test('doctor passes that config', async () => {
  const checks = await rig.doctor();
  expect(faultsAmong(checks)).toEqual([]);
  expect(checks.map(({ subject, check }) => `${subject}: ${check}`)).toEqual(
    expect.arrayContaining(['host-a: sudo', 'host-a: Nix trust', 'worker-2: login', 'cluster lab: etcd']),
  );
});

test("doctor finds what the host's real sudo and Nix daemon refuse", async () => {
  await rig.host.run(sh`
    mv /etc/sudoers.d/deploy /root/sudoers
    gpasswd --delete deploy sudo`);
  const faults = faultsAmong(await rig.doctor());
  await rig.host.run(sh`
    mv /root/sudoers /etc/sudoers.d/deploy
    gpasswd --add deploy sudo`);
  expect(faults).toMatchObject([
    {
      subject: 'host-a',
      check: 'sudo',
      state: 'failed',
      detail: expect.stringContaining('password is required'),
    },
    { subject: 'host-a', check: 'Nix trust', state: 'failed', fix: expect.stringContaining('trusted-users') },
  ]);
});

test('the bot runs under deploy/slipway.service, confined, with its own Redis', async () => {
  await rig.editConfig({
    'clusters.lab.allowChanges': true,
    'clusters.lab.guests.worker-1': { host: 'host-a', role: 'agent' },
    'clusters.lab.gates': [{ name: 'shop', workload: { namespace: 'shop', name: 'web' } }],
  });
  await rig.bot.run(sh`
    chown -R root:slipway /etc/slipway && chmod -R g+rX,o= /etc/slipway
    systemctl enable --now slipway`);
  await rig.untilBotAnswers();

  const unit = await unitState(rig.bot, 'slipway');
  expect([unit.SubState, unit.NRestarts, unit.DropInPaths]).toEqual(['running', '0', undefined]);
  expect(readFileSync(rig.bot.path(unit.FragmentPath), 'utf8')).toBe(
    readFileSync('deploy/slipway.service', 'utf8'),
  );
  const status = await rig.bot.run(sh`cat /proc/${unit.MainPID}/status`);
  for (const line of [/^NoNewPrivs:\s1$/m, /^Seccomp:\s2$/m, /^CapBnd:\s0+$/m, /^Uid:\s[1-9]/m])
    expect(status).toMatch(line);
  expect(await rig.bot.run(sh`findmnt --task ${unit.MainPID} --noheadings --output OPTIONS /`)).toMatch(
    /^ro,/,
  );
  expect(await rig.bot.run(sh`ps --no-headers -o unit -C redis-server`)).toBe('slipway.service');
});

test('a first install, as a user whose shell is fish and prints a greeting', async () => {
  const login = await rig.bot.run(sh`runuser --user slipway -- ssh host-a ${'echo $FISH_VERSION'}`);
  expect(login).toMatch(new RegExp(`^${GREETING}\n.*\\d+\\.\\d+`));
  expect(await rig.host.run(sh`ls /var/lib/microvms; find /nix -name '*worker-1*'`)).toBe('');

  const run = await rig.start('/deploy guest:worker-1');
  await run.confirm();
  await run.ends('succeeded');

  const guest = await rig.guest();
  expect(guest).toMatchObject({ release: 1, starts: 1, isInService: true, booted: guest.current });
  expect(await rig.host.run(sh`stat --format=%U:%G /var/lib/microvms/worker-1`)).toBe('microvm:kvm');
  // Nix brought the runner through that login, and its collector leaves it alone.
  expect(await journal(rig.host, '--unit=nix-daemon', '--grep=user deploy .trusted.')).not.toEqual([]);
  await rig.host.run(sh`nix-store --gc; nix-store --verify-path ${guest.booted}`);
});

test('a deploy drains real pods, one of which serves throughout, and keeps the disk', async () => {
  const before = { pods: await rig.moveShopToWorker1(), guest: await rig.guest() };
  const agentOf = async () => (await rig.pods('kube-system')).find(({ node }) => node === 'worker-1');
  const agent = await agentOf();
  await rig.inGuest('echo kept > /var/lib/data');
  const release = await rig.flake.release('worker-1');

  const run = await rig.start('/deploy guest:worker-1');
  await run.confirm();
  let pods;
  // The last look is one that began before the guest's unit was told to stop.
  await eventually('the restart', async () => {
    const isUntouched = (await unitState(rig.host, UNIT)).ActiveState === 'active';
    if (!isUntouched || (await rig.starts()) > before.guest.starts) return true;
    const seen = await rig.pods();
    const answers = await Promise.all(seen.filter(({ address }) => address).map(answerOf));
    pods = [...(pods ?? []), answers.filter(Boolean).length];
  });
  const atRestart = await rig.pods();
  await run.ends('succeeded');

  expect(pods.length).toBeGreaterThan(1);
  expect(pods).not.toContain(0);
  expect(atRestart.map(({ node }) => node)).toEqual(['worker-2', 'worker-2']);
  const events = (await rig.get('events', '--namespace=shop', '--field-selector=reason=Killing')).items;
  expect(events.map(({ involvedObject }) => involvedObject.name)).toEqual(
    expect.arrayContaining(before.pods.map(({ name }) => name)),
  );
  const guest = await rig.guest();
  expect(guest).toMatchObject({ release, starts: before.guest.starts + 1, isInService: true });
  expect(guest.booted).not.toBe(before.guest.booted);
  expect(await agentOf()).toMatchObject({
    ready: true,
    container: expect.not.stringContaining(agent.container),
  });
  expect(await rig.inGuest('cat /var/lib/data')).toBe('kept');
});

test('the bot, killed in mid-restart, is started again by systemd and restarts nothing twice', async () => {
  const before = await rig.guest();
  const release = await rig.flake.release('worker-1');
  const { MainPID } = await unitState(rig.bot, 'slipway');
  const run = await rig.start('/deploy guest:worker-1');
  await run.confirm();

  await until('the restart', async () => (await unitState(rig.host, UNIT)).ActiveState === 'deactivating', {
    timeoutMs: PATIENCE_MS,
  });
  await rig.bot.run(sh`kill -KILL ${MainPID}`);
  expect(await rig.starts()).toBe(before.starts);
  await run.ends('succeeded');

  expect(await unitState(rig.bot, 'slipway')).toMatchObject({ SubState: 'running', NRestarts: '1' });
  expect(await rig.guest()).toMatchObject({ release, starts: before.starts + 1, isInService: true });
  expect(await journal(rig.host, `UNIT=${UNIT}`, '--grep=^Stopping')).toHaveLength(before.starts);
  expect(run.cards).toHaveLength(1);
});

test('a host reboots after its guest is drained, and the guest comes back', async () => {
  await rig.moveShopToWorker1();
  const bootId = () => rig.host.run(sh`cat /proc/sys/kernel/random/boot_id`);
  const before = { guest: await rig.guest(), bootId: await bootId(), other: await rig.node('worker-2') };

  const run = await rig.start('/host reboot host:host-a');
  await run.confirm();
  await run.ends('succeeded');

  expect(await bootId()).not.toBe(before.bootId);
  expect(JSON.parse(await rig.host.run(sh`journalctl --list-boots --output=json`))).toHaveLength(2);
  expect(await journal(rig.host, '--boot=-1', 'UNIT=reboot.target')).toHaveLength(1);
  const { booted, release, starts } = before.guest;
  expect(await rig.guest()).toMatchObject({ booted, release, starts: starts + 1, isInService: true });
  expect((await rig.untilShopServes()).map(({ node }) => node)).toEqual(['worker-2', 'worker-2']);
  expect(await rig.node('worker-2')).toEqual(before.other);
});

test("a broken release rolls back, and quotes that boot's error from the journal", async () => {
  const before = await rig.guest();
  const earlierErrors = await journal(rig.host, '--boot', `--unit=${UNIT}`, '--grep=: E\\d{4} ');
  // Kubernetes 1.27 dropped this flag.
  await rig.flake.release('worker-1', ['--container-runtime=remote']);
  const run = await rig.start('/deploy guest:worker-1');
  await run.confirm();
  await eventually("the kubelet's error", () => journal(rig.host, `--unit=${UNIT}`, '--grep=unknown flag'));
  const { InvocationID } = await unitState(rig.host, UNIT);
  const { content } = await run.ends('rolled-back');

  const { current, booted, starts } = before;
  expect(await rig.guest()).toMatchObject({ current, booted, starts: starts + 2, isInService: true });
  expect(await rig.inGuest('cat /etc/release')).toContain(`VERSION=${before.release}\n`);

  // The journal has terminal codes in front of the error, and other errors from the boots before.
  const said = await rig.host.run(sh`journalctl --output=cat _SYSTEMD_INVOCATION_ID=${InvocationID}`);
  expect(said.split('\n').find((line) => line.includes('unknown flag'))).toContain('\x1b[!p');
  expect(earlierErrors).not.toEqual([]);
  const quoted = /```\n([\s\S]*?)\n```/.exec(content)[1].split('\n');
  expect(quoted).toContainEqual(
    expect.stringMatching(/^\[ *[\d.]+\] kubelet\[\d+\]: .*unknown flag: --container-runtime/),
  );
  expect(quoted.join(' ')).not.toMatch(/\p{Cc}|\[[!?][\d;]*[a-z]|\[[\d;]+[mHn]|\]104/u);
  const ofThatBoot = stripVTControlCharacters(said);
  expect(quoted.filter((line) => !ofThatBoot.includes(line))).toEqual([]);
});

test('a change that hangs is ended on the host, and the run resumes once it is cleared', async () => {
  await rig.editConfig({ 'runs.changeTimeout': '45s' });
  await rig.bot.run(sh`systemctl restart slipway`);
  await rig.untilBotAnswers();
  // As when the guest's storage is slow to mount: systemctl waits for the unit's job.
  await rig.host.write(
    `/etc/systemd/system/${UNIT}.d/hang.conf`,
    "[Service]\nTimeoutStartSec=infinity\nExecStartPre=sh -c 'until [ -e /run/mounted ]; do sleep 1; done'\n",
  );
  await rig.host.run(sh`systemctl daemon-reload`);
  const before = await rig.guest();
  const release = await rig.flake.release('worker-1');

  const run = await rig.start('/deploy guest:worker-1');
  await run.confirm();
  const { content } = await run.ends('needs-attention');
  expect(content).toContain('still running after 45s');
  expect(await unitState(rig.host, UNIT)).toMatchObject({ SubState: 'start-pre' });
  expect(await rig.host.attempt(sh`pgrep --list-full --exact systemctl`)).toMatchObject({
    code: 1,
    stdout: '',
  });
  await rig.host.run(sh`flock --nonblock /var/lib/slipway-changes/lock true`);
  expect(await rig.node('worker-1')).toMatchObject({ cordoned: true });

  await rig.host.run(sh`touch /run/mounted`);
  await eventually('the start', async () => (await unitState(rig.host, UNIT)).SubState === 'running');
  await rig.discord.command('admin', `/runs resume id:${run.id}`);
  await eventually('the run to end', () => run.confirmWhatIsAsked());
  await run.ends('succeeded');
  expect(await rig.guest()).toMatchObject({ release, starts: before.starts + 1, isInService: true });
});

test('systemd stops the bot and its Redis cleanly, and leaves it stopped after a wrong config', async () => {
  await rig.bot.run(sh`systemctl stop slipway`);
  expect(await unitState(rig.bot, 'slipway')).toMatchObject({ Result: 'success', ExecMainStatus: '0' });
  expect(await journal(rig.bot, '--unit=slipway', '--grep=Killing process .* .redis-server')).toHaveLength(1);

  await rig.editConfig({ 'clusters.lab.allowChange': true });
  await rig.bot.run(sh`systemctl start slipway`);
  await until(
    'the bot to give up',
    async () => (await unitState(rig.bot, 'slipway')).ActiveState === 'failed',
  );
  expect(await unitState(rig.bot, 'slipway')).toMatchObject({ ExecMainStatus: '2', NRestarts: '0' });
  expect(await journal(rig.bot, '--unit=slipway', '--grep=allowChange')).not.toEqual([]);
});

test("the Dockerfile's last stage can deploy, as user 1000 with no Nix daemon, given a Redis", async () => {
  const image = await rig.rig.addMachine('docker');
  const slipway = await playDockerfile(image, rig.rig.site);
  const { config } = rig;
  config.deleteIn(['clusters', 'lab', 'allowChange']);
  config.deleteIn(['runs']);
  config.deleteIn(['discord']);
  await image.write(CONFIG, String(config));
  for (const folder of ['.ssh', '.kube'])
    cpSync(rig.bot.path(`/var/lib/slipway/${folder}`), image.path(`/var/lib/slipway/${folder}`), {
      recursive: true,
    });
  await image.run(sh`chown -R 1000 /var/lib/slipway`);
  const alone = JSON.parse((await slipway('doctor', '--json')).stdout).checks;
  expect(faultsAmong(alone).filter(({ state }) => state === 'failed')).toMatchObject([
    { subject: 'redis', detail: 'redis-server is not on the PATH' },
  ]);

  await rig.bot.run(sh`systemd-run redis-server --bind 127.0.0.1 --dir /tmp --appendonly yes`);
  config.setIn(['redis', 'url'], 'redis://127.0.0.1');
  await image.write(CONFIG, String(config));
  const before = await rig.guest();
  const release = await rig.flake.release('worker-1');
  const { code, stdout, stderr } = await slipway('run', '--yes', '/deploy guest:worker-1');
  expect(code, stdout + stderr).toBe(0);
  const guest = await rig.guest();
  expect(guest).toMatchObject({ release, starts: before.starts + 1, isInService: true });
  expect(statSync(image.path(guest.booted)).uid).toBe(1000);
});

test("a reset starts k3s as systemd would, and a rejoin's URL and token beat the unit's own", async () => {
  await playResetScripts(await rig.rig.addMachine('metal'));
});
