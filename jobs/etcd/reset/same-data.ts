import { button } from '../../../src/common/blocks.ts';
import { Failure, messageOf } from '../../../src/common/errors.ts';
import { inWords } from '../../../src/common/format.ts';
import type { MemberClient } from '../../../src/etcd/member-client.ts';
import type { FinishedPhase, Memo } from '../../../src/runs/api/index.ts';
import { retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { probeServer, usingServer } from '../../steps/etcd/servers.ts';
import { gateTimeout } from '../../steps/gates/services.ts';
import type { Step } from '../../world.ts';

// A reset drops the end of the log that a killed member had applied but not yet marked as committed. The survivor keeps
// that write, and in a young cluster, where a new member replays the log, nobody else gets it. etcd doesn't notice.

/** `snapshot` is the survivor's. */
const divergence: Memo<{ machines: string[]; snapshot: string }> = { key: 'divergence' };

export function compareData(cluster: string, machine: string, through: string): Step {
  return {
    id: `compare-${machine}`,
    title: `Compare ${machine}'s data with ${through}'s`,
    effect: 'read',
    makesSafe: true,
    timeoutMs: gateTimeout(cluster),
    async act(step) {
      const { world, runId, signal } = step;
      const { status } = await probeServer(world, cluster, machine);
      if (!status) return retry(`etcd on ${machine} doesn't answer`);
      const hashOn = (name: string): ReturnType<MemberClient['hashAt']> =>
        usingServer(world, cluster, name, (client) => client.hashAt(status.revision));
      const hashes = await Promise.all([hashOn(machine), hashOn(through)]).catch(messageOf);
      if (typeof hashes === 'string') return retry(hashes);
      const [own, theirs] = hashes;
      if (own.compactedAt !== theirs.compactedAt) return retry('a compaction came in between');
      if (own.hash === theirs.hash) return skipped();

      const earlier = step.recall(divergence);
      const snapshot =
        earlier?.snapshot ??
        (await usingServer(world, cluster, through, (client) =>
          world.cluster(cluster).snapshots.save(client.snapshot(signal), runId, () => undefined),
        ));
      await step.remember(divergence, {
        machines: [...new Set([...(earlier?.machines ?? []), machine])],
        snapshot,
      });
      return warned('they differ');
    },
  };
}

/** After the phase, so that the run ends and the restore finds the cluster's lock free. */
export function requireSameData(
  cluster: string,
  through: string,
  recall: FinishedPhase<unknown>['recall'],
): void {
  const found = recall(divergence);
  if (!found) return;
  throw new Failure(
    `etcd has quorum, but the data on ${inWords(found.machines)} differs from ${through}'s.`,
    {
      details: [
        `Slipway has saved a snapshot of ${through}. Restoring it gives every server that data.`,
        button('Restore it', `/etcd restore snapshot:${found.snapshot} on:${through} cluster:${cluster}`),
      ],
    },
  );
}
