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
import type { Pki } from './pki.ts';

export interface ClusterParts {
  site: Site;
  pki: Pki;
  controlPlane: ControlPlane;
  kubelets: Kubelets;
  services: Map<string, NodeService>;
}

export interface ServiceSettings extends Pick<KubeletBoot, 'fault' | 'startsNoPods'> {
  /** With no data, a server joins the cluster if this is set, and founds its own otherwise. */
  joins: boolean;
  staysLearner?: boolean;
}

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
  readonly member?: EtcdMember;
  /** The members that start a new lab together. */
  founders?: EtcdMember[];
  #running?: AbortController;

  constructor(
    private readonly parts: ClusterParts,
    readonly spec: NodeSpec,
    private readonly machine: LabMachine,
  ) {
    const serverDir = join(machine.paths.rancher, parts.site.program, 'server');
    if (spec.role === 'server') this.member = new EtcdMember(parts.site, parts.pki, spec.name, serverDir);
  }

  get isRunning(): boolean {
    return this.#running !== undefined;
  }

  start(settings: ServiceSettings): void {
    if (this.#running) return;
    const running = new AbortController();
    this.#running = running;
    const signal = AbortSignal.any([running.signal, this.parts.site.stopping.signal]);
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

  async stop(): Promise<void> {
    this.stopKubelet();
    await this.parts.controlPlane.stopServer(this.spec.name);
    await this.member?.stop();
  }

  async #start(settings: ServiceSettings, signal: AbortSignal): Promise<void> {
    const { site, controlPlane, kubelets } = this.parts;
    const { member, spec } = this;
    const patiently = { signal, timeoutMs: Number.POSITIVE_INFINITY };
    if (member && !member.process?.pid) await this.#startMember(member, settings, patiently);
    if (site.topology.etcdOnly || settings.staysLearner) return;
    signal.throwIfAborted();
    if (member && !spec.isWitness) {
      if (!(await controlPlane.isServerReady(spec.name))) controlPlane.startServer(member);
      await until(`the API server of ${spec.name}`, () => controlPlane.isServerReady(spec.name), patiently);
    }
    signal.throwIfAborted();
    kubelets.start({ ...this.#identity(), fault: settings.fault, startsNoPods: settings.startsNoPods });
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
        const other = [...this.parts.services.values()].find(
          (service) => service !== this && service.member?.process?.pid,
        );
        const through = other?.member ?? raise(new Error('no server is up'));
        return { id: await member.join(through), through };
      },
      patiently,
    );
    if (!staysLearner) await member.promote(id, through);
  }

  #identity(): KubeletBoot {
    const { site } = this.parts;
    const { spec, member, machine } = this;
    const prefix = `etcd.${site.program}.cattle.io`;
    return {
      node: spec.name,
      address: machine.address,
      bootId: machine.bootId,
      machineId: machine.machineId,
      version: `v1.34.3+${site.program === 'k3s' ? 'k3s1' : 'rke2r1'}`,
      registration: registrationOf(spec, site.topology),
      annotations: member
        ? { [`${prefix}/node-name`]: member.name, [`${prefix}/node-address`]: machine.address }
        : {},
    };
  }
}
