import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { generateKey } from '../../lab/machine/ssh-access.ts';
import { useLab } from '../support/lab.ts';
import { harvester, k3s, metal, server, worker } from '../support/topologies.ts';

const ending = async (lab, command, state) => (await (await lab.start(command)).ends(state)).content;

describe('a host of microVMs', () => {
  const lab = useLab(k3s(server(1), worker(1), worker(2)));
  const enable = (settings = {}) =>
    lab.restartBot((config) => Object.assign(config.hosts['host-b'].install, { enabled: true }, settings));
  const erasures = () => lab.fleet.hardware('host-b').erasures;

  test('it is for admins, off by default, and refused while the machine is in use', async () => {
    expect((await lab.ask('/host install host-b', 'operator')).content).toContain('needs the admin role');
    expect(await ending(lab, '/host install host-b', 'refused')).toContain('install.enabled');
    expect((await lab.ask('/host install host-b phases:disko')).content).toContain('must include install');
    await enable();
    expect(await ending(lab, '/host install host-b', 'refused')).toMatch(
      /running guest worker-2[\s\S]*the Node worker-2/,
    );
    expect(await ending(lab, '/host install host-b retire:lab', 'refused')).toContain(
      'Only a single-node cluster',
    );
    expect(await lab.terminal('/node remove worker-2')).toMatchObject({ state: 'succeeded' });
    expect(await ending(lab, '/host install host-b phases:disko,install', 'refused')).toContain(
      "does not run NixOS's installer",
    );
    await lab.pretendToRunOn('host-b', async () =>
      expect(await ending(lab, '/host install host-b', 'refused')).toContain('would be erased with it'),
    );
    expect(await ending(lab, '/host install host-b host-key:SHA256:another', 'refused')).toContain(
      'not the one given',
    );
    expect(erasures()).toBe(0);
  });

  test('files are checked before anything is erased, and a new system with a key of its own is asked about', async () => {
    const host = lab.fleet.machine('host-b');
    const [extraFiles, key, remoteKey] = [
      `${lab.dir}/extra`,
      `${lab.dir}/disk.key`,
      host.path('tmp/disk.key'),
    ];
    await enable({ extraFiles, diskEncryptionKeys: { [remoteKey]: key } });
    expect(await ending(lab, '/host install host-b', 'refused')).toContain('install.extraFiles');
    mkdirSync(`${extraFiles}/etc/ssh`, { recursive: true, mode: 0o755 });
    await generateKey(lab.lab.site, `${extraFiles}/etc/ssh/ssh_host_ed25519_key`);
    writeFileSync(key, 'open sesame');

    const first = await lab.start('/host install host-b');
    await first.confirm();
    const consent = await first.prompt();
    expect(consent.content).toMatch(
      /nvme0n1 · 476.9 GiB[\s\S]*worker-2\/var.img[\s\S]*"host-b"[\s\S]*left alone[\s\S]*sda/,
    );
    rmSync(key);
    await first.confirm({ prompt: consent, typed: 'host-b' });
    expect((await first.ends('refused')).content).toContain('install.diskEncryptionKeys');
    expect(erasures()).toBe(0);

    writeFileSync(key, 'open sesame');
    const images = lab.images('worker-2');
    const run = await lab.start('/host install host-b');
    await run.confirm();
    await run.confirm({ typed: 'host-b' });
    expect((await run.confirm()).content).toContain("It is not the installer's");
    expect((await run.ends('succeeded')).content).toContain('worker-2: running');
    expect(erasures()).toBe(1);
    expect(readFileSync(remoteKey, 'utf8')).toBe('open sesame');
    expect(lab.images('worker-2')).not.toEqual(images);
    expect((await lab.ask('/guest list')).content).toContain('worker-2: current');
  });

  test("--yes never accepts an installer's key, and nixos-anywhere talks only to the key that was approved", async () => {
    await expect.poll(async () => (await lab.node('worker-2')).ready).toBe(true);
    expect(await lab.terminal('/node remove worker-2')).toMatchObject({ state: 'succeeded' });
    const [hardware, host] = [lab.fleet.hardware('host-b'), lab.fleet.machine('host-b')];
    hardware.hasStickIn = true;
    await hardware.reboot();
    expect(await lab.terminal('/host install host-b')).toMatchObject({ state: 'cancelled' });

    const impostor = `${lab.dir}/impostor`;
    await generateKey(lab.lab.site, impostor);
    const swapKeyFirst = `[ "$3" = --help ] || cp ${impostor} ${host.path('etc/host_key')}; exec "$@"`;
    await lab.restartBot(({ hosts }, cluster) => {
      const { install } = hosts['host-b'];
      Object.assign(install, {
        enabled: true,
        program: ['sh', '-c', swapKeyFirst, 'sh', ...install.program],
      });
      cluster.timeouts.reboot = '3s';
    });
    const run = await lab.start('/host install host-b');
    await run.confirm();
    await run.confirm();
    await run.confirm({ typed: 'host-b' });
    expect((await run.ends('needs-attention')).content).toContain('Host key verification failed');
    expect(erasures()).toBe(1);
    await lab.ask(`/runs cancel ${run.id}`);
  });

  test('a resume after a failed install erases again only after a new typed confirmation', async () => {
    const once = `${lab.dir}/failed-once`;
    const failAfterFirst = `[ "$3" = --help ] || [ -e ${once} ] || { "$@"; : > ${once}; exit 1; }; exec "$@"`;
    await enable({
      program: ['sh', '-c', failAfterFirst, 'sh', ...lab.lab.config().hosts['host-b'].install.program],
    });
    const run = await lab.start('/host install host-b');
    await run.confirm();
    await run.confirm();
    await run.confirm({ typed: 'host-b' });
    await run.ends('needs-attention');
    expect(erasures()).toBe(2);

    await lab.ask(`/runs resume ${run.id}`);
    const asked = await run.prompt();
    expect(asked.content).toMatch(/Erase host-b\?[\s\S]*starts the install over/);
    await run.press(asked, 'Leave it');
    expect((await run.ends('needs-attention')).content).toContain('nothing more was tried');
    expect(erasures()).toBe(2);

    await lab.ask(`/runs resume ${run.id}`);
    await run.confirm({ typed: 'host-b' });
    await run.confirm();
    expect(erasures()).toBe(3);
  });
});

describe('a single-node Harvester', () => {
  const lab = useLab({ ...harvester(metal('tower', 'server')), toInstall: ['tower'] });

  test('is kept while a second cluster that it touches is closed, or has a Node in one of its VMs', async () => {
    // The same API under a second name stands in for a cluster that runs in the VM.
    const withSecond = (allowChanges) =>
      lab.terminal('/host install tower retire:second', {
        adjust: (config, cluster) => {
          const { distribution, kubeconfig, flake } = cluster;
          config.clusters.second = { distribution, kubeconfig, flake, allowChanges };
        },
      });
    expect(await withSecond(false)).toMatchObject({
      state: 'refused',
      stderr: expect.stringContaining('second is read-only'),
    });
    const vm = await lab.addVm({ name: 'tower', on: 'tower' });
    expect(await withSecond(true)).toMatchObject({
      state: 'refused',
      stderr: expect.stringContaining('VM default/tower is the Node tower of lab'),
    });
    expect(await lab.vm('tower')).toEqual(vm);
    await lab.kubectl('delete', 'virtualmachine', 'tower');
    await expect.poll(() => lab.vm('tower')).toBeUndefined();
  });

  test('is erased only when it is retired by name, and is then no longer watched', async () => {
    expect(await ending(lab, '/host install tower', 'refused')).toMatch(
      /the Node tower[\s\S]*etcd member[\s\S]*retire option/,
    );
    // A real install takes minutes, which is many looks of the watch.
    const slowly = '"$@" || exit; [ "$3" = --help ] || sleep 8';
    await lab.restartBot(({ clusters }) => {
      const { install } = clusters.lab.nodes.tower;
      install.program = ['sh', '-c', slowly, 'sh', ...install.program];
    });
    const run = await lab.start('/host install tower retire:lab');
    await run.confirm();
    expect((await run.confirm({ typed: 'tower' })).content).toContain('the running VMs default/wiki');
    await run.ends('succeeded');
    expect(lab.systemOf('tower').running).toBe(await lab.flake.buildSystem('tower'));
    expect(existsSync(lab.fleet.machine('tower').paths.rancher)).toBe(false);
    expect((await lab.ask('/etcd snapshots')).content).toContain(run.id);
    await new Promise((resolve) => setTimeout(resolve, 8000));
    expect(lab.notices).toEqual([]);
  });
});
