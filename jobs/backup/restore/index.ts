import type { AnyBackup } from '../../../src/kube/backups.ts';
import type { Runbook } from '../../world.ts';
import { findBackup } from '../find.ts';
import { type RestoreInput, restoreInput } from './common.ts';
import { restoreWithHarvester } from './with-harvester.ts';
import { restoreWithVelero } from './with-velero.ts';

export const backupRestore: Runbook<RestoreInput> = {
  name: 'backup-restore',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input: restoreInput,
  title: ({ backup, into }) => `Restore ${backup}${into ? ` into ${into}` : ''}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<{
      tool: AnyBackup['tool'];
      backup: { namespace: string; name: string };
    }>({
      id: 'find',
      async observe() {
        const { tool, object } = await findBackup(cluster, given.backup);
        return { tool, backup: { namespace: object.metadata.namespace, name: object.metadata.name } };
      },
      steps: () => [],
    });
    return await (facts.tool === 'velero' ? restoreWithVelero : restoreWithHarvester)(
      run,
      cluster,
      facts.backup,
      given,
    );
  },
};
