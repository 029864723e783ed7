import { createHash, randomUUID } from 'node:crypto';
import { mkdir, open, readdir, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, Failure } from '../common/errors.ts';
import { HOUR } from '../common/time.ts';

export interface Snapshot {
  name: string;
  path: string;
  takenAt: number;
  bytes: number;
  runId: string;
  isUploaded: boolean;
}

const HASH_BYTES = 32;
const PAGE_BYTES = 512;
const UPLOADED = '.uploaded';

/** `<cluster>-<UTC time>-<run id>.db`. Only files named so are ever listed or deleted. */
export function parseSnapshotName(
  cluster: string,
  name: string,
): { takenAt: number; runId: string } | undefined {
  const match =
    name.startsWith(`${cluster}-`) &&
    /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z-(\w+)\.db$/.exec(name.slice(cluster.length + 1));
  if (!match) return undefined;
  const [, year, month, day, hour, minute, second, runId = ''] = match;
  return { takenAt: Date.parse(`${year}-${month}-${day}T${hour}:${minute}:${second}Z`), runId };
}

/** Passes a snapshot stream through, and throws at its end unless the last 32 bytes are the hash of the rest. */
async function* verified(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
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
    throw new Failure(`The snapshot is cut short at ${bytes} bytes, so it was thrown away.`);
  if (!hash.digest().equals(trailer))
    throw new Failure("The snapshot doesn't match its SHA-256, so it was thrown away.");
}

/** One cluster's snapshots. They hold every Secret, so only the owner can read them. */
export class SnapshotFolder {
  readonly path: string;

  constructor(
    stateDir: string,
    readonly cluster: string,
  ) {
    this.path = join(stateDir, 'snapshots', cluster);
  }

  /** Newest first. */
  async list(): Promise<Snapshot[]> {
    const names = await readdir(this.path).catch((): string[] => []);
    const snapshots: (Snapshot & { writtenAt: number })[] = [];
    for (const name of names) {
      const [parsed, path] = [parseSnapshotName(this.cluster, name), join(this.path, name)];
      const file = parsed && (await stat(path).catch(() => undefined));
      if (file)
        snapshots.push({
          ...parsed,
          name,
          path,
          bytes: file.size,
          writtenAt: file.mtimeMs,
          isUploaded: names.includes(name + UPLOADED),
        });
    }
    return snapshots.sort((a, b) => b.takenAt - a.takenAt || b.writtenAt - a.writtenAt);
  }

  async takenBy(runId: string): Promise<Snapshot | undefined> {
    return (await this.list()).find((snapshot) => snapshot.runId === runId);
  }

  /** The file gets its name only once it is whole, verified and on the disk. */
  async save(chunks: AsyncIterable<Buffer>, runId: string, onBytes: (bytes: number) => void): Promise<void> {
    const name = `${this.cluster}-${new Date().toISOString().replace(/[-:]|\.\d+/g, '')}-${runId}.db`;
    const partial = join(this.path, `${randomUUID()}.partial`);
    try {
      await mkdir(this.path, { recursive: true, mode: 0o700 });
      const file = await open(partial, 'wx', 0o600);
      try {
        let bytes = 0;
        for await (const chunk of verified(chunks)) {
          await file.appendFile(chunk);
          bytes += chunk.length;
          onBytes(bytes);
        }
        await file.sync();
      } finally {
        await file.close();
      }
      await rename(partial, join(this.path, name));
    } catch (error) {
      await rm(partial, { force: true }).catch(() => undefined);
      const code = codeOf(error);
      if (typeof code !== 'string') throw error;
      const isFull = ['ENOSPC', 'EDQUOT', 'EFBIG'].includes(code);
      throw new Failure(
        `${isFull ? 'There is no room for the snapshot' : "Can't write the snapshot"} in ${this.path} (${code}).`,
      );
    }
  }

  async markUploaded({ path }: Snapshot): Promise<void> {
    await writeFile(path + UPLOADED, '', { mode: 0o600 });
  }

  /** Keeps the newest few, and clears what a crash left half-written. */
  async prune(keep: number): Promise<void> {
    for (const { path } of (await this.list()).slice(keep)) {
      await Promise.all([rm(path, { force: true }), rm(path + UPLOADED, { force: true })]);
    }
    for (const name of (await readdir(this.path)).filter((entry) => entry.endsWith('.partial'))) {
      const file = await stat(join(this.path, name)).catch(() => undefined);
      if (file && file.mtimeMs < Date.now() - HOUR) await rm(join(this.path, name), { force: true });
    }
  }
}
