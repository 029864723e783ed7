import { Refusal, raise } from '../common/errors.ts';
import type { SshClient } from '../ssh/client.ts';
import { parseFields, type Script, sh } from '../ssh/shell.ts';
import { type Disk, readDiskAt, readDisks } from './disks.ts';
import { readMicrovm } from './microvm.ts';

// A machine that is about to be erased, as it describes itself.

export interface Survey {
  hostname: string;
  /** As `uname -m` prints it. */
  architecture: string;
  machineId: string;
  bootId: string;
  /** It runs NixOS's installer, from a stick or after kexec. */
  isInstaller: boolean;
  /** k3s or RKE2 has its data folder there. */
  hasNodeData: boolean;
  /** One for each device of the layout, in its order. */
  erased: Disk[];
  spared: Disk[];
  /** As `guest/file`. An installer has not mounted the disks, and sees none. */
  images: string[];
  runningGuests: string[];
}

const isInstaller = (machine: SshClient): Script =>
  sh`grep -Eq '^VARIANT_ID="?installer"?$' ${machine.paths.etc}/os-release 2> /dev/null`;

export const rebootIfInstaller = (machine: SshClient): Script =>
  sh`if ${isInstaller(machine)}; then systemctl reboot; fi`;

export async function runsInstaller(machine: SshClient): Promise<boolean> {
  return (
    (await machine.output('Looking at the machine', sh`if ${isInstaller(machine)}; then echo yes; fi`)) !== ''
  );
}

/** The new system has another host ID than the installer, and may refuse a pool that is still marked as in use. */
export const EXPORT_POOLS = sh`
  command -v zpool > /dev/null && [ -n "$(zpool list -H -o name)" ] || exit 0
  if mountpoint -q /mnt; then umount -R /mnt; fi
  swapoff -a
  zpool export -a
  [ -z "$(zpool list -H -o name)" ] || { echo 'a pool is still imported'; exit 1; }
  echo exported`;

async function diskAt(machine: SshClient, device: string): Promise<Disk> {
  return (
    (await readDiskAt(machine, device)) ??
    raise(new Refusal(`The flake's disko layout names ${device}, and ${machine.name} has no such disk.`))
  );
}

export async function surveyMachine(machine: SshClient, devices: string[]): Promise<Survey> {
  const { etc, bootId, microvms, rancher } = machine.paths;
  const output = await machine.output(
    'Looking at the machine',
    sh`
      set -e
      echo "Hostname=$(uname -n)"
      echo "Architecture=$(uname -m)"
      echo "MachineId=$(cat ${etc}/machine-id 2> /dev/null)"
      echo "BootId=$(cat ${bootId})"
      if ${isInstaller(machine)}; then echo Installer=yes; fi
      if [ -d ${rancher}/k3s ] || [ -d ${rancher}/rke2 ]; then echo NodeData=yes; fi
      printf '\0'
      [ -d ${microvms} ] || exit 0
      cd ${microvms}
      find . -mindepth 1 -maxdepth 2 \( -type d ! -path './*/*' -o -type f \( -name '*.img' -o -name '*.qcow2' -o -name '*.raw' \) \) -print`,
  );
  const [own = '', files = ''] = output.split('\0');
  const fields = parseFields(own);
  const found = files
    .split('\n')
    .filter(Boolean)
    .map((path) => path.slice(2))
    .sort();
  const guests = found.filter((path) => !path.includes('/'));
  const states = await Promise.all(guests.map((guest) => readMicrovm(machine, guest)));
  const erased = await Promise.all(devices.map((device) => diskAt(machine, device)));
  return {
    hostname: fields.Hostname ?? '',
    architecture: fields.Architecture ?? '',
    machineId: fields.MachineId ?? '',
    bootId: fields.BootId ?? '',
    isInstaller: fields.Installer === 'yes',
    hasNodeData: fields.NodeData === 'yes',
    erased,
    spared: (await readDisks(machine)).filter(({ name }) => !erased.some((disk) => disk.name === name)),
    images: found.filter((path) => path.includes('/')),
    runningGuests: guests.filter((_, index) => !states[index]?.isStopped),
  };
}
