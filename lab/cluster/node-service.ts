import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { raise } from '../../src/common/errors.ts';
import type { LabMachine } from '../machine/machine.ts';
import type { Site } from '../site.ts';
import type { NodeSpec, Topology } from '../topology.ts';
import { until } from '../wait.ts';
import type { ControlPlane } from './control-plane.ts';
import { EtcdMember } from './etcd-member.ts';
import type { KubeletBoot, Kubelets } from './kubelets.ts';
import { ETCD_FINALIZER } from './member-controller.ts';
import { NodeCertificates } from './node-certificates.ts';
import {
  configAnnotations,
  criticalMismatches,
  declaredInvocation,
  type Invocation,
  lastValueOf,
} from './node-flags.ts';
import type { Pki } from './pki.ts';
import { getNode, hasRole, nodePath } from './resources.ts';

export interface ClusterParts {
  site: Site;
  pki: Pki;
  controlPlane: ControlPlane;
  kubelets: Kubelets;
  services: Map<string, NodeService>;
  joinToken: string;
}

export interface ServiceSettings extends Pick<KubeletBoot, 'fault' | 'startsNoPods'> {
  /** With no data, a server joins the cluster if this is set, and founds its own otherwise. */
  joins: boolean;
  staysLearner?: boolean;
  /** The version that NixOS's configuration gives it. */
  k3s?: string;
  /** By default, the one that it had last. */
  role?: string;
  /** From an installer's files. By default, what NixOS's module would give it. */
  invocation?: Invocation;
}

const DEFAULT_RELEASE = '1.34.3';

function registrationOf(
  { role, isWitness }: NodeSpec,
  { nodes, distribution }: Topology,
): KubeletBoot['registration'] {
  if (role !== 'server') return { labels: {}, taints: [], finalizers: [] };
  const [etcd, controlPlane] = ['node-role.kubernetes.io/etcd', 'node-role.kubernetes.io/control-plane'];
  const finalizers = [ETCD_FINALIZER];
  if (isWitness) {
    return {
      labels: { [etcd]: 'true', 'node-role.harvesterhci.io/witness': 'true' },
      taints: [{ key: etcd, value: 'true', effect: 'NoExecute' }],
      finalizers,
    };
  }
  const isTainted =
    distribution !== 'harvester' && nodes.some((node) => node.role === 'agent' && !node.isAbsent);
  return {
    labels: { [etcd]: 'true', [controlPlane]: 'true' },
    taints: isTainted ? [{ key: controlPlane, effect: 'NoSchedule' }] : [],
    finalizers,
  };
}

/** The k3s or RKE2 program on one machine: a simulated kubelet, and on a server a real etcd and API server. */
export class NodeService {
  role: NodeSpec['role'];
  readonly certificates: NodeCertificates;
  readonly #member: EtcdMember;
  /** The members that start a new lab together. */
  founders?: EtcdMember[];
  /** What it was last started with. */
  invocation: Invocation = { flags: [], env: {} };
  #running?: AbortController;
  #release = DEFAULT_RELEASE;

  constructor(
    private readonly parts: ClusterParts,
    readonly spec: NodeSpec,
    private readonly machine: LabMachine,
  ) {
    this.role = spec.role;
    this.certificates = new NodeCertificates(parts.site, parts.pki, this.#path());
    this.#member = new EtcdMember(parts.site, parts.pki, spec.name, this.#path('server'));
  }

  get member(): EtcdMember | undefined {
    return this.role === 'server' ? this.#member : undefined;
  }

  get version(): string {
    return `v${this.#release.replace(/\+.*/, '')}+${this.parts.site.program === 'k3s' ? 'k3s1' : 'rke2r1'}`;
  }

  /** Where NixOS's configuration keeps the token. */
  get tokenFile(): string {
    return this.machine.path('run/secrets/cluster-token');
  }

  get joinToken(): string {
    return this.parts.joinToken;
  }

  /** The password that this server takes from an agent. */
  get agentPassword(): string {
    return (this.#secret(this.invocation, 'agent-token') ?? this.joinToken).replace(/^K10\w+::\w+:/, '');
  }

  /** Throws what a server that joins with these flags would exit with. */
  requireAdmission(invocation: Invocation): void {
    if (this.#secret(invocation, 'token') !== this.joinToken)
      throw new Error('starting kubernetes: preparing server: not authorized');
    const peer = this.#runningPeer();
    const [mismatch] = peer ? criticalMismatches(invocation, peer.invocation) : [];
    if (mismatch) throw new Error(`critical configuration value mismatch between servers: ${mismatch}`);
  }

  /** Runs a real one-member etcd for a moment, so that a server started on this disk would bring that one back. */
  async leaveOldClusterOnDisk(): Promise<void> {
    const member = this.#member;
    this.certificates.atStart(true);
    member.start([member]);
    await until('the old etcd', () => member.etcdctl('put', 'life', 'earlier'), {
      signal: this.parts.site.stopping.signal,
    });
    await member.stop();
    mkdirSync(this.#path('server/manifests'), { recursive: true });
    writeFileSync(
      this.#path('server/manifests/earlier-life.yaml'),
      'apiVersion: v1\nkind: ConfigMap\nmetadata: { name: earlier-life, namespace: default }\n',
    );
  }

  get isRunning(): boolean {
    return this.#running !== undefined;
  }

  start(settings: ServiceSettings): void {
    if (this.#running) return;
    const running = new AbortController();
    this.#running = running;
    this.#release = settings.k3s ?? DEFAULT_RELEASE;
    if (settings.role === 'server' || settings.role === 'agent') this.role = settings.role;
    this.invocation =
      settings.invocation ??
      declaredInvocation(this.parts.site.program, this.role, settings.joins, this.tokenFile);
    const signal = AbortSignal.any([running.signal, this.parts.site.stopping.signal]);
    const { program } = this.parts.site;
    // NixOS has one k3s unit for both roles.
    const unit = program === 'k3s' ? 'k3s' : `rke2-${this.role}`;
    this.machine.log(unit, `level=info msg="Starting ${program} ${this.role} ${this.version}"`);
    if (settings.fault) this.machine.log(unit, `level=error msg="${settings.fault}"`);
    this.#start(settings, signal).catch((error) => {
      if (!signal.aborted) this.machine.log(this.parts.site.program, `Failed to start: ${error}`);
    });
  }

  /** What stopping RKE2's unit does: its static pods, etcd among them, run on. */
  stopKubelet(): void {
    this.#running?.abort();
    this.#running = undefined;
    this.parts.kubelets.stop(this.spec.name);
  }

  async stop(signal?: NodeJS.Signals): Promise<void> {
    this.stopKubelet();
    await this.parts.controlPlane.stopServer(this.spec.name);
    await this.#member.stop(signal);
  }

  #path(...parts: string[]): string {
    return join(this.machine.paths.rancher, this.parts.site.program, ...parts);
  }

  /** A file beats the value itself. */
  #secret(invocation: Invocation, name: string): string | undefined {
    const file = lastValueOf(invocation, `${name}-file`);
    return file && existsSync(file) ? readFileSync(file, 'utf8').trim() : lastValueOf(invocation, name);
  }

  #runningPeer(): NodeService | undefined {
    return [...this.parts.services.values()].find(
      (service) => service !== this && service.member?.process?.pid,
    );
  }

  /** A join URL that names no one server is the VIP's. */
  #serverToJoin(): NodeService | undefined {
    const url = lastValueOf(this.invocation, 'server') ?? '';
    const named = [...this.parts.services.values()].find(({ machine }) =>
      url.includes(`//${machine.address}:`),
    );
    return named ? (named.member?.process?.pid ? named : undefined) : this.#runningPeer();
  }

  /** With no token of their own for agents, `agent-token` is a link to the server's. */
  #writeTokens(): void {
    const [token, agentToken] = [this.#path('server/token'), this.#path('server/agent-token')];
    mkdirSync(this.#path('server'), { recursive: true });
    writeFileSync(token, `${this.joinToken}\n`, { mode: 0o600 });
    rmSync(agentToken, { force: true });
    if (this.#secret(this.invocation, 'agent-token'))
      writeFileSync(agentToken, `${this.joinToken.split('::')[0]}::node:${this.agentPassword}\n`, {
        mode: 0o600,
      });
    else symlinkSync(token, agentToken);
  }

  /** Every server applies what is in its own folder, unless a `.skip` file stands beside it. */
  async #applyManifests(): Promise<true> {
    const { site, pki } = this.parts;
    const folder = this.#path('server/manifests');
    const names = existsSync(folder) ? readdirSync(folder) : [];
    for (const name of names.filter(
      (file) => /\.(ya?ml|json)$/.test(file) && !names.includes(`${file}.skip`),
    ))
      await site.run([
        site.tool('kubectl'),
        `--kubeconfig=${pki.adminKubeconfig}`,
        `--cache-dir=${site.path('pki/cache')}`,
        'apply',
        '--validate=false',
        `--filename=${join(folder, name)}`,
      ]);
    return true;
  }

  async #start(settings: ServiceSettings, signal: AbortSignal): Promise<void> {
    const { site, controlPlane, kubelets } = this.parts;
    const { member, spec } = this;
    const patiently = { signal, timeoutMs: Number.POSITIVE_INFINITY };
    this.certificates.atStart(member !== undefined);
    rmSync(this.#path('server/db/reset-flag'), { force: true });
    if (existsSync(this.#path('force-restart'))) {
      rmSync(this.#path('force-restart'));
      await controlPlane.stopServer(spec.name);
      await this.#member.stop();
    }
    if (member) this.#writeTokens();
    if (member && !member.process?.pid) await this.#startMember(member, settings, patiently);
    if (site.topology.etcdOnly || settings.staysLearner) return;
    signal.throwIfAborted();
    if (member && !spec.isWitness) {
      if (!(await controlPlane.isServerReady(spec.name))) controlPlane.startServer(member);
      await until(`the API server of ${spec.name}`, () => controlPlane.isServerReady(spec.name), patiently);
      await until(`the manifests of ${spec.name}`, () => this.#applyManifests(), patiently);
    }
    signal.throwIfAborted();
    kubelets.start({ ...this.#identity(), fault: settings.fault, startsNoPods: settings.startsNoPods });
    if (member) await until(`the labels of ${spec.name}`, () => this.#labelAsServer(), patiently);
  }

  /** A kubelet labels only a new Node. On one that was an agent's, the server's own controllers do it. */
  async #labelAsServer(): Promise<boolean> {
    const { api } = this.parts.controlPlane;
    const node = await getNode(api, this.spec.name);
    if (!node || hasRole(node, 'etcd')) return node !== undefined;
    const { labels, finalizers } = this.#identity().registration;
    await api.merge(nodePath(this.spec.name), {
      metadata: { labels, finalizers: [...node.metadata.finalizers, ...finalizers] },
    });
    return true;
  }

  async #startMember(
    member: EtcdMember,
    { joins, staysLearner }: ServiceSettings,
    patiently: { signal: AbortSignal },
  ): Promise<void> {
    const { founders } = this;
    this.founders = undefined;
    member.setAsideIfRemoved();
    if (founders || member.hasData || !joins) return member.start(founders ?? [member]);
    const { id, through } = await until(
      'a server to join',
      async () => {
        const through = this.#serverToJoin()?.member ?? raise(new Error('no server is up'));
        return { id: await member.join(through), through };
      },
      patiently,
    );
    if (!staysLearner) await member.promote(id, through);
  }

  #identity(): KubeletBoot {
    const { site } = this.parts;
    const { spec, member, machine, role } = this;
    const prefix = `etcd.${site.program}.cattle.io`;
    return {
      node: spec.name,
      address: machine.address,
      bootId: machine.bootId,
      machineId: machine.machineId,
      version: this.version,
      registration: registrationOf({ ...spec, role }, site.topology),
      annotations: {
        ...configAnnotations(site.program, role, this.invocation),
        ...(member && { [`${prefix}/node-name`]: member.name, [`${prefix}/node-address`]: machine.address }),
      },
    };
  }
}
