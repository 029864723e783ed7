import { type Block, button } from '../../../src/common/blocks.ts';
import { Refusal, raise } from '../../../src/common/errors.ts';
import { formatBytes, formatDuration } from '../../../src/common/format.ts';
import { findName, unknownName } from '../../../src/common/names.ts';
import { SECOND } from '../../../src/common/time.ts';
import { describePlace, type Restorable, withoutCopies } from '../../../src/snapshots/catalogue.ts';
import {
  byVersion,
  DamagedSnapshot,
  readContents,
  type SnapshotContents,
  tokenHashOf,
} from '../../../src/snapshots/contents.ts';
import type { Context } from '../../world.ts';

// Choosing a snapshot, and all that can be known of it before anything stops.

export interface Chosen {
  snapshot: Restorable;
  contents: SnapshotContents;
  others: Restorable[];
  /** The places that couldn't be listed. */
  gaps: string[];
}

export const ageOf = ({ takenAt }: Restorable): string =>
  formatDuration(Math.max(SECOND, Date.now() - takenAt));

export const describeSnapshot = (snapshot: Restorable): string =>
  `${snapshot.name}: ${ageOf(snapshot)} old, ${formatBytes(snapshot.bytes)}, ${describePlace(snapshot)}`;

/** Of a snapshot's copies, the first that is whole. */
export async function chooseSnapshot(
  { world, signal, progress }: Context,
  cluster: string,
  typed?: string,
): Promise<Chosen> {
  const { restorable } = world.cluster(cluster);
  const { snapshots, gaps } = await restorable.list();
  const names = withoutCopies(snapshots).map(({ name }) => name);
  if (names.length === 0)
    throw new Refusal(`No snapshot of ${cluster} can be found.`, {
      details: gaps.map((gap) => `Can't list ${gap}`),
    });
  const bare = typed?.replace(/.*\//, '');
  const name =
    bare === undefined ? names[0] : (findName(bare, names) ?? raise(unknownName('snapshot', bare, names)));
  const others = withoutCopies(snapshots).filter((other) => other.name !== name);
  const damage: Block[] = [];
  for (const snapshot of snapshots.filter((copy) => copy.name === name)) {
    progress(`Verifying ${snapshot.name}`);
    try {
      return { snapshot, contents: await readContents(restorable.read(snapshot, signal)), others, gaps };
    } catch (error) {
      if (!(error instanceof DamagedSnapshot)) throw error;
      damage.push(`The copy ${describePlace(snapshot)} ${error.message}.`);
    }
  }
  const older = names[names.indexOf(name ?? '') + 1];
  throw new Refusal(`The snapshot ${name} is damaged.`, {
    details: [
      ...damage,
      ...(older ? [button('Use the one before', `/etcd restore snapshot:${older} cluster:${cluster}`)] : []),
    ],
  });
}

/** What the server that restores has. Each is absent if it can't be read. */
export interface Restorer {
  machine: string;
  token?: string;
  etcdVersion?: string;
  kubernetesVersion?: string;
}

/** Refuses what can't work. Returns what was checked, and what a person must weigh. Pure. */
export function judgeSnapshot(
  contents: SnapshotContents,
  { machine, token, etcdVersion, kubernetesVersion }: Restorer,
): { verified: string[]; warnings: string[] } {
  const needsToken = ['Give it the token of the time when the snapshot was taken, as token in its config.'];
  if (!token)
    throw new Refusal(`${machine} has no server token, which the snapshot's CAs are encrypted with.`, {
      details: needsToken,
    });
  const knowsToken = contents.tokenHashes.length > 0;
  if (knowsToken && !contents.tokenHashes.includes(tokenHashOf(token)))
    throw new Refusal(`The snapshot was taken with another server token than ${machine} has.`, {
      details: needsToken,
    });
  const etcdMinor = etcdVersion?.split('.').slice(0, 2).join('.');
  if (contents.etcdVersion && etcdMinor && byVersion(contents.etcdVersion, etcdMinor) > 0)
    throw new Refusal(
      `The snapshot is of etcd ${contents.etcdVersion}, which ${machine}'s etcd ${etcdMinor} can't open.`,
    );
  const knowsVersion = contents.kubernetesVersion !== undefined && kubernetesVersion !== undefined;
  const isSameVersion = knowsVersion && contents.kubernetesVersion === kubernetesVersion;
  return {
    verified: ['checksum', ...(knowsToken ? ['token'] : []), ...(isSameVersion ? ['version'] : [])],
    warnings: [
      ...(knowsToken ? [] : ["The snapshot doesn't show which token it needs."]),
      ...(knowsVersion ? [] : ["Slipway can't tell whether the snapshot is of this Kubernetes version."]),
      ...(knowsVersion && !isSameVersion
        ? [
            `The snapshot is of Kubernetes ${contents.kubernetesVersion}, and ${machine} runs ${kubernetesVersion}.`,
          ]
        : []),
    ],
  };
}
