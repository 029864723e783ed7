import { createHash } from 'node:crypto';
import { pipeline } from 'node:stream';
import { createInflateRaw } from 'node:zlib';
import { Failure } from '../common/errors.ts';

// What an etcd snapshot's bytes tell, with no etcd to open it.

const HASH_BYTES = 32;
const PAGE_BYTES = 512;
/** Longer than anything that is looked for, so nothing is missed between two chunks. */
const OVERLAP_BYTES = 512;

export class DamagedSnapshot extends Failure {}

/** Passes a snapshot through, and throws at its end unless the last 32 bytes are the hash of the rest. */
export async function* verified(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const hash = createHash('sha256');
  let trailer = Buffer.alloc(0);
  let bytes = 0;
  for await (const chunk of chunks) {
    const held = Buffer.concat([trailer, chunk]);
    hash.update(held.subarray(0, -HASH_BYTES));
    trailer = held.subarray(-HASH_BYTES);
    bytes += chunk.length;
    yield chunk;
  }
  if (bytes <= HASH_BYTES || bytes % PAGE_BYTES !== HASH_BYTES)
    throw new DamagedSnapshot(`is cut short at ${bytes} bytes`);
  if (!hash.digest().equals(trailer)) throw new DamagedSnapshot("doesn't match its SHA-256");
}

const ZIP = { signature: 0x04034b50, headerBytes: 30, deflated: 8 };

async function* afterZipHeader(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let head: Buffer | undefined = Buffer.alloc(0);
  for await (const chunk of chunks) {
    if (!head) {
      yield chunk;
      continue;
    }
    head = Buffer.concat([head, chunk]);
    if (head.length < ZIP.headerBytes) continue;
    if (head.readUInt32LE(0) !== ZIP.signature || head.readUInt16LE(8) !== ZIP.deflated)
      throw new DamagedSnapshot('is no zip file as k3s and RKE2 write them');
    const start: number = ZIP.headerBytes + head.readUInt16LE(26) + head.readUInt16LE(28);
    if (head.length < start) continue;
    yield head.subarray(start);
    head = undefined;
  }
}

/**
 * Of a zip with one file. Zip libraries want a file to seek in, or guess at the end of an entry whose size follows it,
 * as Go's does.
 */
export async function* unzipped(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    yield* pipeline(afterZipHeader(chunks), createInflateRaw(), () => undefined);
  } catch (error) {
    throw /^Z_/.test(String((error as NodeJS.ErrnoException).code))
      ? new DamagedSnapshot("can't be unzipped")
      : error;
  }
}

/** Pages that etcd has freed still hold old keys, so the lists may name too much, but never too little. */
export interface SnapshotContents {
  sha256: string;
  bytes: number;
  /** Of the tokens that the cluster's CAs are encrypted with. */
  tokenHashes: string[];
  nodes: string[];
  /** Each is the highest minor version found, such as `3.5` and `1.34`. */
  etcdVersion?: string;
  kubernetesVersion?: string;
}

const PATTERNS = {
  tokenHashes: /\/bootstrap\/([0-9a-f]{12})/g,
  nodes: /\/registry\/minions\/([a-z0-9.-]+)(?=[^a-z0-9.-])/g,
  etcd: /clusterVersion(3\.\d+)\.\d/g,
  kubernetes: /v(1\.\d+)\.\d+\+(?:k3s|rke2r)\d/g,
};

export const byVersion = (a: string, b: string): number => a.localeCompare(b, 'en', { numeric: true });

/** k3s and RKE2 hash only the password, which is all of a short token. */
export const tokenHashOf = (token: string): string =>
  createHash('sha256')
    .update(token.replace(/^K10[0-9a-f]*::[^:]*:/, ''))
    .digest('hex')
    .slice(0, 12);

/** Throws `DamagedSnapshot` unless etcd would take it. */
export async function readContents(chunks: AsyncIterable<Buffer>): Promise<SnapshotContents> {
  const hash = createHash('sha256');
  const found = new Map(Object.values(PATTERNS).map((pattern) => [pattern, new Set<string>()]));
  let [text, bytes] = ['', 0];
  for await (const chunk of verified(chunks)) {
    hash.update(chunk);
    bytes += chunk.length;
    text = text.slice(-OVERLAP_BYTES) + chunk.toString('latin1');
    // A match is a slice, which would keep its whole chunk in memory.
    for (const [pattern, values] of found)
      for (const [, value = ''] of text.matchAll(pattern))
        if (!values.has(value)) values.add(Buffer.from(value).toString());
  }
  const all = (pattern: RegExp): string[] => [...(found.get(pattern) ?? [])].sort(byVersion);
  return {
    sha256: hash.digest('hex'),
    bytes,
    tokenHashes: all(PATTERNS.tokenHashes),
    nodes: all(PATTERNS.nodes),
    etcdVersion: all(PATTERNS.etcd).at(-1),
    kubernetesVersion: all(PATTERNS.kubernetes).at(-1),
  };
}
