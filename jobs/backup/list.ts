import { z } from 'zod';
import { firstFew, formatDuration } from '../../src/common/format.ts';
import type { AnyBackup } from '../../src/kube/backups.ts';
import { VM_ANNOTATION } from '../../src/kube/velero/objects.ts';
import { backupProblems, readSchedules } from '../problems/backups.ts';
import { showBackup } from '../problems/buttons.ts';
import type { Runbook } from '../world.ts';
import { allBackups } from './find.ts';

const input = z.object({ cluster: z.string(), namespace: z.string().optional() });

const MOST_SHOWN = 40;

export const markOfBackup = ({ state }: AnyBackup): string =>
  ({ complete: '🟢', failed: '🔴', 'under way': '⏳' })[state];

export function coverageOf(backup: AnyBackup): string {
  if (backup.tool === 'harvester') return `${backup.object.spec.type} of ${backup.object.spec.source.name}`;
  const vm = backup.object.metadata.annotations[VM_ANNOTATION];
  return backup.namespaces ? `${firstFew(backup.namespaces, 2)}${vm ? `/${vm}` : ''}` : 'several namespaces';
}

export const summaryOf = ({ name, tool, state, phase, startedAt, namespaces }: AnyBackup): object => ({
  ...{ name, tool, state, phase },
  startedAt: new Date(startedAt).toISOString(),
  namespaces: namespaces ?? null,
});

export const backupList: Runbook<z.output<typeof input>> = {
  name: 'backup-list',
  version: 1,
  kind: 'read',
  isShared: true,
  input,
  title: () => 'List backups',

  async run({ world }, { cluster, namespace }) {
    const [all, schedules] = await Promise.all([
      allBackups(world.cluster(cluster)),
      readSchedules(world.cluster(cluster)),
    ]);
    const backups = all.filter(
      ({ namespaces }) => !namespace || !namespaces || namespaces.includes(namespace),
    );
    const problems = backupProblems({ cluster, at: Date.now(), schedules });
    return {
      blocks: [
        { heading: `Backups · ${namespace ?? cluster}` },
        ...problems.map(({ title }) => `🟡 ${title}`),
        ...(backups.length === 0 ? ['There are none.'] : []),
        ...backups
          .slice(0, MOST_SHOWN)
          .flatMap((one) => [
            `${markOfBackup(one)} ${one.name}`,
            [
              `${formatDuration(Date.now() - one.startedAt)} ago`,
              coverageOf(one),
              ...(one.state === 'complete' ? [] : [one.phase]),
            ].join(' · '),
          ]),
        ...(backups.length > MOST_SHOWN ? [`And ${backups.length - MOST_SHOWN} older ones.`] : []),
        ...backups
          .slice(0, 1)
          .map(({ name }) => ({ ...showBackup(cluster, name), button: 'Show the newest' })),
      ],
      result: { backups: backups.map(summaryOf) },
    };
  },
};
