import {
  chmodSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { generateKey } from '../../../lab/machine/ssh-access.ts';
import { PORTS } from '../../../lab/site.ts';
import { useLab } from '../../support/lab.ts';
import { etcdOnly } from '../../support/topologies.ts';

// An install that goes wrong strands its machine, so each test takes one of its own.
const SPARES = Array.from({ length: 14 }, (_, n) => `spare-${n}`);

const lab = useLab(
  { ...etcdOnly({ name: 'dns', role: 'none', host: 'host-a' }), toInstall: SPARES },
  (config) => {
    config.clusters.lab.watch.enabled = false;
  },
);

function edit(file, change) {
  const before = readFileSync(file, 'utf8');
  expect(change(before)).not.toBe(before);
  writeFileSync(file, change(before));
  return () => writeFileSync(file, before);
}

describe('an install', () => {
  const unused = [...SPARES];
  let name;
  let machine;
  let hardware;
  let firstBoot;
  let restoreFlake;

  beforeEach(() => {
    name = unused.shift();
    [machine, hardware] = [lab.fleet.machine(name), lab.fleet.hardware(name)];
    firstBoot = machine.bootId;
  });
  afterEach(() => {
    restoreFlake?.();
    restoreFlake = undefined;
  });

  function editFlake(change) {
    restoreFlake = edit(join(lab.flake.dir, 'flake.nix'), change);
  }

  /** As a Slipway of its own, which confirms whatever it is asked. */
  async function install({ options = '', adjust = () => {}, ...keys } = {}) {
    await lab.flake.release(name, 'good');
    return await lab.terminal(`/host install ${name} ${options}`, {
      adjust(config, cluster) {
        const host = lab.fleet.machine(name);
        config.hosts[name] = {
          address: host.address,
          paths: host.paths,
          install: { ...config.hosts['host-a'].install, enabled: true, ...keys },
        };
        Object.assign(cluster.timeouts, { build: '40s', copy: '30s', reboot: '12s' });
        adjust(config, cluster);
      },
    });
  }

  async function bootStick() {
    hardware.hasStickIn = true;
    await hardware.reboot();
    hardware.hasStickIn = false;
    firstBoot = machine.bootId;
    const { site } = lab.lab;
    return `host-key:${(await site.run([site.tool('ssh-keygen'), '-lf', machine.path('etc/host_key')])).split(' ')[1]}`;
  }

  function expectUntouched({ state, stderr }, expectedState, reason) {
    expect({ erased: hardware.disks.erased, boot: machine.bootId }, stderr).toEqual({
      erased: [],
      boot: firstBoot,
    });
    expect([state, stderr]).toEqual([expectedState, expect.stringMatching(reason)]);
  }

  async function expectInstalled({ state, stderr }, disk = `nvme-LAB_SSD_${name}`) {
    expect(state, stderr).toBe('succeeded');
    expect(hardware.disks.erased).toEqual([disk]);
    expect(lab.systemOf(name).running).toBe(await lab.flake.buildSystem(name));
  }

  function useTwoSataDisks(serials) {
    const [disk] = hardware.disks.all;
    hardware.disks.all = [
      { ...disk, name: 'sda', serial: serials[0] },
      { ...disk, name: 'sdb', serial: serials[1], id: 'ata-photos' },
    ];
    hardware.disks.swapInInstaller = true;
  }
  const nameSda = (text) => text.replace(/\/dev\/disk\/by-id\/nvme-LAB_SSD_\$\{name\}/g, '/dev/sda');

  test('erases nothing when sda is another disk in the installer, and boots the old system again', async () => {
    useTwoSataDisks(['SYSTEM', 'PHOTOS']);
    editFlake(nameSda);
    const { state, stderr } = await install();
    expect(hardware.disks.erased).toEqual([]);
    expect([state, stderr]).toEqual(['rolled-back', expect.stringMatching(/\/dev\/sda is now .*PHOTOS/)]);
    expect(machine.bootId).not.toBe(firstBoot);
    expect(readFileSync(machine.path('etc/os-release'), 'utf8')).not.toContain('installer');
  });

  test('does not begin when the disk to erase could not be told from its twin', async () => {
    useTwoSataDisks([null, null]);
    editFlake(nameSda);
    expectUntouched(await install(), 'refused', /can't be told from/);
  });

  test('follows a by-id name through the swap, from a login that is not root to an installer on another port', async () => {
    useTwoSataDisks(['SYSTEM', 'PHOTOS']);
    await expectInstalled(
      await install({ options: 'phases:kexec,disko,install', user: lab.lab.ssh.notRoot }),
    );
  });

  test('builds before it erases, when the machine is its own builder', async () => {
    hardware.architecture = 'riscv64';
    editFlake((text) =>
      text.replace(/(toplevel = )make ("nixos-system)/, (_, before, after) => {
        const foreign = 'derivation { inherit name; system = "riscv64-linux"; builder = "/bin/sh"; }';
        return `${before}(name: script: ${foreign}) ${after}`;
      }),
    );
    const adjust = (_, cluster) => Object.assign(cluster.flake, { buildOn: 'host' });
    expectUntouched(await install({ adjust }), 'failed', new RegExp(`build of ${name} failed on ${name}`));
  });

  test('installs what the machine has built for itself, behind a forwarded port', async () => {
    hardware.installer.port = PORTS.ssh;
    const adjust = (_, cluster) => Object.assign(cluster.flake, { buildOn: 'host' });
    await expectInstalled(await install({ adjust, port: PORTS.ssh }));
    expect(readdirSync(join(machine.paths.gcRoots, 'slipway-builds'))).toContain(name);
  });

  test('does not begin with a system for another processor', async () => {
    hardware.architecture = 'riscv64';
    expectUntouched(await install(), 'refused', /is riscv64/);
  });

  test('does not begin with a host key that is a link', async () => {
    const key = machine.path('etc/ssh/ssh_host_ed25519_key');
    renameSync(key, machine.path('persisted_key'));
    symlinkSync(machine.path('persisted_key'), key);
    expectUntouched(await install(), 'refused', /ssh_host_ed25519_key is a link/);
  });

  test("does not begin on another port than 22, until it is told the installer's", async () => {
    hardware.installer.port = PORTS.ssh;
    expectUntouched(await install({ port: undefined }), 'refused', /install\.port/);
  });

  test("does not begin when Slipway's key would not be carried over", async () => {
    rmSync(machine.path('home/.ssh/authorized_keys'));
    expectUntouched(await install({ user: lab.lab.ssh.notRoot }), 'refused', /authorized_keys/);
  });

  test("does not begin on a stick that root can't log in to", async () => {
    hardware.installer.port = PORTS.ssh;
    hardware.installer.stickUsers = [lab.lab.ssh.notRoot];
    const outcome = await install({ options: await bootStick(), user: lab.lab.ssh.notRoot, port: PORTS.ssh });
    expectUntouched(outcome, 'refused', /as root/);
  });

  test('gives up on an installer that never answers, having erased nothing', async () => {
    const { state, stderr } = await install({ port: PORTS.ssh });
    expect(hardware.disks.erased).toEqual([]);
    expect([state, stderr]).toEqual([
      'needs-attention',
      expect.stringMatching(/could not log in .* 12s[\s\S]*off and on/),
    ]);
  });

  test('exports a ZFS pool before it reboots a stick', async () => {
    hardware.installer.port = PORTS.ssh;
    hardware.disks.makePool = true;
    const outcome = await install({ options: await bootStick(), port: PORTS.ssh });
    expect(hardware.disks.pool).toBe('exported');
    await expectInstalled(outcome);
  });

  test("copies its closures past a login's greeting", async () => {
    edit(machine.path('etc/login'), (text) => text.replace('\n', '\necho Welcome back\n'));
    await expectInstalled(await install());
  });

  test('does not begin with a host key among the extra files that sshd would reject', async () => {
    const extraFiles = join(lab.dir, 'extra');
    const key = join(extraFiles, 'etc/ssh/ssh_host_ed25519_key');
    mkdirSync(join(extraFiles, 'etc/ssh'), { recursive: true, mode: 0o755 });
    await generateKey(lab.lab.site, key);
    chmodSync(key, 0o640);
    expectUntouched(await install({ extraFiles }), 'refused', /ssh_host_ed25519_key.*mode 640/);
  });
});

describe("a host whose Nix is not on sudo's PATH", () => {
  function moveNixTo(folder, isOnLoginPath) {
    const host = lab.fleet.machine('host-a');
    const programs = readdirSync(host.path('bin')).filter((program) => program.startsWith('nix'));
    const move = (from, to) => {
      for (const program of programs) renameSync(join(from, program), join(to, program));
    };
    mkdirSync(folder, { recursive: true });
    move(host.path('bin'), folder);
    onTestFinished(() => move(folder, host.path('bin')));
    if (isOnLoginPath)
      onTestFinished(edit(host.path('etc/login'), (text) => text.replace(' PATH=', ` PATH=${folder}:`)));
  }
  const deploy = async () => {
    await lab.flake.release('dns', 'good');
    return await lab.terminal('/deploy dns', {
      adjust: (_, cluster) => Object.assign(cluster.flake, { builders: { [lab.flake.system]: 'host-a' } }),
    });
  };

  test.each([
    ["only on the login's", true],
    ['on none', false],
  ])('builds and deploys with Nix in its default profile, and %s', async (_, isOnLoginPath) => {
    moveNixTo(lab.fleet.machine('host-a').paths.nix, isOnLoginPath);
    const { state, stderr } = await deploy();
    expect(state, stderr).toBe('succeeded');
    expect(lab.link('dns', 'booted')).toBe(await lab.runnerOf('dns'));
  });

  test('is told which key to set, when Nix is elsewhere', async () => {
    moveNixTo(lab.fleet.machine('host-a').path('opt/nix'), true);
    expect(await deploy()).toMatchObject({ state: 'failed', stderr: expect.stringContaining('paths.nix') });
  });
});
