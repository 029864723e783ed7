import { z } from 'zod';
import type { Block } from '../../../src/common/blocks.ts';
import { messageOf } from '../../../src/common/errors.ts';
import { formatDuration } from '../../../src/common/format.ts';
import { HOUR, SECOND, withDeadline } from '../../../src/common/time.ts';
import { allMachines } from '../../../src/config/inventory.ts';
import { type CertificateFile, readCertificates } from '../../../src/distros/certificates.ts';
import { machinesIn } from '../../steps/etcd/servers.ts';
import type { World } from '../../world.ts';
import { ownLoginsIn } from './own-logins.ts';

const SSH_WITHIN_MS = 5 * SECOND;
const DAY = 24 * HOUR;
export const WARN_WITHIN_MS = 30 * DAY;

/** The first of a holder's certificates to expire. */
export const expirySchema = z.object({
  /** A machine, one of Slipway's own logins, or the cluster's CAs. */
  holder: z.string(),
  kind: z.enum(['machine', 'login', 'ca']),
  file: z.string().optional(),
  expiresAt: z.number(),
});
export type Expiry = z.output<typeof expirySchema>;

export interface Holdings {
  machines: { machine: string; files: CertificateFile[] }[];
  /** Machines whose certificates can't be read, and why. */
  unread: { machine: string; reason: string }[];
}

export async function readHoldings(world: World, cluster: string): Promise<Holdings> {
  const holdings: Holdings = { machines: [], unread: [] };
  const nodes = (
    await Promise.all([machinesIn(world, cluster, 'server'), machinesIn(world, cluster, 'agent')])
  ).flat();
  const withoutLogin = allMachines(world.config)
    .filter(({ isGuest, role, address }) => isGuest && role !== 'server' && address === undefined)
    .map(({ name }) => name);
  const read = async (machine: string): Promise<CertificateFile[] | string> => {
    if (withoutLogin.includes(machine)) return 'the config gives it no address';
    const reading = readCertificates(world.ssh(machine), world.cluster(cluster).program);
    return await withDeadline(reading, SSH_WITHIN_MS, machine).then(
      (files) => (files.some(({ isCa }) => !isCa) ? files : 'it has none'),
      messageOf,
    );
  };
  const found = await Promise.all(
    nodes.map(async ({ machine }) => ({ machine, files: await read(machine) })),
  );
  for (const { machine, files } of found) {
    if (typeof files === 'string') holdings.unread.push({ machine, reason: files });
    else holdings.machines.push({ machine, files });
  }
  return holdings;
}

/** Their etcd turns every client away, and its peers too once they reconnect. */
export const withExpiredEtcd = ({ machines }: Holdings): string[] =>
  machines
    .filter(({ files }) =>
      files.some(({ file, expiresAt }) => file.startsWith('server/tls/etcd/') && expiresAt <= Date.now()),
    )
    .map(({ machine }) => machine);

const soonestFirst = <T extends { expiresAt: number }>(all: T[]): T[] =>
  all.toSorted((a, b) => a.expiresAt - b.expiresAt);

export const firstLeafOf = (files: CertificateFile[]): CertificateFile | undefined =>
  soonestFirst(files.filter(({ isCa }) => !isCa))[0];

/** Soonest first. */
export function expiriesOf(world: World, cluster: string, { machines }: Holdings): Expiry[] {
  const row = (
    holder: string,
    kind: Expiry['kind'],
    first?: { file?: string; expiresAt: number },
  ): Expiry[] => (first ? [{ holder, kind, file: first.file, expiresAt: first.expiresAt }] : []);
  const authorities = machines.flatMap(({ files }) => files.filter(({ isCa }) => isCa));
  return soonestFirst([
    ...machines.flatMap(({ machine, files }) => row(machine, 'machine', firstLeafOf(files))),
    ...ownLoginsIn(world.cluster(cluster).config).flatMap((login) => row(login.name, 'login', login)),
    ...row("The cluster's CA", 'ca', soonestFirst(authorities)[0]),
  ]);
}

export function describeExpiry(expiresAt: number, now = Date.now()): string {
  const gap = Math.abs(expiresAt - now);
  const span = gap < 2 * DAY ? formatDuration(Math.max(gap, SECOND)) : `${Math.floor(gap / DAY)} days`;
  return expiresAt > now ? `expires in ${span}` : `expired ${span} ago`;
}

export const CA_ADVICE: Block = 'A CA never renews itself, and Slipway does not rotate one.';
