import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type { Server } from 'node:net';
import { dirname } from 'node:path';
import { parse, stringify } from 'yaml';
import { parseAddress } from '../../src/common/dial.ts';
import { sh } from '../../src/ssh/shell.ts';
import { ControlPlane } from '../cluster/control-plane.ts';
import { EtcdMember } from '../cluster/etcd-member.ts';
import { Kubelets } from '../cluster/kubelets.ts';
import { NodeCertificates } from '../cluster/node-certificates.ts';
import type { Pki } from '../cluster/pki.ts';
import { PORTS, type Site } from '../site.ts';
import type { Container } from './container.ts';
import { CONTAINERS, forwardPort } from './network.ts';

const API = { host: CONTAINERS['server-1'], port: 6443 };
/** Kubernetes' own default. */
const NODE_GRACE = '50s';

/** The lab's etcd and control plane, at the ports and paths that k3s has on a server. Its own kubelet is simulated. */
export class ClusterServer {
  readonly member: EtcdMember;
  readonly #controlPlane: ControlPlane;
  #forwards: Server[] = [];

  constructor(
    private readonly site: Site,
    private readonly pki: Pki,
    private readonly machine: Container,
  ) {
    this.member = new EtcdMember(site, pki, machine.name, machine.path('/var/lib/rancher/k3s/server'));
    this.#controlPlane = new ControlPlane(site, pki, NODE_GRACE);
  }

  async start(): Promise<void> {
    const { site, member, machine } = this;
    new NodeCertificates(site, this.pki, dirname(member.serverDir)).atStart(true);
    member.start([member]);
    this.#controlPlane.startServer(member);
    const api = { host: site.addressOf(machine.name), port: PORTS.api };
    this.#forwards = await Promise.all([
      forwardPort({ host: '127.0.0.1', port: 2379 }, parseAddress(member.clientUrl)),
      forwardPort({ host: '127.0.0.1', port: API.port }, api),
      forwardPort(API, api),
    ]);
    const roles = ['control-plane', 'etcd'].map((role) => [`node-role.kubernetes.io/${role}`, 'true']);
    new Kubelets(this.#controlPlane.api, site.stopping.signal).start({
      node: machine.name,
      address: API.host,
      bootId: await machine.run(sh`cat /proc/sys/kernel/random/boot_id`),
      machineId: randomUUID(),
      version: 'v1.34.3+k3s1',
      registration: {
        labels: Object.fromEntries(roles),
        taints: [{ key: 'node-role.kubernetes.io/control-plane', effect: 'NoSchedule' }],
        finalizers: [],
      },
      annotations: { 'etcd.k3s.cattle.io/node-name': member.name },
    });
  }

  /** One of the lab's kubeconfigs, made to work on another machine. */
  async portable(kubeconfig: string): Promise<string> {
    const cluster = {
      server: `https://${API.host}:${API.port}`,
      'tls-server-name': 'localhost',
      'certificate-authority-data': await readFile(this.pki.ca, 'base64'),
    };
    return stringify({ ...parse(await readFile(kubeconfig, 'utf8')), clusters: [{ name: 'lab', cluster }] });
  }

  close(): void {
    for (const forward of this.#forwards) forward.close();
    this.#controlPlane.cutConnections();
    this.#controlPlane.api.close();
  }
}
