import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { pause, SECOND } from '../../src/common/time.ts';
import type { LabProcess } from '../processes.ts';
import { PORTS, type Site } from '../site.ts';
import { until } from '../wait.ts';
import type { Pki } from './pki.ts';

const memberSchema = z.object({
  ID: z.string(),
  name: z.string().default(''),
  peerURLs: z.array(z.string()),
  isLearner: z.boolean().default(false),
});
const membersSchema = z.object({ members: z.array(memberSchema) });
const statusesSchema = z.array(
  z.object({
    Endpoint: z.string(),
    Status: z.object({ header: z.object({ member_id: z.string() }), leader: z.string().optional() }),
  }),
);

/** IDs are 64 bits, beyond JavaScript's numbers. They become the hex that etcdctl takes. */
const withHexIds = (json: string): string =>
  json.replace(/"(ID|member_id|leader)":(\d+)/g, (_, key, id) => `"${key}":"${BigInt(id).toString(16)}"`);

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
    readonly serverDir: string,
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
      writeFileSync(file, this.#newName());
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

  async listMembers(): Promise<{ id: string; name: string; isLearner: boolean }[]> {
    const { members } = await this.#ask(membersSchema, 'member', 'list');
    return members.map(({ ID, name, isLearner }) => ({ id: ID, name, isLearner }));
  }

  /** What every member says of itself. */
  async listStatuses(): Promise<{ id: string; clientUrl: string; isLeader: boolean }[]> {
    const statuses = await this.#ask(statusesSchema, 'endpoint', 'status', '--cluster');
    return statuses.map(({ Endpoint, Status: { header, leader } }) => ({
      id: header.member_id,
      clientUrl: Endpoint,
      isLeader: leader === header.member_id,
    }));
  }

  isHealthy(...flags: string[]): Promise<boolean> {
    return this.etcdctl('endpoint', 'health', ...flags).then(
      () => true,
      () => false,
    );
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
    const { member, members } = await through.#ask(
      membersSchema.extend({ member: memberSchema }),
      'member',
      'add',
      this.name,
      '--learner',
      `--peer-urls=${this.peerUrl}`,
    );
    const peers = members.map(
      ({ ID, name, peerURLs }) => `${ID === member.ID ? this.name : name}=${peerURLs[0]}`,
    );
    this.#launch(peers.join(','), 'existing');
    return member.ID;
  }

  async promote(id: string, through: EtcdMember): Promise<void> {
    const isPromoted = (): Promise<boolean> =>
      through.etcdctl('member', 'promote', id).then(
        () => true,
        () => false,
      );
    while (this.process?.pid && !(await isPromoted())) await pause(SECOND);
  }

  /** The old data is renamed before the snapshot's checksum is looked at. */
  async restore(snapshot: string): Promise<void> {
    if (existsSync(this.dataDir))
      renameSync(this.dataDir, `${this.dataDir}-old-${Math.floor(Date.now() / SECOND)}`);
    const name = this.#newName();
    await this.etcdctl(
      ...['snapshot', 'restore', snapshot, `--data-dir=${this.dataDir}`, `--name=${name}`],
      ...[`--initial-cluster=${name}=${this.peerUrl}`, `--initial-advertise-peer-urls=${this.peerUrl}`],
    );
  }

  /** Drops every other member, under a new name, and stops again. With no data it founds an empty cluster. */
  async runAlone(meanwhile: () => Promise<void>): Promise<void> {
    rmSync(join(this.dataDir, 'name'), { force: true });
    this.#launch(`${this.name}=${this.peerUrl}`, 'new', '--force-new-cluster');
    try {
      await until('the lone member', () => this.isHealthy('--command-timeout=1s', '--dial-timeout=1s'), {
        signal: this.site.stopping.signal,
      });
      await meanwhile();
    } finally {
      await this.stop();
    }
  }

  /** A kill loses what etcd has yet to flush, such as how much of its log is committed. */
  async stop(signal?: NodeJS.Signals): Promise<void> {
    await this.process?.stop(signal);
  }

  #newName(): string {
    return `${this.node}-${randomBytes(4).toString('hex')}`;
  }

  /** etcdctl's text differs from release to release, and its JSON doesn't. */
  async #ask<T>(schema: z.ZodType<T>, ...args: string[]): Promise<T> {
    return schema.parse(JSON.parse(withHexIds(await this.etcdctl(...args, '--write-out=json'))));
  }

  #launch(initialCluster: string, state: 'new' | 'existing', ...extra: string[]): void {
    const { site, pki } = this;
    // etcd reads these again for each connection, so one that expires takes effect at once.
    const tls = (prefix: string): string[] => [
      `--${prefix}cert-file=${this.serverDir}/tls/etcd/${prefix}server-client.crt`,
      `--${prefix}key-file=${this.serverDir}/tls/etcd/${prefix}server-client.key`,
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
        ...extra,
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
}
