import { readVelero } from '../../../src/kube/velero/installation.ts';
import type { Runbook } from '../../world.ts';
import { type CreateInput, createInput, subjectOf } from './contents.ts';
import { backUpWithHarvester } from './with-harvester.ts';
import { backUpWithVelero } from './with-velero.ts';

export const backupCreate: Runbook<CreateInput> = {
  name: 'backup-create',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input: createInput,
  title: (given) => `${given.type === 'snapshot' ? 'Take a snapshot of' : 'Back up'} ${subjectOf(given)}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts: usesVelero } = await run.phase<boolean>({
      id: 'tool',
      async observe() {
        const velero = given.type ? undefined : await readVelero(cluster.kube);
        // Its kinds outlive an uninstall.
        return velero !== undefined && (velero.server !== undefined || velero.locations.length > 0);
      },
      steps: () => [],
    });
    return await (usesVelero ? backUpWithVelero : backUpWithHarvester)(run, cluster, given);
  },
};
