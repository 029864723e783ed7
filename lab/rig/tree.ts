import { createHash } from 'node:crypto';
import { copyFile, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { packageFile } from '../../src/common/package-file.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { condaEnvironment } from '../tools/conda.ts';
import { unpackFromDebian } from '../tools/debian.ts';
import { installOnce } from '../tools/install-once.ts';
import { DEBIAN_KEYRING, debianMirror } from '../tools/trixie.ts';

/** Debian 13, from which every machine of the rig boots. */
export interface Image {
  /** The root folder, for containers. */
  tree: string;
  /** The same files as a disk, for guests. */
  disk: string;
}

const PACKAGES = {
  everywhere: 'systemd systemd-sysv dbus libpam-systemd openssh-server sudo fish git procps iproute2',
  rig: 'systemd-container e2fsprogs',
  bot: 'nodejs redis-server ca-certificates',
  hosts: 'nix-bin nix-setup-systemd qemu-system-x86 socat',
  guests: 'linux-image-cloud-amd64 tiny-initramfs kmod containerd containernetworking-plugins busybox-static',
};
const KUBELET = 'kubernetes-node=1.34';
const GUEST_INIT = 'usr/local/sbin/guest-init';
/** Packages enable their services, and each machine enables only those that it needs. */
const UNWANTED = ['multi-user', 'timers', 'getty', 'sysinit'].map(
  (target) => `etc/systemd/system/${target}.target.wants`,
);

export const rigFile = (path: string): string => packageFile(`lab/rig/files/${path}`);

/** Runs one of the tree's programs on this machine, with the tree's own libraries. */
export function fromTree(tree: string, program: string): string[] {
  const libraries = join(tree, 'usr/lib/x86_64-linux-gnu');
  const loader = join(libraries, 'ld-linux-x86-64.so.2');
  return [loader, '--library-path', `${libraries}:${libraries}/systemd`, join(tree, program)];
}

async function run(what: string, argv: string[], env?: NodeJS.ProcessEnv): Promise<string> {
  const tied = ['setpriv', '--pdeathsig', 'KILL', ...argv];
  return outputOf(await runProgram(tied, { env, timeoutMs: 30 * MINUTE }), what);
}

/** mmdebstrap runs apt with a config of its own, which has no proxy. */
async function aptProxies(): Promise<NodeJS.ProcessEnv> {
  const proxies: NodeJS.ProcessEnv = {};
  for (const scheme of ['http', 'https']) {
    const proxy = await run('apt-config', [
      'apt-config',
      'dump',
      '--format=%v%n',
      `Acquire::${scheme}::Proxy`,
    ]);
    if (proxy.includes('://')) proxies[`${scheme}_proxy`] = proxy.split('\n')[0];
  }
  return proxies;
}

async function bootstrap(tree: string, packages: string[]): Promise<void> {
  const bin = await unpackFromDebian({
    packages: ['mmdebstrap'],
    programs: { mmdebstrap: 'usr/bin/mmdebstrap' },
    libraryFolders: [],
    otherwise: 'The rig builds its image with apt, so it runs on Debian only.',
  });
  const mirror = await debianMirror();
  console.error(`Installing Debian 13 into ${tree}, which takes some minutes…`);
  // It mounts /proc and /dev in the tree. In a mount namespace, no kill can leave them there.
  const confined = [
    'unshare',
    '--mount',
    '--pid',
    '--uts',
    '--ipc',
    '--fork',
    '--kill-child',
    '--mount-proc',
  ];
  await run(
    'mmdebstrap',
    [
      ...['--bounding-set', '-sys_boot,-sys_module,-sys_time', ...confined, join(bin, 'mmdebstrap')],
      ...['--mode=root', '--variant=apt', '--dpkgopt=force-unsafe-io', `--include=${packages.join(',')}`],
      ...['trixie', tree, `deb [signed-by=${DEBIAN_KEYRING}] ${mirror} trixie main`],
    ],
    await aptProxies(),
  );
}

/** Builds the image once for each recipe. It needs root and the network. */
export async function ensureImage(): Promise<Image> {
  const packages = Object.values(PACKAGES).flatMap((names) => names.split(' '));
  const recipe = [packages, KUBELET, UNWANTED, await readFile(rigFile(`tree/${GUEST_INIT}`), 'utf8')];
  const hash = createHash('sha256').update(JSON.stringify(recipe)).digest('hex').slice(0, 8);
  const imageIn = (folder: string): Image => ({
    tree: join(folder, 'tree'),
    disk: join(folder, 'guest.img'),
  });
  const folder = await installOnce(`rig-image-${hash}`, async (fresh) => {
    const { tree, disk } = imageIn(fresh);
    // The tree has set-uid programs, which this machine's users have no business running.
    await mkdir(fresh, { mode: 0o700 });
    const kubelet = join(await condaEnvironment([KUBELET]), 'kubelet');
    await bootstrap(tree, packages);
    await copyFile(kubelet, join(tree, 'usr/local/bin/kubelet'));
    await mkdir(dirname(join(tree, GUEST_INIT)), { recursive: true });
    await writeFile(join(tree, GUEST_INIT), await readFile(rigFile(`tree/${GUEST_INIT}`)), { mode: 0o755 });
    for (const path of UNWANTED) await rm(join(tree, path), { recursive: true, force: true });
    await writeFile(join(tree, 'etc/resolv.conf'), '');
    await run('mke2fs', [...fromTree(tree, 'usr/sbin/mke2fs'), '-q', '-t', 'ext4', '-d', tree, disk, '2G']);
  });
  return imageIn(folder);
}
