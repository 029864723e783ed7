import { dirname, join } from 'node:path';
import { Failure, messageOf } from '../../src/common/errors.ts';
import { condaEnvironment } from './conda.ts';
import { unpackFromDebian } from './debian.ts';
import { findOnPath } from './find.ts';
import { unpackFromTrixie } from './trixie.ts';

export interface Tools {
  /** Kubernetes, Redis, OpenSSH, OpenSSL and etcd 3.4. */
  bin: string;
  /** etcd 3.5, or 3.4 where that can't be had. */
  etcdBin: string;
  nixBin: string;
}

export const NIX_PROGRAMS = ['nix', 'nix-store', 'nix-daemon', 'nix-env'];

const CONDA_PACKAGES = [
  'etcd',
  'kubernetes-server=1.34',
  'kubernetes-client=1.34',
  'redis-server',
  'openssh',
  'openssl',
];
const SYSTEM_TOOLS = {
  bash: 'bash',
  git: 'git',
  flock: 'util-linux',
  setsid: 'util-linux',
  setpriv: 'util-linux',
};

async function nixFolder(signal?: AbortSignal): Promise<string> {
  const nix = findOnPath('nix');
  if (nix) return dirname(nix);
  const programs = Object.fromEntries(NIX_PROGRAMS.map((name) => [name, `usr/bin/${name}`]));
  const otherwise = 'The lab needs Nix on the PATH: see https://nixos.org/download.';
  const env = { NIX_LIBEXEC_DIR: 'usr/libexec' };
  return await unpackFromDebian(
    { packages: ['nix-bin'], programs, libraryFolders: ['usr/lib/nix'], env, otherwise },
    signal,
  );
}

/** Clusters run 3.5 or later, and conda-forge stops at 3.4. */
async function newerEtcdFolder(signal?: AbortSignal): Promise<string | undefined> {
  try {
    return join(await unpackFromTrixie(['etcd-server', 'etcd-client'], signal), 'usr/bin');
  } catch (error) {
    signal?.throwIfAborted();
    console.error(`The lab runs etcd 3.4, since it gets 3.5 from Debian only: ${messageOf(error)}`);
    return undefined;
  }
}

/** Installs what is missing, or says how to get it. */
export async function ensureTools(signal?: AbortSignal): Promise<Tools> {
  if (process.platform !== 'linux') throw new Failure('The lab runs on Linux only.');
  for (const [tool, source] of Object.entries(SYSTEM_TOOLS)) {
    if (!findOnPath(tool))
      throw new Failure(`The lab needs ${tool}. Install your distribution's ${source} package.`);
  }
  // In turn, so that a failure of one doesn't leave the other downloading after the program has ended.
  const bin = await condaEnvironment(CONDA_PACKAGES, signal);
  return { bin, etcdBin: (await newerEtcdFolder(signal)) ?? bin, nixBin: await nixFolder(signal) };
}

export async function ensureChromium(): Promise<string> {
  const found = process.env.CHROMIUM ?? findOnPath('chromium', 'chromium-browser', 'google-chrome');
  if (found) return found;
  const otherwise = "The chat page's test needs Chromium on the PATH, or its path in CHROMIUM.";
  const programs = { chromium: 'usr/lib/chromium/chromium' };
  const libraryFolders = [
    'usr/lib/chromium',
    'usr/lib/x86_64-linux-gnu/pulseaudio',
    'usr/lib/aarch64-linux-gnu/pulseaudio',
  ];
  return join(
    await unpackFromDebian({
      packages: ['chromium', 'fonts-noto-color-emoji'],
      programs,
      libraryFolders,
      env: { XDG_DATA_HOME: 'usr/share' },
      otherwise,
    }),
    'chromium',
  );
}

export async function ensureSystemdAnalyze(): Promise<string> {
  const found = findOnPath('systemd-analyze');
  if (found) return found;
  const otherwise = "The systemd unit's test needs systemd-analyze on the PATH.";
  const programs = { 'systemd-analyze': 'usr/bin/systemd-analyze' };
  const libraryFolders = ['usr/lib/x86_64-linux-gnu/systemd', 'usr/lib/aarch64-linux-gnu/systemd'];
  return join(
    await unpackFromDebian({ packages: ['systemd'], programs, libraryFolders, otherwise }),
    'systemd-analyze',
  );
}
