import { randomUUID } from 'node:crypto';
import { mkdir, open, readdir, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, Failure } from '../common/errors.ts';
import { HOUR } from '../common/time.ts';
import { DamagedSnapshot, verified } from './contents.ts';

export interface Snapshot {
  name: string;
  path: string;
  takenAt: number;
  bytes: number;
  runId: string;
  isUploaded: boolean;
}

/** A snapshot stays if any one of these keeps it. */
export interface Retention {
  /** The newest this many. */
  keep: number;
  /** All that are younger than this, in milliseconds. */
  keepFor: number;
  /** The newest of each of the last this many UTC days that have one, not counting today. */
  keepDays: number;
}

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

const dayOf = (time: number): number => Math.floor(time / (24 * HOUR));

/** Those that may be deleted, newest first. Of two that were taken in the same second, the first counts as newer. */
export function expiredSnapshots<T extends { takenAt: number }>(
  snapshots: readonly T[],
  { keep, keepFor, keepDays }: Retention,
  now: number,
): T[] {
  const newestFirst = [...snapshots].sort((a, b) => b.takenAt - a.takenAt);
  const daily = new Map<number, T>();
  for (const snapshot of newestFirst) {
    const day = dayOf(snapshot.takenAt);
    if (day < dayOf(now) && daily.size < keepDays && !daily.has(day)) daily.set(day, snapshot);
  }
  const isRecent = ({ takenAt }: T): boolean => keepFor > 0 && now - takenAt < keepFor;
  const isDaily = (snapshot: T): boolean => daily.get(dayOf(snapshot.takenAt)) === snapshot;
  return newestFirst.slice(keep).filter((snapshot) => !isRecent(snapshot) && !isDaily(snapshot));
}

/** One pass of deleting, in the folder or in the bucket. */
export interface Pruning {
  retention: Retention;
  /** This run's own snapshot stays, even if a wrong clock has made others look newer. */
  runId: string;
  onDeleted(name: string): void;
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

  /** The file gets its name only once it is whole, verified and on the disk. Returns that name. */
  async save(
    chunks: AsyncIterable<Buffer>,
    runId: string,
    onBytes: (bytes: number) => void,
  ): Promise<string> {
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
      return name;
    } catch (error) {
      await rm(partial, { force: true }).catch(() => undefined);
      if (error instanceof DamagedSnapshot)
        throw new Failure(`The snapshot ${error.message}, so it was thrown away.`);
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

  /** Deletes the expired snapshots, and clears what a crash left half-written. */
  async prune({ retention, runId, onDeleted }: Pruning): Promise<void> {
    for (const snapshot of expiredSnapshots(await this.list(), retention, Date.now())) {
      if (snapshot.runId === runId) continue;
      await rm(snapshot.path, { force: true });
      onDeleted(snapshot.name);
      await rm(snapshot.path + UPLOADED, { force: true });
    }
    for (const name of (await readdir(this.path)).filter((entry) => entry.endsWith('.partial'))) {
      const file = await stat(join(this.path, name)).catch(() => undefined);
      if (file && file.mtimeMs < Date.now() - HOUR) await rm(join(this.path, name), { force: true });
    }
  }
}
