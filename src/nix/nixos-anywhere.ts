import { constants } from 'node:fs';
import { access, lstat, mkdir, readdir, rename, writeFile } from 'node:fs/promises';
import { delimiter, join, relative } from 'node:path';
import { bullets } from '../common/blocks.ts';
import { Refusal, raise } from '../common/errors.ts';
import { MOST_BYTES, readBytes, whyUnreadable } from '../common/file-limits.ts';
import { outputOf, runProgram } from '../common/program.ts';
import { MINUTE, SECOND } from '../common/time.ts';
import type { HostConfig } from '../config/schema.ts';
import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';
import { type ExtraFile, lockOutsIn } from './extra-files.ts';
import { sshWrapperEnv } from './ssh-wrapper.ts';

export type InstallConfig = HostConfig['install'];

export interface Order {
  /** Both are in the local store. Given a flake, it may choose to build the system after the erase. */
  diskoScript: string;
  toplevel: string;
  phases: string[];
  installerPort?: number;
  config: InstallConfig;
  totalMs: number;
  loginMs: number;
}

export const EXIT = { timedOut: 124, lockedOut: 75 };
const SSH_FAILED = 255;

const unreadable = (key: string, path: string) => (error: unknown) =>
  raise(new Refusal(`Can't read ${path}, of install.${key} (${whyUnreadable(error)}). Nothing was erased.`));

const readDiskKey = async (file: string): Promise<Buffer> => readBytes(file, MOST_BYTES.diskKey);

async function checkExtraFiles(folder: string): Promise<void> {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true }).catch(
    unreadable('extraFiles', folder),
  );
  if (entries.length === 0)
    throw new Refusal(`${folder}, of install.extraFiles, is empty. Nothing was erased.`);
  const files: ExtraFile[] = [];
  for (const entry of entries) {
    const path = join(entry.parentPath, entry.name);
    if (entry.isFile()) await access(path, constants.R_OK).catch(unreadable('extraFiles', path));
    const { mode } = await lstat(path).catch(unreadable('extraFiles', path));
    files.push({ path: relative(folder, path), mode, isLink: entry.isSymbolicLink() });
  }
  const [first, ...more] = lockOutsIn(files);
  if (first)
    throw new Refusal(`install.extraFiles could lock the new system's logins out. In ${folder}, ${first}`, {
      details: bullets(more, 6),
    });
}

/** nixos-anywhere opens the extra files only after it has erased the disks. */
export async function checkInstallFiles({ extraFiles, diskEncryptionKeys }: InstallConfig): Promise<void> {
  if (extraFiles) await checkExtraFiles(extraFiles);
  for (const [remote, local] of Object.entries(diskEncryptionKeys)) {
    // It pastes this path into a shell, unquoted.
    if (!/^[\w./-]+$/.test(remote))
      throw new Refusal(
        `The path ${remote} in install.diskEncryptionKeys may have only letters, digits and "./_-".`,
      );
    const key = await readDiskKey(local).catch(unreadable('diskEncryptionKeys', local));
    if (key.length === 0) throw new Refusal(`The disk encryption key ${local} is empty. Nothing was erased.`);
  }
}

export async function checkInstallPrograms({ program }: InstallConfig, signal: AbortSignal): Promise<void> {
  outputOf(await runProgram(['ssh', '-V'], { timeoutMs: 10 * SECOND, signal }), 'ssh');
  outputOf(await runProgram([...program, '--help'], { timeoutMs: 10 * MINUTE, signal }), program.join(' '));
}

function installArguments(
  { diskoScript, toplevel, phases, installerPort, config }: Order,
  { name, settings }: SshClient,
): string[] {
  return [
    ...['--store-paths', diskoScript, toplevel, '--build-on', 'local', '--phases', phases.join(',')],
    ...['--target-host', `${settings.user}@${name}`, '--ssh-port', String(settings.port)],
    ...['--post-kexec-ssh-port', String(installerPort ?? settings.port)],
    '--copy-host-keys',
    ...(config.extraFiles ? ['--extra-files', config.extraFiles] : []),
    ...Object.entries(config.diskEncryptionKeys).flatMap((pair) => ['--disk-encryption-keys', ...pair]),
  ];
}

/**
 * nixos-anywhere puts `StrictHostKeyChecking=no` ahead of any `--ssh-option`, and in ssh the first value wins. So
 * this `ssh` puts the pinned key ahead of that. The user and the port stay its own, as it changes both after kexec.
 * It also retries a login for ever, so this `ssh` ends it once every connection has failed for `loginMs`.
 */
function pinnedSsh(options: string[], folder: string, loginMs: number): Script {
  const first = options.filter((option) => !/^(User|Port)=/.test(option)).flatMap((option) => ['-o', option]);
  return sh`
    PATH=${process.env.PATH ?? ''}
    ssh -F /dev/null ${first} "$@"
    code=$? since=${folder}/failing-since
    if [ $code != ${SSH_FAILED} ]; then rm -f "$since"; exit $code; fi
    [ -s "$since" ] || date +%s > "$since"
    if [ $(($(date +%s) - $(cat "$since"))) -ge ${Math.ceil(loginMs / SECOND)} ]; then
      : > ${folder}/locked-out
      kill "$SLIPWAY_TIMEOUT_PID"
    fi
    exit $code`;
}

export async function installCommand(
  order: Order,
  machine: SshClient,
  { stateDir, folder }: { stateDir: string; folder: string },
): Promise<{ script: Script; env: NodeJS.ProcessEnv }> {
  const { options, env } = await machine.openSsh();
  await mkdir(folder, { recursive: true, mode: 0o700 });
  // Renamed into place, since an earlier worker's call may still be reading it.
  const text = `#!/bin/sh${pinnedSsh(options, folder, order.loginMs).text}\n`;
  await writeFile(join(folder, 'ssh.new'), text, { mode: 0o700 });
  await rename(join(folder, 'ssh.new'), join(folder, 'ssh'));
  const argv = [...order.config.program, ...installArguments(order, machine)];
  const path = `${folder}${delimiter}${process.env.PATH}`;
  return {
    script: sh`
      rm -f ${folder}/failing-since ${folder}/locked-out
      sh -c 'export SLIPWAY_TIMEOUT_PID=$$; exec timeout "$@"' sh ${Math.ceil(order.totalMs / SECOND)} ${argv} < /dev/null && exit
      code=$?
      [ ! -e ${folder}/locked-out ] || code=${EXIT.lockedOut}
      exit $code`,
    // Its `nix copy` would take a login's greeting for Nix's protocol.
    env: { ...env, ...(await sshWrapperEnv(stateDir, machine.paths.nix, path)) },
  };
}

export const latestStepIn = (log: string): string | undefined =>
  [...log.matchAll(/^### (.*) ###$/gm)].at(-1)?.[1];
