import { constants } from 'node:fs';
import { access, mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, Refusal, raise } from '../common/errors.ts';
import { outputOf, runProgram } from '../common/program.ts';
import { MINUTE, SECOND } from '../common/time.ts';
import type { HostConfig } from '../config/schema.ts';
import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';

export type InstallConfig = HostConfig['install'];

export interface Order {
  flakeUrl: string;
  attribute: string;
  phases: string[];
  config: InstallConfig;
  timeoutMs: number;
}

/** It takes a bare name, and quotes that itself. */
export function configurationName(attribute: string): string {
  return (
    /^nixosConfigurations\."?([\w.-]+?)"?$/.exec(attribute)?.[1] ??
    raise(
      new Refusal(
        `nixos-anywhere installs only from nixosConfigurations, and the attribute is ${attribute}.`,
      ),
    )
  );
}

const unreadable = (key: string, path: string) => (error: unknown) =>
  raise(new Refusal(`Can't read ${path}, of install.${key} (${codeOf(error)}). Nothing was erased.`));

/** nixos-anywhere opens the extra files only after it has erased the disks. */
export async function checkInstallFiles({ extraFiles, diskEncryptionKeys }: InstallConfig): Promise<void> {
  if (extraFiles) {
    const entries = await readdir(extraFiles, { recursive: true, withFileTypes: true }).catch(
      unreadable('extraFiles', extraFiles),
    );
    if (entries.length === 0)
      throw new Refusal(`${extraFiles}, of install.extraFiles, is empty. Nothing was erased.`);
    for (const entry of entries.filter((candidate) => candidate.isFile())) {
      const path = join(entry.parentPath, entry.name);
      await access(path, constants.R_OK).catch(unreadable('extraFiles', path));
    }
  }
  for (const [remote, local] of Object.entries(diskEncryptionKeys)) {
    // It pastes this path into a shell, unquoted.
    if (!/^[\w./-]+$/.test(remote))
      throw new Refusal(
        `The path ${remote} in install.diskEncryptionKeys may have only letters, digits and "./_-".`,
      );
    const key = await readFile(local).catch(unreadable('diskEncryptionKeys', local));
    if (key.length === 0) throw new Refusal(`The disk encryption key ${local} is empty. Nothing was erased.`);
  }
}

export async function checkInstallPrograms({ program }: InstallConfig, signal: AbortSignal): Promise<void> {
  outputOf(await runProgram(['ssh', '-V'], { timeoutMs: 10 * SECOND, signal }), 'ssh');
  outputOf(await runProgram([...program, '--help'], { timeoutMs: 10 * MINUTE, signal }), program.join(' '));
}

export function installArguments(
  { flakeUrl, attribute, phases, config }: Order,
  { name, settings }: SshClient,
): string[] {
  return [
    ...['--flake', `${flakeUrl}#${configurationName(attribute)}`, '--phases', phases.join(',')],
    ...['--target-host', `${settings.user}@${name}`, '--ssh-port', String(settings.port)],
    '--copy-host-keys',
    ...(config.extraFiles ? ['--extra-files', config.extraFiles] : []),
    ...Object.entries(config.diskEncryptionKeys).flatMap((pair) => ['--disk-encryption-keys', ...pair]),
  ];
}

/**
 * It puts `StrictHostKeyChecking=no` ahead of any `--ssh-option`, and in ssh the first value wins. So it gets an
 * `ssh` that puts the pinned key ahead of that. The user and the port stay its own, as it changes both after kexec.
 */
export async function installCommand(
  order: Order,
  installer: SshClient,
  folder: string,
): Promise<{ script: Script; env: NodeJS.ProcessEnv }> {
  const { options, env } = await installer.openSsh();
  const first = options.filter((option) => !/^(User|Port)=/.test(option)).flatMap((option) => ['-o', option]);
  const wrapper = sh`PATH=$SLIPWAY_PATH; exec ssh -F /dev/null ${first} "$@"`;
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeFile(join(folder, 'ssh'), `#!/bin/sh\n${wrapper.text}\n`, { mode: 0o700 });
  const argv = [...order.config.program, ...installArguments(order, installer)];
  return {
    script: sh`SLIPWAY_PATH=$PATH PATH=${folder}:$PATH timeout ${Math.ceil(order.timeoutMs / SECOND)} ${argv} < /dev/null`,
    env,
  };
}

export const latestStepIn = (log: string): string | undefined =>
  [...log.matchAll(/^### (.*) ###$/gm)].at(-1)?.[1];
