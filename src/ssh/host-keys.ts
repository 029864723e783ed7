import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import type { ServerHostKeyAlgorithm } from 'ssh2';
import { Refusal, raise } from '../common/errors.ts';
import { MOST_BYTES, readBytes, requireSize, whyUnreadable } from '../common/file-limits.ts';
import { runProgram } from '../common/program.ts';
import { SECOND } from '../common/time.ts';
import type { SshLogin } from '../config/inventory.ts';
import { approvedKeyOf } from '../state/approved-keys.ts';
import { UnreadableState } from '../state/state-file.ts';
import { sshFile } from './ssh-files.ts';

const ALGORITHMS: Record<string, ServerHostKeyAlgorithm[]> = {
  'ssh-ed25519': ['ssh-ed25519'],
  'ecdsa-sha2-nistp256': ['ecdsa-sha2-nistp256'],
  'ecdsa-sha2-nistp384': ['ecdsa-sha2-nistp384'],
  'ecdsa-sha2-nistp521': ['ecdsa-sha2-nistp521'],
  'ssh-rsa': ['rsa-sha2-512', 'rsa-sha2-256'],
};
export const EVERY_ALGORITHM = Object.values(ALGORITHMS).flat();

/** Plain JSON, so that it can be one of a run's facts. */
export interface HostKey {
  type: string;
  /** In base64, as in `known_hosts`. */
  key: string;
  fingerprint: string;
}

/** `unknown`: the machine has no key on record. `changed`: it has others. */
export type Trust = 'trusted' | 'unknown' | 'changed' | 'revoked';

export interface KnownKeys {
  /** Only the kinds on record are offered, or a server with several would show one that isn't. */
  algorithms: ServerHostKeyAlgorithm[];
  trusted: HostKey[];
  /** To add to a refusal, if the approved key can't be read. */
  damage: string;
  trustIn(key: HostKey): Trust;
  objectionTo(key: Buffer): Refusal | undefined;
}

export class HostKeyRefusal extends Refusal {
  constructor(
    reason: string,
    readonly login: SshLogin,
    readonly trust: Trust,
  ) {
    super(reason);
  }
}

/** From the key's wire format, which starts with its type. */
export function hostKeyOf(blob: Buffer): HostKey {
  return {
    type: blob.length < 4 ? '' : blob.toString('latin1', 4, 4 + blob.readUInt32BE(0)),
    key: blob.toString('base64'),
    fingerprint: `SHA256:${createHash('sha256').update(blob).digest('base64').replace(/=+$/, '')}`,
  };
}

const decode = (key: string): HostKey => hostKeyOf(Buffer.from(key, 'base64'));

/** The name under which `ssh` files the machine's keys. */
export function knownHostsName({ address, port, hostKeyAlias }: SshLogin): string {
  return (hostKeyAlias ?? (port === 22 ? address : `[${address}]:${port}`)).toLowerCase();
}

const filesOf = (login: SshLogin): string[] => [login.knownHosts, ...(login.moreKnownHosts ?? [])];

type Line = HostKey & { marker?: string };

/** OpenSSH does the look-up, so hashed names, ports and wildcards mean what they mean to `ssh`. */
async function linesFor(entry: string, files: string[]): Promise<Line[]> {
  for (const file of files) requireSize(file, MOST_BYTES.hostKeys);
  const found = await Promise.all(
    files
      .filter((file) => existsSync(file))
      .map((file) => runProgram(['ssh-keygen', '-F', entry, '-f', file], { timeoutMs: 10 * SECOND })),
  );
  return found
    .flatMap(({ stdout }) => [...stdout.matchAll(/^[ \t]*(?:@(\S+)[ \t]+)?[^#\s]\S*[ \t]+\S+[ \t]+(\S+)/gm)])
    .map(([, marker, key = '']) => ({ marker, ...decode(key) }));
}

async function linesOf(login: SshLogin): Promise<Line[]> {
  const lines = await linesFor(knownHostsName(login), filesOf(login));
  if (lines.some(({ marker }) => !marker) || login.port === 22 || login.hostKeyAlias) return lines;
  // `ssh` too falls back on an entry without the port.
  return [...lines, ...(await linesFor(login.address.toLowerCase(), filesOf(login)))];
}

function readRevoked(file: string): string {
  try {
    return readBytes(file, MOST_BYTES.hostKeys).toString('latin1');
  } catch (error) {
    throw new Refusal(`Can't read ${file}, the SSH config's RevokedHostKeys (${whyUnreadable(error)})`);
  }
}

/** `RevokedHostKeys` names a list of public keys, or a revocation list in OpenSSH's own format. */
async function revokedByList(
  { revokedHostKeys: file, stateDir }: SshLogin,
  keys: HostKey[],
): Promise<string[]> {
  if (!file) return [];
  const list = readRevoked(file);
  const revoked: string[] = [];
  for (const { type, key } of keys) {
    const isListed = async (): Promise<boolean> => {
      const query = ['ssh-keygen', '-Q', '-f', file, sshFile(stateDir, 'pub', `${type} ${key}\n`)];
      return (await runProgram(query, { timeoutMs: 10 * SECOND })).code !== 0;
    };
    if (list.startsWith('SSHKRL') ? await isListed() : list.includes(key)) revoked.push(key);
  }
  return revoked;
}

/** What is on record for a machine, which may be nothing. */
export async function keysOnRecord(login: SshLogin): Promise<KnownKeys> {
  const { name, pinnedKey, stateDir } = login;
  const [lines, stored] = await Promise.all([
    linesOf(login),
    stateDir ? approvedKeyOf({ stateDir }, name).inspect() : undefined,
  ]);
  // A damaged approval counts as withdrawn, so that it cuts off no machine that `known_hosts` vouches for.
  const [approved, damage] =
    stored instanceof UnreadableState ? [undefined, ` ${stored.message}`] : [stored, ''];
  const listed = lines.filter(
    ({ marker, type, key }) => !marker && type in ALGORITHMS && !approved?.replaces.includes(key),
  );
  const candidates = pinnedKey
    ? [decode(pinnedKey)]
    : [...(approved ? [decode(approved.key)] : []), ...listed];
  const revoked = [
    ...lines.filter(({ marker }) => marker === 'revoked').map(({ key }) => key),
    ...(await revokedByList(login, candidates)),
  ];
  const trustIn = ({ key }: HostKey): Trust => {
    if (revoked.includes(key)) return 'revoked';
    if (candidates.some((candidate) => candidate.key === key)) return 'trusted';
    return candidates.length > 0 ? 'changed' : 'unknown';
  };
  return {
    algorithms: [...new Set(candidates.flatMap(({ type }) => ALGORITHMS[type] ?? []))],
    trusted: candidates.filter((key) => trustIn(key) === 'trusted'),
    damage,
    trustIn,
    objectionTo(blob: Buffer): Refusal | undefined {
      const presented = hostKeyOf(blob);
      const trust = trustIn(presented);
      if (trust === 'trusted') return undefined;
      const expected = pinnedKey || approved ? 'that was approved' : `in ${login.knownHosts}`;
      const fault =
        trust === 'revoked'
          ? `is revoked in ${[login.knownHosts, login.revokedHostKeys].filter(Boolean).join(' or ')}`
          : `is not the one ${expected}`;
      return new HostKeyRefusal(
        `The host key of ${name} (${presented.fingerprint}) ${fault}, so Slipway did not log in.${damage}`,
        login,
        trust,
      );
    },
  };
}

/** Refuses a machine that has no key on record. */
export async function knownKeys(login: SshLogin): Promise<KnownKeys> {
  const keys = await keysOnRecord(login);
  if (keys.algorithms.length > 0) return keys;
  const hasAuthority = (await linesOf(login)).some(({ marker }) => marker === 'cert-authority');
  const remedy = hasAuthority
    ? "Slipway can't check host certificates, so add the machine's own key beside the @cert-authority line."
    : `Connect to ${knownHostsName(login)} once with ssh, and check the fingerprint.`;
  throw new HostKeyRefusal(
    `${login.name} has no host key in ${login.knownHosts}. ${remedy}${keys.damage}`,
    login,
    'unknown',
  );
}

/** Trusts `key` in place of every key that the machine has now. A key added to `known_hosts` later counts too. */
export async function approveHostKey(login: SshLogin, { key, fingerprint }: HostKey): Promise<void> {
  if ((await keysOnRecord({ ...login, pinnedKey: key })).trusted.length === 0)
    throw new HostKeyRefusal(`The host key ${fingerprint} of ${login.name} is revoked.`, login, 'revoked');
  const replaces = (await linesOf(login)).filter(({ marker }) => !marker).map((line) => line.key);
  const stateDir = login.stateDir ?? raise(new Error(`${login.name} has no state folder`));
  await approvedKeyOf({ stateDir }, login.name).write({ key, replaces });
}
