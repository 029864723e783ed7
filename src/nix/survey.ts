import { z } from 'zod';
import { Refusal } from '../common/errors.ts';
import type { SshClient } from '../ssh/client.ts';
import { parseFields, type Script, sh } from '../ssh/shell.ts';
import { readMicrovm } from './microvm.ts';

// A machine that is about to be erased, as it describes itself.

const disksSchema = z.object({
  blockdevices: z.array(
    z.object({
      name: z.string(),
      type: z.string(),
      size: z.coerce.number(),
      model: z.string().nullable(),
      serial: z.string().nullable(),
    }),
  ),
});
export type Disk = z.output<typeof disksSchema>['blockdevices'][number];

export interface Survey {
  hostname: string;
  machineId: string;
  bootId: string;
  /** It runs NixOS's installer, from a stick or after kexec. */
  isInstaller: boolean;
  /** k3s or RKE2 has its data folder there. */
  hasNodeData: boolean;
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

const listDisks = (devices: string[]): Script =>
  sh`lsblk --json --bytes --nodeps --output NAME,TYPE,SIZE,MODEL,SERIAL ${devices}`;
const parseDisks = (json: string): Disk[] => disksSchema.parse(JSON.parse(json)).blockdevices;

async function diskAt(machine: SshClient, device: string): Promise<Disk[]> {
  const { code, stdout } = await machine.run(listDisks([device]));
  if (code !== 0)
    throw new Refusal(`The flake's disko layout names ${device}, and ${machine.name} has no such disk.`);
  return parseDisks(stdout);
}

export async function surveyMachine(machine: SshClient, devices: string[]): Promise<Survey> {
  const { etc, bootId, microvms, rancher } = machine.paths;
  const output = await machine.output(
    'Looking at the machine',
    sh`
      set -e
      echo "Hostname=$(uname -n)"
      echo "MachineId=$(cat ${etc}/machine-id 2> /dev/null)"
      echo "BootId=$(cat ${bootId})"
      if ${isInstaller(machine)}; then echo Installer=yes; fi
      if [ -d ${rancher}/k3s ] || [ -d ${rancher}/rke2 ]; then echo NodeData=yes; fi
      printf '\0'; ${listDisks([])}
      printf '\0'
      [ -d ${microvms} ] || exit 0
      cd ${microvms}
      find . -mindepth 1 -maxdepth 2 \( -type d ! -path './*/*' -o -type f \( -name '*.img' -o -name '*.qcow2' -o -name '*.raw' \) \) -print`,
  );
  const [own = '', all = '', files = ''] = output.split('\0');
  const fields = parseFields(own);
  const found = files
    .split('\n')
    .filter(Boolean)
    .map((path) => path.slice(2))
    .sort();
  const guests = found.filter((path) => !path.includes('/'));
  const states = await Promise.all(guests.map((guest) => readMicrovm(machine, guest)));
  const erased = (await Promise.all(devices.map((device) => diskAt(machine, device)))).flat();
  return {
    hostname: fields.Hostname ?? '',
    machineId: fields.MachineId ?? '',
    bootId: fields.BootId ?? '',
    isInstaller: fields.Installer === 'yes',
    hasNodeData: fields.NodeData === 'yes',
    erased,
    spared: parseDisks(all).filter(
      ({ name, type }) => type === 'disk' && !erased.some((disk) => disk.name === name),
    ),
    images: found.filter((path) => path.includes('/')),
    runningGuests: guests.filter((_, index) => !states[index]?.isStopped),
  };
}
