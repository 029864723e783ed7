import http from 'node:http';
import https from 'node:https';
import { parseAddress } from '../common/dial.ts';
import { codeOf, Failure, messageOf } from '../common/errors.ts';
import { MINUTE, withTimeLimit } from '../common/time.ts';
import type { S3Config } from '../config/schema.ts';
import { parseSnapshotName, type Snapshot } from '../state/snapshots.ts';

const UPLOAD_TIMEOUT_MS = 30 * MINUTE;
/** One part is in memory at a time. */
const PART_BYTES = 8 * 1024 * 1024;

export interface Upload {
  s3: S3Config;
  cluster: string;
  snapshot: Snapshot;
  keep: number;
  signal: AbortSignal;
}

async function uploadThrough(agent: http.Agent, { s3, cluster, snapshot, keep }: Upload): Promise<void> {
  // Loaded on first use: most bots never upload, and it is large.
  const { Client } = await import('minio');
  const useSSL = s3.endpoint.startsWith('https:');
  const client = new Client({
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
  const prefix = s3.prefix.replace(/^\/+/, '').replace(/([^/])$/, '$1/');
  await client.fPutObject(s3.bucket, prefix + snapshot.name, snapshot.path);
  const { size } = await client.statObject(s3.bucket, prefix + snapshot.name);
  if (size !== snapshot.bytes) throw new Error(`it holds ${size} of ${snapshot.bytes} bytes`);

  const keys: string[] = [];
  for await (const { name = '' } of client.listObjectsV2(s3.bucket, `${prefix}${cluster}-`)) {
    if (parseSnapshotName(cluster, name.slice(prefix.length))) keys.push(name);
  }
  const older = keys
    .filter((key) => key !== prefix + snapshot.name)
    .sort()
    .reverse();
  for (const key of older.slice(keep - 1)) await client.removeObject(s3.bucket, key);
}

/** Uploads a snapshot, reads its size back, and keeps only the newest few of this cluster's in the bucket. */
export async function uploadSnapshot(upload: Upload): Promise<void> {
  const agent = new (upload.s3.endpoint.startsWith('https:') ? https : http).Agent();
  try {
    await withTimeLimit(UPLOAD_TIMEOUT_MS, upload.signal, (signal) => {
      const stopped = new Promise<never>((_, reject) =>
        signal.addEventListener('abort', () => reject(signal.reason)),
      );
      return Promise.race([uploadThrough(agent, upload), stopped]);
    });
  } catch (error) {
    throw new Failure(
      `The upload to the bucket ${upload.s3.bucket} failed: ${messageOf(error) || codeOf(error)}`,
    );
  } finally {
    agent.destroy();
  }
}
