import http from 'node:http';
import https from 'node:https';
import type { Client } from 'minio';
import { parseAddress } from '../common/dial.ts';
import { codeOf, Failure, messageOf } from '../common/errors.ts';
import { MINUTE, unlessAborted, withTimeLimit } from '../common/time.ts';
import type { S3Config } from '../config/schema.ts';
import { expiredSnapshots, type Pruning, parseSnapshotName, type Snapshot } from './folder.ts';

const TRANSFER_TIMEOUT_MS = 30 * MINUTE;
const LIST_TIMEOUT_MS = 2 * MINUTE;
/** One part is in memory at a time. */
const PART_BYTES = 8 * 1024 * 1024;

export interface Bucket {
  s3: S3Config;
  signal: AbortSignal;
}

const agentFor = (s3: S3Config): http.Agent => new (s3.endpoint.startsWith('https:') ? https : http).Agent();
const prefixOf = (s3: S3Config): string => s3.prefix.replace(/^\/+/, '').replace(/([^/])$/, '$1/');

async function clientFor(s3: S3Config, agent: http.Agent): Promise<Client> {
  // Loaded on first use: most bots never upload, and it is large.
  const minio = await import('minio');
  const useSSL = s3.endpoint.startsWith('https:');
  return new minio.Client({
    endPoint: parseAddress(s3.endpoint).host,
    port: Number(new URL(s3.endpoint).port) || (useSSL ? 443 : 80),
    useSSL,
    region: s3.region,
    accessKey: s3.accessKey,
    secretKey: s3.secretKey,
    partSize: PART_BYTES,
    transportAgent: agent,
    retryOptions: { disableRetry: true },
  });
}

/** The client takes no signal, so its connections are destroyed to stop it. */
async function withBucket<T>(
  { s3, signal }: Bucket,
  timeoutMs: number,
  work: (client: Client, prefix: string, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const agent = agentFor(s3);
  try {
    const client = await clientFor(s3, agent);
    return await withTimeLimit(timeoutMs, signal, (limited) => {
      limited.throwIfAborted();
      return unlessAborted(work(client, prefixOf(s3), limited), limited);
    });
  } catch (error) {
    throw new Failure(messageOf(error) || String(codeOf(error)));
  } finally {
    agent.destroy();
  }
}

/** Uploads a snapshot, and reads its size back. */
export async function uploadSnapshot(bucket: Bucket, snapshot: Snapshot): Promise<void> {
  await withBucket(bucket, TRANSFER_TIMEOUT_MS, async (client, prefix) => {
    await client.fPutObject(bucket.s3.bucket, prefix + snapshot.name, snapshot.path);
    const { size } = await client.statObject(bucket.s3.bucket, prefix + snapshot.name);
    if (size !== snapshot.bytes) throw new Error(`it holds ${size} of ${snapshot.bytes} bytes`);
  });
}

export function listBucket(bucket: Bucket): Promise<{ name: string; bytes: number }[]> {
  return withBucket(bucket, LIST_TIMEOUT_MS, async (client, prefix) => {
    const objects = [];
    for await (const { name, size } of client.listObjectsV2(bucket.s3.bucket, prefix))
      if (name) objects.push({ name: name.slice(prefix.length), bytes: size });
    return objects;
  });
}

export async function* readFromBucket({ s3, signal }: Bucket, name: string): AsyncGenerator<Buffer> {
  const agent = agentFor(s3);
  const stop = (): void => agent.destroy();
  const timer = setTimeout(stop, TRANSFER_TIMEOUT_MS);
  signal.addEventListener('abort', stop);
  try {
    yield* await (await clientFor(s3, agent)).getObject(s3.bucket, prefixOf(s3) + name);
  } catch (error) {
    signal.throwIfAborted();
    throw new Failure(
      `Can't read ${name} from the bucket ${s3.bucket}: ${messageOf(error) || codeOf(error)}`,
    );
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', stop);
    stop();
  }
}

/** Deletes this cluster's expired snapshots from the bucket. */
export async function pruneBucket(
  bucket: Bucket,
  cluster: string,
  { retention, runId, onDeleted }: Pruning,
): Promise<void> {
  await withBucket(bucket, LIST_TIMEOUT_MS, async (client, prefix, signal) => {
    const stored: Pick<Snapshot, 'name' | 'takenAt' | 'runId'>[] = [];
    for await (const { name: key = '' } of client.listObjectsV2(bucket.s3.bucket, `${prefix}${cluster}-`)) {
      const name = key.slice(prefix.length);
      const parsed = parseSnapshotName(cluster, name);
      if (parsed) stored.push({ ...parsed, name });
    }
    // Within one second, this run's is the newest.
    stored.sort((a, b) => Number(b.runId === runId) - Number(a.runId === runId));
    for (const snapshot of expiredSnapshots(stored, retention, Date.now())) {
      if (snapshot.runId === runId) continue;
      signal.throwIfAborted();
      await client.removeObject(bucket.s3.bucket, prefix + snapshot.name);
      onDeleted(snapshot.name);
    }
  });
}
