import { execFileSync } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { copyFileSync, cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { HOUR } from '../../src/common/time.ts';
import type { Site } from '../site.ts';
import type { Pki } from './pki.ts';

/** By path in the data folder, the lab's key pair that each stands for. */
const LEAVES = {
  'server/tls/client-admin': 'admin',
  'server/tls/serving-kube-apiserver': 'server',
  'server/tls/etcd/server-client': 'server',
  'server/tls/etcd/peer-server-client': 'server',
  'server/tls/etcd/client': 'client',
  'agent/client-kubelet': 'client',
  'agent/serving-kubelet': 'server',
} as const;
type Leaf = keyof typeof LEAVES;

const AUTHORITIES = ['server/tls/server-ca', 'server/tls/client-ca', 'server/tls/etcd/server-ca'];
const RENEW_WITHIN_MS = 120 * 24 * HOUR;

const leftMs = (pem: string): number => Date.parse(new X509Certificate(pem).validTo) - Date.now();

/** The certificates that k3s or RKE2 keeps on one machine. Its etcd and its own kubeconfig really use them. */
export class NodeCertificates {
  #hasStarted = false;

  constructor(
    private readonly site: Site,
    private readonly pki: Pki,
    private readonly dataDir: string,
  ) {}

  /** A start issues what is missing, and renews what has expired or nearly has. */
  atStart(isServer: boolean): void {
    for (const name of isServer ? AUTHORITIES : [])
      this.#write(`${name}.crt`, readFileSync(this.pki.ca, 'utf8'));
    for (const leaf of this.#leaves(isServer)) {
      const file = join(this.dataDir, `${leaf}.crt`);
      if (!existsSync(file) || leftMs(readFileSync(file, 'utf8')) < RENEW_WITHIN_MS)
        this.#issue(leaf, this.#hasStarted ? 365 : undefined);
    }
    this.#hasStarted = true;
  }

  /** As if they had been issued long ago. With 0 they have expired. */
  expireIn(days: number): void {
    for (const leaf of this.#leaves()) this.#issue(leaf, days);
  }

  /** It only keeps a copy and deletes. Returns where the copy is. */
  rotate(): string {
    const kept = join(
      this.dataDir,
      this.#isServer ? 'server' : 'agent',
      `tls-${Math.floor(Date.now() / 1000)}`,
    );
    mkdirSync(kept, { recursive: true });
    if (this.#isServer) cpSync(join(this.dataDir, 'server/tls'), kept, { recursive: true });
    for (const name of this.#leaves().flatMap((leaf) => [`${leaf}.crt`, `${leaf}.key`])) {
      const file = join(this.dataDir, name);
      if (name.startsWith('agent/') && existsSync(file)) copyFileSync(file, join(kept, basename(name)));
      rmSync(file, { force: true });
    }
    return kept;
  }

  /** The lines of `certificate check`. */
  report(): string[] {
    return this.#leaves().flatMap((leaf) => {
      const file = join(this.dataDir, `${leaf}.crt`);
      if (!existsSync(file)) return [];
      const pem = readFileSync(file, 'utf8');
      const at = new Date(new X509Certificate(pem).validTo).toISOString().replace('.000', '');
      const [level, verdict] =
        leftMs(pem) <= 0
          ? ['error', 'expired at']
          : leftMs(pem) < RENEW_WITHIN_MS
            ? ['warning', 'will expire within 120 days at']
            : ['info', 'is ok, expires at'];
      return `level=${level} msg="${basename(file)}: certificate ${verdict} ${at}"`;
    });
  }

  /** The program tells a server by this folder, whatever it runs as now. */
  get #isServer(): boolean {
    return existsSync(join(this.dataDir, 'server/tls'));
  }

  #leaves(isServer = this.#isServer): Leaf[] {
    return (Object.keys(LEAVES) as Leaf[]).filter((leaf) => isServer || leaf.startsWith('agent/'));
  }

  /** With no `days`, the lab's own certificate will do, which spares a new lab dozens of signatures. */
  #issue(leaf: Leaf, days?: number): void {
    const { ca, caKey, [LEAVES[leaf]]: pair } = this.pki;
    const pem =
      days === undefined
        ? readFileSync(pair.cert, 'utf8')
        : execFileSync(
            this.site.tool('openssl'),
            ['x509', '-in', pair.cert, '-CA', ca, '-CAkey', caKey, '-days', String(days)],
            { encoding: 'utf8', stdio: 'pipe' },
          );
    this.#write(`${leaf}.key`, readFileSync(pair.key, 'utf8'));
    this.#write(`${leaf}.crt`, pem + readFileSync(ca, 'utf8'));
  }

  #write(name: string, text: string): void {
    const file = join(this.dataDir, name);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text, { mode: 0o600 });
  }
}
