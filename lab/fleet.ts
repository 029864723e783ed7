import { randomBytes } from 'node:crypto';
import { raise } from '../src/common/errors.ts';
import { unknownName } from '../src/common/names.ts';
import { packageFile } from '../src/common/package-file.ts';
import { ControlPlane } from './cluster/control-plane.ts';
import type { EtcdMember } from './cluster/etcd-member.ts';
import { serveContainerLogs } from './cluster/kubelet-logs.ts';
import { Kubelets } from './cluster/kubelets.ts';
import { removeMembersOfDeletedNodes } from './cluster/member-controller.ts';
import { type ClusterParts, NodeService } from './cluster/node-service.ts';
import type { Pki } from './cluster/pki.ts';
import { isReady, listNodes } from './cluster/resources.ts';
import { areWorkloadsReady, installWorkloads } from './cluster/workloads.ts';
import type { LabFlake } from './flake.ts';
import { Harvester } from './harvester/harvester.ts';
import { bootstrapKeyOf } from './machine/distro-program.ts';
import { Hardware } from './machine/hardware.ts';
import { Installation } from './machine/installation.ts';
import { LabMachine } from './machine/machine.ts';
import { MicrovmUnit } from './machine/microvm-unit.ts';
import { Nixos } from './machine/nixos.ts';
import type { SshAccess } from './machine/ssh-access.ts';
import type { Site } from './site.ts';
import { NIX_PROGRAMS } from './tools/index.ts';
import { hostsOf, type NodeSpec, nixosMachinesOf } from './topology.ts';
import { until } from './wait.ts';

function lookUp<T>(noun: string, name: string, table: Map<string, T>): T {
  return table.get(name) ?? raise(unknownName(noun, name, [...table.keys()]));
}

/** The lab's machines, and the cluster that runs on them. */
export class Fleet {
  readonly controlPlane: ControlPlane;
  readonly #parts: ClusterParts;
  readonly #machines = new Map<string, LabMachine>();
  harvester?: Harvester;
  /** How long a physical machine is off in a reboot. */
  rebootMs = 1500;
  readonly #nixos = new Map<string, Nixos>();
  readonly #installs = new Map<string, Installation>();
  readonly #hardware = new Map<string, Hardware>();
  readonly #microvms = new Map<string, MicrovmUnit>();

  constructor(
    private readonly site: Site,
    private readonly flake: LabFlake,
    pki: Pki,
    ssh: SshAccess,
    labUrl: string,
  ) {
    this.controlPlane = new ControlPlane(site, pki);
    const kubelets = new Kubelets(this.controlPlane.api, site.stopping.signal);
    const joinToken = `K10${randomBytes(32).toString('hex')}::server:${randomBytes(16).toString('hex')}`;
    this.#parts = { site, pki, controlPlane: this.controlPlane, kubelets, services: new Map(), joinToken };
    for (const name of new Set([
      ...hostsOf(site.topology),
      ...site.topology.nodes.map((node) => node.name),
      ...(site.topology.toInstall ?? []),
    ])) {
      this.#machines.set(name, new LabMachine(site, ssh, labUrl, name));
    }
    for (const spec of site.topology.nodes) this.#addNode(spec);
    for (const name of nixosMachinesOf(site.topology))
      this.#nixos.set(
        name,
        new Nixos(site, this.machine(name), this.#guestsOf(name), this.#installs.get(name)),
      );
    for (const [name, machine] of [...this.#machines].filter(([name]) => !this.#microvms.has(name))) {
      const power = {
        on: () => this.powerOn(name),
        off: () => this.powerOff(name),
        rebootMs: () => this.rebootMs,
      };
      this.#hardware.set(name, new Hardware(site, flake, machine, power, this.#installs.get(name)));
    }
    removeMembersOfDeletedNodes(site, this.controlPlane.api, () => this.members);
  }

  machine(name: string): LabMachine {
    return lookUp('machine', name, this.#machines);
  }

  microvm(name: string): MicrovmUnit {
    return lookUp('guest', name, this.#microvms);
  }

  service(name: string): NodeService {
    return lookUp('node', name, this.#parts.services);
  }

  installation(name: string): Installation {
    return lookUp('node', name, this.#installs);
  }

  nixos(name: string): Nixos {
    return lookUp('NixOS machine', name, this.#nixos);
  }

  hardware(name: string): Hardware {
    return lookUp('physical machine', name, this.#hardware);
  }

  get physicalNames(): string[] {
    return [...this.#hardware.keys()];
  }

  get members(): EtcdMember[] {
    return [...this.#parts.services.values()].flatMap(({ member }) => member ?? []);
  }

  async assemble(): Promise<void> {
    await Promise.all(
      [...this.#machines.values()].map(async (machine) => {
        const nixos = this.#nixos.get(machine.name);
        await machine.assemble(nixos && this.flake.environment(machine.dir));
        for (const program of nixos ? NIX_PROGRAMS : [])
          await machine.addTool(program, this.site.tool(program));
        nixos?.putOnMachine();
        this.#installs.get(machine.name)?.putOnMachine();
        this.#hardware.get(machine.name)?.putOnMachine();
        if (this.#parts.services.has(machine.name)) await serveContainerLogs(this.#parts, machine.name);
      }),
    );
  }

  /** Installs the guests and starts every node. */
  async boot(): Promise<void> {
    const present = this.site.topology.nodes.filter(({ isAbsent }) => !isAbsent);
    const servers = present.filter(({ role }) => role === 'server').map(({ name }) => this.service(name));
    for (const server of servers) server.founders = servers.flatMap(({ member }) => member ?? []);

    const { toInstall = [] } = this.site.topology;
    for (const name of [...this.#nixos.keys()].filter((candidate) => !toInstall.includes(candidate))) {
      const system = await this.flake.buildSystem(name);
      await this.flake.nix(
        'copy',
        '--no-check-sigs',
        '--to',
        this.flake.storeOf(this.machine(name).dir),
        system,
      );
      await this.hardware(name).makeBootable(system);
    }
    for (const { name } of present.filter(({ wasServer }) => wasServer))
      await this.service(name).leaveOldClusterOnDisk();
    const absent = this.site.topology.nodes.filter(({ isAbsent }) => isAbsent).map(({ name }) => name);
    const physical = [...this.#hardware.keys()].filter((name) => !absent.includes(name));
    await Promise.all(physical.map((name) => this.powerOn(name)));
  }

  async untilReady(): Promise<void> {
    const { topology, stopping } = this.site;
    const { api } = this.controlPlane;
    const nodes = topology.nodes.filter(({ role, isAbsent }) => role !== 'none' && !isAbsent);
    const wait = (what: string, probe: () => Promise<unknown>): Promise<unknown> =>
      until(what, probe, { signal: stopping.signal });
    const founder = nodes.find(({ role }) => role === 'server');
    if (founder)
      await wait('the bootstrap data', async () =>
        this.service(founder.name).member?.etcdctl('put', bootstrapKeyOf(this.#parts.joinToken), 'sealed'),
      );
    if (topology.etcdOnly) {
      for (const { name } of nodes)
        await wait(`etcd on ${name}`, async () => (await this.service(name).member?.isHealthy()) ?? true);
      return;
    }
    await wait('the Nodes', async () => {
      const ready = (await listNodes(api)).filter(
        (node) =>
          isReady(node) && !node.spec.taints?.some(({ key }) => key.startsWith('node.kubernetes.io/')),
      );
      return ready.length === nodes.length;
    });
    const ofHarvester = ['rbac-harvester.yaml', 'rbac-backups.yaml', 'rbac-mitigations.yaml'];
    const rights = [
      'rbac.yaml',
      'rbac-alertmanager.yaml',
      ...(topology.distribution === 'harvester' ? ofHarvester : []),
    ];
    await wait('the rights of the bot', () =>
      this.site.run([
        this.site.tool('kubectl'),
        `--kubeconfig=${this.#parts.pki.adminKubeconfig}`,
        `--cache-dir=${this.site.path('pki/cache')}`,
        'apply',
        '--validate=false',
        ...rights.map((file) => `--filename=${packageFile(`deploy/${file}`)}`),
      ]),
    );
    await wait('the API', () =>
      installWorkloads(api, topology.distribution === 'k3s' ? 'cilium' : 'canal').then(() => true),
    );
    if (topology.distribution === 'harvester')
      this.harvester = await Harvester.install(
        this.#parts,
        topology.nodes.map(({ name }) => ({
          machine: this.machine(name),
          disks: this.hardware(name).disks,
          installation: this.installation(name),
        })),
      );
    await wait('the workloads', () => areWorkloadsReady(api, nodes.length));
  }

  /** Starts a guest on its host, or switches a physical machine on. */
  async powerOn(name: string): Promise<void> {
    if (this.#microvms.has(name)) return await this.microvm(name).verbs.start();
    if ((await this.hardware(name).boot()) === 'installer') return;
    const nixos = this.#nixos.get(name);
    if (nixos?.isInstalled) await nixos.boot();
    else this.#installs.get(name)?.boot();
  }

  async powerOff(name: string): Promise<void> {
    if (this.#microvms.has(name)) return await this.microvm(name).verbs.stop();
    this.machine(name).powerOff();
    await Promise.all([
      this.#parts.services.get(name)?.stop(),
      ...[...this.#guestsOf(name).values()].map((unit) => unit.verbs.stop()),
    ]);
  }

  #guestsOf(host: string): Map<string, MicrovmUnit> {
    return new Map(
      this.site.topology.nodes
        .filter((node) => node.host === host)
        .map(({ name }) => [name, this.microvm(name)]),
    );
  }

  dismantle(): void {
    for (const machine of this.#machines.values()) machine.dismantle();
    this.harvester?.close();
    this.controlPlane.cutConnections();
    this.controlPlane.api.close();
  }

  #addNode(spec: NodeSpec): void {
    const machine = this.machine(spec.name);
    const service = spec.role === 'none' ? undefined : new NodeService(this.#parts, spec, machine);
    if (service) this.#parts.services.set(spec.name, service);
    const installation = service && new Installation(this.site, machine, service);
    if (installation) this.#installs.set(spec.name, installation);
    if (!spec.host) return;
    const host = this.machine(spec.host);
    const unit = new MicrovmUnit(host, machine, installation, this.site.stopping.signal);
    host.systemd.units.set(`microvm@${spec.name}.service`, unit);
    this.#microvms.set(spec.name, unit);
  }
}
