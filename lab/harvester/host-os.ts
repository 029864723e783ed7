import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { parse } from 'yaml';
import type { ControlPlane } from '../cluster/control-plane.ts';
import type { Disks } from '../machine/disks.ts';
import type { Installation } from '../machine/installation.ts';
import type { LabMachine } from '../machine/machine.ts';
import { type Reply, unknownCall } from '../machine/systemd.ts';

export interface Host {
  machine: LabMachine;
  disks: Disks;
  installation: Installation;
}

interface OemFile {
  users?: { name: string; ssh_authorized_keys?: string[] }[];
  stages?: Record<string, { files?: { path: string; content: string }[]; commands?: string[] }[]>;
}

const NIC = 'eth0';
/** Most of /etc is an overlay in memory. /etc/rancher and /home are on disk. */
const FORGOTTEN = ['etc/modprobe.d', 'etc/udev', 'etc/passwd'];

const textsIn = (folder: string): string[] =>
  existsSync(folder)
    ? readdirSync(folder)
        .sort()
        .map((name) => readFileSync(join(folder, name), 'utf8'))
    : [];

/** Harvester's operating system, which carries out the files in /oem at each boot, and at no other time. */
export class HostOs {
  readonly #offloads = { gro: 'on', gso: 'on' };

  constructor(
    private readonly host: Host,
    private readonly controlPlane: ControlPlane,
  ) {}

  install(): void {
    const { machine, disks } = this.host;
    for (const disk of disks.all) disk.wwn = `0x5000c500${machine.machineId.slice(0, 6)}${disk.name.length}0`;
    machine.simulate('ethtool', (args) => this.#ethtool(args));
    machine.events.on('power', () => machine.isOn && this.#boot());
    this.#boot();
  }

  /** A path in a CloudInit must not lead out of the machine's folder. */
  #write(path: string, content: string): void {
    const file = this.host.machine.path(resolve('/', path));
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, content);
  }

  #boot(): void {
    const { machine, disks } = this.host;
    for (const path of FORGOTTEN) rmSync(machine.path(path), { recursive: true, force: true });
    Object.assign(this.#offloads, { gro: 'on', gso: 'on' });
    this.#write('etc/passwd', 'root:x:0:0::/root:/bin/bash\n');
    for (const text of textsIn(machine.paths.oem))
      this.#carryOut(parse(text), text.startsWith('#cloud-config'));

    const isOff = textsIn(machine.path('etc/modprobe.d')).some((text) =>
      /^options kvm_intel nested=0$/m.test(text),
    );
    this.#write('sys/module/kvm_intel/parameters/nested', isOff ? 'N\n' : 'Y\n');
    const hasRule = textsIn(machine.path('etc/udev/rules.d')).some((text) =>
      text.includes('ENV{ID_WWN_WITH_EXTENSION}="fake.$env{ID_SERIAL}"'),
    );
    for (const disk of disks.all.filter(({ name, wwn }) => name.startsWith('sd') && !wwn?.startsWith('0x')))
      disk.wwn = hasRule && disk.serial ? `fake.${disk.serial}` : null;
    this.#configureApiServer();
  }

  #carryOut({ users = [], stages = {} }: OemFile, isCloudConfig: boolean): void {
    const { machine } = this.host;
    for (const { name, ssh_authorized_keys: keys = [] } of isCloudConfig ? users : []) {
      appendFileSync(
        machine.path('etc/passwd'),
        `${name}:x:1001:100::${machine.path('home', name)}:/bin/bash\n`,
      );
      this.#write(`home/${name}/.ssh/authorized_keys`, keys.join('\n'));
    }
    // The NICs are not there before the network stage.
    for (const [stage, steps] of Object.entries(stages))
      for (const { files = [], commands = [] } of steps) {
        for (const { path, content } of files) this.#write(path, content);
        for (const [program, ...args] of stage === 'network' ? commands.map((line) => line.split(' ')) : [])
          if (program === '/usr/sbin/ethtool') this.#ethtool(args);
      }
  }

  /** A key without a plus replaces what earlier files gave it, which Harvester's own audit policy is among. */
  #configureApiServer(): void {
    const { machine, installation } = this.host;
    const given = textsIn(machine.path('etc/rancher/rke2/config.yaml.d'))
      .map((text) => parse(text) ?? {})
      .reduce<string[]>(
        (earlier, config) =>
          config['kube-apiserver-arg'] ?? earlier.concat(config['kube-apiserver-arg+'] ?? []),
        ['audit-policy-file=/etc/rancher/rke2/config.yaml.d/92-harvester-kube-audit-policy.yaml'],
      );
    installation.apiServerArguments = given.map((argument) => `--${argument}`);
    const admission = given.flatMap(
      (argument) => /^admission-control-config-file=(.*)/.exec(argument)?.[1] ?? [],
    );
    this.controlPlane.extraArguments.set(
      machine.name,
      admission.map((file) => `--admission-control-config-file=${machine.path(resolve('/', file))}`),
    );
  }

  #ethtool(args: string[]): Reply {
    const [flag, nic, ...settings] = args;
    if (flag !== '-k' && flag !== '-K') return unknownCall('ethtool', args);
    if (nic !== NIC) return { code: 1, stderr: 'netlink error: no device matches name\n' };
    for (const feature of ['gro', 'gso'] as const)
      if (settings.includes(feature)) this.#offloads[feature] = settings[settings.indexOf(feature) + 1] ?? '';
    const { gro, gso } = this.#offloads;
    const features = `Features for ${NIC}:\ntcp-segmentation-offload: on\ngeneric-segmentation-offload: ${gso}\ngeneric-receive-offload: ${gro}\nlarge-receive-offload: off [fixed]\n`;
    return { code: 0, stdout: flag === '-k' ? features : '' };
  }
}
