import { z } from 'zod';
import { Refusal, raise, UsageError } from '../../src/common/errors.ts';
import { firstFew } from '../../src/common/format.ts';
import { normalise, unknownName } from '../../src/common/names.ts';
import { type AnyBackup, listAllBackups } from '../../src/kube/backups.ts';
import { type Lack, readVelero, type Velero } from '../../src/kube/velero/installation.ts';
import type { Touch } from '../../src/runs/api/index.ts';
import type { Cluster } from '../world.ts';

export const backupInput = z.object({ cluster: z.string(), backup: z.string() });
export type BackupInput = z.output<typeof backupInput>;

export const noBackupTool = (cluster: string): Refusal =>
  new Refusal(`${cluster} has no Velero, and is no Harvester, so nothing can back it up.`, {
    details: [
      'Install Velero with --features=EnableCSI, --use-node-agent and, for VMs, the KubeVirt plugin.',
    ],
  });

export const allBackups = async ({ name, kube }: Cluster): Promise<AnyBackup[]> =>
  (await listAllBackups(kube)) ?? raise(noBackupTool(name));

export const veleroOf = async ({ name, kube }: Cluster): Promise<Velero> =>
  (await readVelero(kube)) ?? raise(noBackupTool(name));

export const findBackup = async (cluster: Cluster, typed: string): Promise<AnyBackup> =>
  backupAmong(await allBackups(cluster), typed);

export function backupAmong(all: AnyBackup[], typed: string): AnyBackup {
  const exact = all.filter(({ name }) => name === normalise(typed));
  const found =
    exact.length > 0 ? exact : all.filter(({ object }) => object.metadata.name === normalise(typed));
  if (found.length > 1)
    throw new UsageError(`"${typed}" could be ${firstFew(found.map(({ name }) => name))}.`);
  return (
    found[0] ??
    raise(
      unknownName(
        'backup',
        typed,
        all.map(({ name }) => name),
      ),
    )
  );
}

/** So that a backup is not deleted while it is restored. */
export const touchOfBackup = (cluster: string, name: string): Touch => ({
  cluster,
  object: `backup/${name}`,
});

export function requireNothingLacking(lacks: Lack[]): void {
  const [first, ...rest] = lacks;
  if (!first) return;
  const fixOf = ({ fix }: Lack): { code: string }[] => (fix ? [{ code: fix }] : []);
  throw new Refusal(first.problem, {
    details: [...fixOf(first), ...rest.flatMap((lack) => [lack.problem, ...fixOf(lack)])],
  });
}
