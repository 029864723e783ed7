import { randomBytes } from 'node:crypto';
import { copyFileSync, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pause, SECOND } from '../../src/common/time.ts';
import type { LabProcess } from '../processes.ts';
import { PORTS, type Site } from '../site.ts';
import type { Pki } from './pki.ts';

/** A real etcd, laid out on disk and timed as k3s does it. */
export class EtcdMember {
  process?: LabProcess;
  readonly clientUrl: string;
  readonly peerUrl: string;
  readonly dataDir: string;

  constructor(
    private readonly site: Site,
    private readonly pki: Pki,
    readonly node: string,
    private readonly serverDir: string,
  ) {
    this.clientUrl = `https://${site.addressOf(node)}:${PORTS.etcd}`;
    this.peerUrl = `https://${site.addressOf(node)}:${PORTS.etcdPeer}`;
    this.dataDir = join(serverDir, 'db/etcd');
  }

  get hasData(): boolean {
    return existsSync(join(this.dataDir, 'member/wal'));
  }

  /** Made up at the first start, and again whenever the data is gone. */
  get name(): string {
    const file = join(this.dataDir, 'name');
    if (!existsSync(file)) {
      mkdirSync(this.dataDir, { recursive: true, mode: 0o700 });
      writeFileSync(file, `${this.node}-${randomBytes(4).toString('hex')}`);
    }
    return readFileSync(file, 'utf8');
  }

  etcdctl(...args: string[]): Promise<string> {
    const { ca, client } = this.pki;
    return this.site.run([
      this.site.tool('etcdctl'),
      `--endpoints=${this.clientUrl}`,
      `--cacert=${ca}`,
      `--cert=${client.cert}`,
      `--key=${client.key}`,
      ...args,
    ]);
  }

  /** A removed member leaves a tombstone, and its next start sets the data aside. */
  setAsideIfRemoved(): void {
    if (existsSync(join(this.dataDir, 'tombstone')))
      renameSync(this.dataDir, `${this.dataDir}-old-${Date.now()}`);
  }

  /** Existing data overrides `founders`. */
  start(founders: EtcdMember[]): void {
    this.#launch(founders.map(({ name, peerUrl }) => `${name}=${peerUrl}`).join(','), 'new');
  }

  /** Joins as a learner. `promote` then tries until the learner has caught up. */
  async join(through: EtcdMember): Promise<string> {
    const added = await through.etcdctl(
      'member',
      'add',
      this.name,
      '--learner',
      `--peer-urls=${this.peerUrl}`,
    );
    this.#launch(/ETCD_INITIAL_CLUSTER="(.*)"/.exec(added)?.[1] ?? '', 'existing');
    return /Member\s+([0-9a-f]+) added/.exec(added)?.[1] ?? '';
  }

  async promote(id: string, through: EtcdMember): Promise<void> {
    while (this.process?.pid && !(await through.etcdctl('member', 'promote', id).catch(() => '')))
      await pause(SECOND);
  }

  async stop(): Promise<void> {
    await this.process?.stop();
  }

  #launch(initialCluster: string, state: 'new' | 'existing'): void {
    const { site, pki } = this;
    this.#installCertificates();
    const tls = (prefix: string): string[] => [
      `--${prefix}cert-file=${pki.server.cert}`,
      `--${prefix}key-file=${pki.server.key}`,
      `--${prefix}trusted-ca-file=${pki.ca}`,
      `--${prefix}client-cert-auth`,
    ];
    const started = site.processes.start(
      `${this.node}-etcd`,
      [
        site.tool('etcd'),
        `--name=${this.name}`,
        `--data-dir=${this.dataDir}`,
        `--listen-client-urls=${this.clientUrl}`,
        `--advertise-client-urls=${this.clientUrl}`,
        `--listen-peer-urls=${this.peerUrl}`,
        `--initial-advertise-peer-urls=${this.peerUrl}`,
        `--initial-cluster=${initialCluster}`,
        `--initial-cluster-state=${state}`,
        `--quota-backend-bytes=${site.topology.etcdQuotaBytes ?? 0}`,
        '--heartbeat-interval=500',
        '--election-timeout=5000',
        '--logger=zap',
        ...tls(''),
        ...tls('peer-'),
      ],
      {
        env: {
          PATH: process.env.PATH,
          ETCD_UNSUPPORTED_ARCH: process.arch === 'arm64' ? 'arm64' : undefined,
        },
      },
    );
    this.process = started;
    // Only a removed member exits cleanly by itself: the lab stops members with a signal.
    void started.exited.then(() => {
      if (started.child.exitCode === 0 && this.hasData) writeFileSync(join(this.dataDir, 'tombstone'), '');
    });
  }

  #installCertificates(): void {
    const folder = join(this.serverDir, 'tls/etcd');
    mkdirSync(folder, { recursive: true });
    copyFileSync(this.pki.ca, join(folder, 'server-ca.crt'));
    copyFileSync(this.pki.client.cert, join(folder, 'server-client.crt'));
    copyFileSync(this.pki.client.key, join(folder, 'server-client.key'));
  }
}
