import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { stringify } from 'yaml';
import { dialDirectly, splice } from '../../src/common/dial.ts';
import { pause, SECOND } from '../../src/common/time.ts';
import { KubeApi, loadKubeconfig } from '../../src/kube/api.ts';
import type { LabProcess } from '../processes.ts';
import { PORTS, type Site } from '../site.ts';
import type { EtcdMember } from './etcd-member.ts';
import type { Pki } from './pki.ts';

const CONTROLLERS = [
  'deployment-controller',
  'replicaset-controller',
  'daemonset-controller',
  'statefulset-controller',
  'job-controller',
  'disruption-controller',
  'garbage-collector-controller',
  'namespace-controller',
  'node-lifecycle-controller',
  'taint-eviction-controller',
  'pod-garbage-collector-controller',
  'persistentvolume-binder-controller',
  'persistentvolumeclaim-protection-controller',
];

/** How long Ready lingers after a kubelet dies. Real clusters take 40 to 50 s. */
const NODE_GRACE = '15s';
const MISSES_BEFORE_FAILOVER = 2;

/** Real API servers behind a TCP proxy as the VIP, with the real controller manager and scheduler. */
export class ControlPlane {
  readonly api: KubeApi;
  /** Takes the VIP away while the servers keep running. */
  isVipDown = false;
  /** By node, what its config adds at the API server's next start. */
  readonly extraArguments = new Map<string, string[]>();
  readonly #servers = new Map<string, LabProcess>();
  readonly #connections = new Set<Socket>();
  #holder?: string;
  #controllers: LabProcess[] = [];

  constructor(
    private readonly site: Site,
    private readonly pki: Pki,
    private readonly nodeGrace = NODE_GRACE,
  ) {
    this.api = new KubeApi(loadKubeconfig(pki.adminKubeconfig));
    site.vipListener.on('connection', (socket) => this.#forward(socket));
    void this.#keepVipOnReadyServer();
  }

  get isUp(): boolean {
    return this.#holder !== undefined;
  }

  /** As in k3s, each API server uses the member beside it and no other. */
  startServer(member: EtcdMember): void {
    const { site, pki } = this;
    const address = site.addressOf(member.node);
    this.#writeOwnKubeconfig(member);
    const started = site.processes.start(
      `${member.node}-apiserver`,
      [
        site.tool('kube-apiserver'),
        `--bind-address=${address}`,
        `--advertise-address=${address}`,
        `--secure-port=${PORTS.api}`,
        `--etcd-servers=${member.clientUrl}`,
        `--etcd-cafile=${pki.ca}`,
        `--etcd-certfile=${pki.client.cert}`,
        `--etcd-keyfile=${pki.client.key}`,
        `--tls-cert-file=${pki.server.cert}`,
        `--tls-private-key-file=${pki.server.key}`,
        `--client-ca-file=${pki.ca}`,
        `--token-auth-file=${pki.tokenFile}`,
        `--service-account-key-file=${pki.serviceAccount.cert}`,
        `--service-account-signing-key-file=${pki.serviceAccount.key}`,
        '--service-account-issuer=https://kubernetes.default.svc',
        '--service-cluster-ip-range=10.43.0.0/16',
        '--authorization-mode=RBAC',
        '--anonymous-auth=false',
        '--endpoint-reconciler-type=none',
        '--disable-admission-plugins=ServiceAccount',
        '--watch-cache=false',
        '--profiling=false',
        ...(this.extraArguments.get(member.node) ?? []),
      ],
      { env: { PATH: process.env.PATH, GOGC: '200' } },
    );
    this.#servers.set(member.node, started);
    // It gives up when its etcd has no quorum at start-up, and k3s is then restarted by systemd.
    void started.exited.then(async () => {
      await pause(SECOND, site.stopping.signal);
      if (this.#servers.get(member.node) === started && !site.stopping.signal.aborted)
        this.startServer(member);
    });
  }

  async stopServer(node: string): Promise<void> {
    const server = this.#servers.get(node);
    this.#servers.delete(node);
    if (this.#holder === node) this.#moveVip(await this.#firstReady());
    await server?.stop();
  }

  async isServerReady(node: string): Promise<boolean> {
    if (!this.#servers.get(node)?.pid) return false;
    const own = this.api.through(dialDirectly, { host: this.site.addressOf(node), port: PORTS.api });
    return await own.send('GET', '/readyz', { timeoutMs: 2 * SECOND }).then(
      () => true,
      () => false,
    );
  }

  cutConnections(): void {
    for (const socket of this.#connections) socket.destroy();
  }

  /** As k3s and RKE2 do at every start of a server. */
  #writeOwnKubeconfig({ node, serverDir }: EtcdMember): void {
    const { site, pki } = this;
    const folder = site.path('machines', node, 'etc/rancher', site.program);
    const login = `${serverDir}/tls/client-admin`;
    // RKE2's API server may restart between a rotation and the start that issues new ones.
    if (!existsSync(`${login}.crt`)) return;
    const cluster = {
      server: `https://127.0.0.1:${PORTS.api}`,
      'certificate-authority-data': readFileSync(pki.ca, 'base64'),
    };
    const user = {
      'client-certificate-data': readFileSync(`${login}.crt`, 'base64'),
      'client-key-data': readFileSync(`${login}.key`, 'base64'),
    };
    const admin = stringify({
      apiVersion: 'v1',
      kind: 'Config',
      'current-context': 'default',
      clusters: [{ name: 'default', cluster }],
      users: [{ name: 'default', user }],
      contexts: [{ name: 'default', context: { cluster: 'default', user: 'default' } }],
    });
    mkdirSync(folder, { recursive: true });
    writeFileSync(`${folder}/${site.program}.yaml`, admin, { mode: 0o600 });
  }

  #forward(socket: Socket): void {
    this.#connections.add(socket);
    socket.on('close', () => this.#connections.delete(socket)).on('error', () => socket.destroy());
    if (this.#holder === undefined || this.isVipDown) socket.resetAndDestroy();
    else splice(socket, connect({ host: this.site.addressOf(this.#holder), port: PORTS.api, noDelay: true }));
  }

  async #firstReady(): Promise<string | undefined> {
    const readiness = [...this.#servers.keys()].map(async (node) =>
      (await this.isServerReady(node)) ? node : Promise.reject(),
    );
    return await Promise.any(readiness).catch(() => undefined);
  }

  async #keepVipOnReadyServer(): Promise<void> {
    const { signal } = this.site.stopping;
    for (let misses = 0; !signal.aborted; await pause(this.isUp ? SECOND : SECOND / 4, signal)) {
      misses = this.#holder && (await this.isServerReady(this.#holder)) ? 0 : misses + 1;
      if (this.#holder && misses < MISSES_BEFORE_FAILOVER) continue;
      const next = await this.#firstReady();
      if (!signal.aborted) this.#moveVip(next);
    }
  }

  #moveVip(node: string | undefined): void {
    if (node === this.#holder) return;
    this.#holder = node;
    this.cutConnections();
    // They live inside the servers, so they go when the last one does, and start afresh with the first.
    if (node === undefined) for (const controller of this.#controllers.splice(0)) void controller.stop();
    else if (this.#controllers.length === 0) this.#startControllers();
  }

  #startControllers(): void {
    const { site } = this;
    const shared = [
      `--kubeconfig=${this.pki.adminKubeconfig}`,
      '--secure-port=0',
      '--leader-elect=false',
      '--kube-api-qps=200',
      '--kube-api-burst=400',
    ];
    this.#controllers = [
      site.processes.start('controller-manager', [
        site.tool('kube-controller-manager'),
        ...shared,
        `--controllers=${CONTROLLERS.join(',')}`,
        '--feature-gates=WatchListClient=false',
        `--node-monitor-grace-period=${this.nodeGrace}`,
        '--node-monitor-period=1s',
        '--pvclaimbinder-sync-period=1s',
      ]),
      site.processes.start('scheduler', [site.tool('kube-scheduler'), ...shared]),
    ];
  }
}
