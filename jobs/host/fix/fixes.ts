import { parseDocument, stringify } from 'yaml';
import { z } from 'zod';
import { Refusal } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import { type Disk, readDisks } from '../../../src/nix/disks.ts';
import type { SshClient } from '../../../src/ssh/client.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { Cluster } from '../../world.ts';
import { type Fix, writingFiles } from './fix.ts';
import { podSecurity } from './pod-security.ts';

// The named fixes. Each has the resource name of Harvester's article, so that one which was applied by hand is taken over.

const MODPROBE_FILE = 'modprobe.d/99-disabled-nested-virtualization.conf';
const WWN_RULE_FILE = 'udev/rules.d/59-fake-scsi-wwn-generator.rules';

const hasFile = async (host: SshClient, file: string): Promise<boolean> =>
  (await host.run(sh`test -e ${host.paths.etc}/${file}`)).code === 0;

export async function readNested(host: SshClient): Promise<'on' | 'off' | 'no-kvm'> {
  const script = sh`for file in ${host.paths.sys}/module/kvm_*/parameters/nested; do [ ! -e "$file" ] || cat "$file"; done`;
  const values = (await host.output("Reading KVM's parameters", script)).trim();
  return !values ? 'no-kvm' : /[Y1]/.test(values) ? 'on' : 'off';
}

/** Harvester knows a disk by its WWN, or else by what is written on it. */
export const isInvisible = ({ name, size, wwn, uuid, ptuuid }: Disk): boolean =>
  name.startsWith('sd') && size > 0 && !wwn && !uuid && !ptuuid;

const nestedVirtualisationOff: Fix = {
  title: 'nested virtualisation off',
  resource: 'disabled-nested-virtualization',
  filename: '99-disabled-nested-virtualization.yaml',
  prepare: async () => ({
    contents: writingFiles('Turn nested virtualisation off', {
      [`/etc/${MODPROBE_FILE}`]: 'options kvm_intel nested=0\noptions kvm_amd nested=0\n',
    }),
    effect: 'No VM can then run VMs of its own. That mitigates CVE-2026-53359.',
  }),
  async isInEffect(host) {
    const nested = await readNested(host);
    return nested === 'no-kvm' ? await hasFile(host, MODPROBE_FILE) : nested === 'off';
  },
};

function nicsOf({ name, config }: Cluster): string[] {
  if (config.hostFixes.nics.length > 0) return config.hostFixes.nics;
  throw new Refusal(
    `The config names no NICs. List the physical ones that carry the VMs' traffic in clusters.${name}.hostFixes.nics.`,
  );
}

/** For each of those NICs that the host has, whether both offloads are off. */
async function readOffloads(host: SshClient, nics: string[]): Promise<boolean[]> {
  const shown = await Promise.all(nics.map((nic) => host.run(sh`ethtool -k ${nic}`)));
  return shown
    .filter(({ code }) => code === 0)
    .map(({ stdout }) => stdout.match(/^generic-(receive|segmentation)-offload: off/gm)?.length === 2);
}

const nicOffloadsOff: Fix = {
  title: 'NIC offloads off',
  resource: 'disable-offloads',
  filename: '99_disable_offloads.yaml',
  async prepare(cluster, hosts) {
    const nics = nicsOf(cluster);
    const counts = await Promise.all(hosts.map(async (host) => (await readOffloads(host, nics)).length));
    const without = hosts.filter((_, index) => counts[index] === 0).map(({ name }) => name);
    if (without.length > 0 && without.length === hosts.length)
      throw new Refusal(`No host has a NIC named ${nics.join(' or ')}.`);
    const commands = nics.map((nic) => `/usr/sbin/ethtool -K ${nic} gro off gso off`);
    return {
      contents: stringify({ stages: { network: [{ name: 'Turn GRO and GSO off', commands }] } }),
      effect: `GRO and GSO go off on ${inWords(nics)}. That cures slow traffic between VMs on some Broadcom NICs.`,
      warnings: without.length > 0 ? [`${inWords(without)} has none of those NICs.`] : [],
    };
  },
  async isInEffect(host, { config }) {
    const areOff = await readOffloads(host, config.hostFixes.nics);
    return areOff.length > 0 ? areOff.every(Boolean) : undefined;
  },
};

const WWN_RULE = [
  'ACTION=="add|change", SUBSYSTEM=="block", KERNEL=="sd*[!0-9]"',
  'ENV{ID_SERIAL}=="?*", ENV{ID_WWN}!="?*", ENV{ID_WWN_WITH_EXTENSION}!="?*"',
  'ENV{ID_WWN}="fake.$env{ID_SERIAL}", ENV{ID_WWN_WITH_EXTENSION}="fake.$env{ID_SERIAL}"\n',
].join(', ');

async function findDisks(hosts: SshClient[], fits: (disk: Disk) => boolean): Promise<string[]> {
  const found = hosts.map(async (host) =>
    (await readDisks(host)).filter(fits).map(({ name }) => `${name} of ${host.name}`),
  );
  return (await Promise.all(found)).flat();
}

const diskWwn: Fix = {
  title: 'WWNs for disks that have none',
  resource: 'fake-scsi-wwn-generator',
  filename: '90_fake_scsi_wwn_generator.yaml',
  async prepare(_, hosts) {
    const beyondHelp = await findDisks(hosts, (disk) => isInvisible(disk) && !disk.serial);
    return {
      contents: writingFiles('Give a WWN to disks that have none', { [`/etc/${WWN_RULE_FILE}`]: WWN_RULE }),
      effect: 'A udev rule makes a WWN of each such serial number, so that Harvester lists the disk.',
      warnings: beyondHelp.map((disk) => `${disk} has no serial number either, so the rule can't help it.`),
    };
  },
  async ifRemoved(hosts) {
    const disks = await findDisks(hosts, ({ wwn }) => wwn?.startsWith('fake.') ?? false);
    return [
      'Harvester loses sight of any disk that it knows by such a WWN, and Longhorn of its replicas.',
      ...(disks.length > 0
        ? [`That is ${inWords(disks, disks.length)}. Remove those from Harvester before you reboot.`]
        : []),
    ];
  },
  isInEffect: async (host) =>
    (await hasFile(host, WWN_RULE_FILE)) &&
    (await readDisks(host)).every((disk) => !isInvisible(disk) || !disk.serial),
};

const usersSchema = z.object({ users: z.array(z.object({ name: z.string() })) });
const usersIn = (contents = ''): string[] =>
  usersSchema.safeParse(parseDocument(contents).toJS()).data?.users.map(({ name }) => name) ?? [];

const sshUser: Fix = {
  title: 'an SSH user',
  resource: 'slipway-ssh-user',
  filename: '99_slipway_ssh_user.yaml',
  async prepare({ name: cluster, config }) {
    const { name, keys } = config.hostFixes.sshUser ?? {};
    if (!name || !keys)
      throw new Refusal(
        `The config names no user. Give a name and public keys in clusters.${cluster}.hostFixes.sshUser.`,
      );
    // Harvester's sshd lets in the admin group alone.
    const user = {
      name,
      groups: ['users', 'admin'],
      sudo: 'ALL=(ALL) NOPASSWD:ALL',
      shell: '/bin/bash',
      ssh_authorized_keys: keys,
    };
    const owners = keys.map((key) => key.split(' ').slice(2).join(' ') || `…${key.slice(-8)}`);
    return {
      contents: `#cloud-config\n${stringify({ users: [user] }, { lineWidth: 0 })}`,
      effect: `${name} can then log in and become root, with the keys of ${inWords(owners, 20)}.`,
    };
  },
  ifRemoved: async () => ["The user's home folder stays."],
  requireReplaceable(hosts, before, after) {
    const dropped = usersIn(before).filter((name) => !usersIn(after).includes(name));
    const own = hosts.find(({ settings }) => dropped.includes(settings.user));
    if (own)
      throw new Refusal(
        `Slipway itself logs in to ${own.name} as ${own.settings.user}, who would be gone after the next boot.`,
      );
  },
  async isInEffect(host, { config }) {
    const { name, keys = [] } = config.hostFixes.sshUser ?? {};
    if (!name) return undefined;
    const home = (await host.run(sh`grep ${`^${name}:`} ${host.paths.etc}/passwd`)).stdout.split(':')[5];
    const known = home && (await host.run(sh`cat ${home}/.ssh/authorized_keys`)).stdout;
    return Boolean(known) && keys.every((key) => known?.includes(key.split(' ')[1] ?? key));
  },
};

export const FIXES = {
  'nested-virtualisation-off': nestedVirtualisationOff,
  'pod-security': podSecurity,
  'nic-offloads-off': nicOffloadsOff,
  'disk-wwn': diskWwn,
  'ssh-user': sshUser,
};
export type FixName = keyof typeof FIXES;
