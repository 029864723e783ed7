import { createReadStream } from 'node:fs';
import { Failure, messageOf, raise } from '../common/errors.ts';
import { SECOND, withDeadline } from '../common/time.ts';
import type { NodeMachine } from '../config/inventory.ts';
import type { S3Config } from '../config/schema.ts';
import type { Program } from '../distros/distribution.ts';
import { listOwnSnapshots, ownBucketIn, takenAtOf } from '../distros/own-snapshots.ts';
import { serverUnitOf } from '../distros/server-setup.ts';
import { readUnitStart } from '../distros/unit-start.ts';
import type { SshClient } from '../ssh/client.ts';
import { download } from '../ssh/transfer.ts';
import { listBucket, readFromBucket } from './bucket.ts';
import { unzipped } from './contents.ts';
import { parseSnapshotName, type SnapshotFolder } from './folder.ts';

export interface Restorable {
  name: string;
  takenAt: number;
  bytes: number;
  /** A bucket with a `server` is the distribution's, whose keys are in that server's settings. */
  place:
    | { kind: 'slipway'; path: string }
    | { kind: 'server'; server: string; path: string }
    | { kind: 'bucket'; bucket: string; server?: string };
}

interface Places {
  folder: SnapshotFolder;
  s3?: S3Config;
  program: Program;
  machines(): NodeMachine[];
  ssh(machine: string): SshClient;
}

const LIST_WITHIN_MS = 10 * SECOND;

export function describePlace({ place }: Restorable): string {
  if (place.kind === 'slipway') return 'kept by Slipway';
  return place.kind === 'server' ? `on ${place.server}` : `in the bucket ${place.bucket}`;
}

/** Every snapshot of one cluster that could be restored, wherever it is. None of it needs the Kubernetes API. */
export class SnapshotCatalogue {
  constructor(private readonly places: Places) {}

  /** Newest first, and of one snapshot's copies the nearest first. `gaps` are the places that couldn't be listed. */
  async list(): Promise<{ snapshots: Restorable[]; gaps: string[] }> {
    const { folder, s3, machines } = this.places;
    const gaps: string[] = [];
    const from = (place: string, listing: Promise<Restorable[]>): Promise<Restorable[]> =>
      withDeadline(listing, LIST_WITHIN_MS, 'it').catch((error) => {
        gaps.push(`${place}: ${messageOf(error)}`);
        return [];
      });
    const buckets = new Map<string, Promise<Restorable[]>>();
    const onServer = async (server: string): Promise<Restorable[]> => {
      const { settings } = await this.#startOf(server);
      const own = ownBucketIn(settings);
      if (own && !buckets.has(own.bucket))
        buckets.set(own.bucket, from(`the bucket ${own.bucket}`, this.#inBucket(own, server)));
      return (await listOwnSnapshots(this.places.ssh(server), this.places.program, settings)).map(
        ({ path, ...rest }) => ({ ...rest, place: { kind: 'server', server, path } }),
      );
    };
    const lists = await Promise.all([
      folder.list().then((kept) =>
        kept.map(
          ({ name, takenAt, bytes, path }): Restorable => ({
            name,
            takenAt,
            bytes,
            place: { kind: 'slipway', path },
          }),
        ),
      ),
      ...machines()
        .filter(({ role }) => role === 'server')
        .map(({ machine }) => from(machine, onServer(machine))),
      s3 ? from(`the bucket ${s3.bucket}`, this.#inBucket(s3)) : [],
    ]);
    const snapshots = [...lists, ...(await Promise.all(buckets.values()))].flat();
    return { snapshots: snapshots.sort((a, b) => b.takenAt - a.takenAt), gaps: gaps.sort() };
  }

  /** As etcd wrote it, so unzipped. */
  async *read({ name, place }: Restorable, signal: AbortSignal): AsyncGenerator<Buffer> {
    const stored =
      place.kind === 'slipway'
        ? createReadStream(place.path, { signal })
        : place.kind === 'server'
          ? download(this.places.ssh(place.server), place.path, signal)
          : readFromBucket({ s3: await this.#keysTo(place), signal }, name);
    yield* name.endsWith('.zip') ? unzipped(stored) : stored;
  }

  #startOf(server: string): ReturnType<typeof readUnitStart> {
    const { ssh, program } = this.places;
    return readUnitStart(ssh(server), program, serverUnitOf(program));
  }

  async #keysTo({ bucket, server }: { bucket: string; server?: string }): Promise<S3Config> {
    const s3 = server ? ownBucketIn((await this.#startOf(server)).settings) : this.places.s3;
    return s3 ?? raise(new Failure(`The keys to the bucket ${bucket} are gone.`));
  }

  async #inBucket(s3: S3Config, server?: string): Promise<Restorable[]> {
    const objects = await listBucket({ s3, signal: AbortSignal.timeout(LIST_WITHIN_MS) });
    return objects.flatMap(({ name, bytes }): Restorable[] => {
      const takenAt = server ? takenAtOf(name) : parseSnapshotName(this.places.folder.cluster, name)?.takenAt;
      return takenAt ? [{ name, bytes, takenAt, place: { kind: 'bucket', bucket: s3.bucket, server } }] : [];
    });
  }
}

/** One line for each snapshot, however many copies it has. */
export const withoutCopies = (snapshots: Restorable[]): Restorable[] =>
  snapshots.filter(({ name }, index) => snapshots.findIndex((other) => other.name === name) === index);
