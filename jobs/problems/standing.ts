import type { Block, Button } from '../../src/common/blocks.ts';
import { inWords } from '../../src/common/format.ts';
import { freezeOf } from '../../src/state/freezes.ts';
import { pausedNamespaces } from '../../src/state/pauses.ts';
import { shutdownOf } from '../../src/state/shutdowns.ts';
import { UnreadableState } from '../../src/state/state-file.ts';
import type { World } from '../world.ts';
import * as buttons from './buttons.ts';
import { isAtRest } from './index.ts';
import type { Survey } from './survey.ts';

/** What people have done to a cluster on purpose, and not yet undone. */
export interface Standing {
  frozen: boolean;
  shutDown: boolean;
  paused: string[];
  lines: Block[];
  buttons: Button[];
}

export async function standingOf({ config }: World, seen: Survey): Promise<Standing> {
  const { cluster, rest } = seen;
  const [freeze, shutdown, paused] = await Promise.all([
    freezeOf(config, cluster).inspect(),
    rest === 'shut-down' && isAtRest(seen) ? shutdownOf(config, cluster).read() : undefined,
    pausedNamespaces(config, cluster),
  ]);
  const frozen =
    freeze instanceof UnreadableState
      ? `❄️ Counts as frozen. ${freeze.message}`
      : freeze && `❄️ Frozen by ${freeze.by}: ${freeze.reason}`;
  return {
    frozen: freeze !== undefined,
    shutDown: shutdown !== undefined,
    paused,
    lines: [
      ...(shutdown ? [{ text: `⚪ ${shutdown.by} shut it down`, time: Date.parse(shutdown.at) }] : []),
      ...(rest === 'retired' && isAtRest(seen) ? ['⚪ It was retired.'] : []),
      ...(frozen ? [frozen] : []),
      ...(paused.length > 0 ? [`⏸ Workloads are paused in ${inWords(paused, 3)}.`] : []),
    ],
    buttons: [
      ...(shutdown ? [buttons.startCluster(cluster)] : []),
      ...(freeze ? [buttons.unfreeze(cluster)] : []),
      ...(shutdown ? [] : paused.slice(0, 2).map((namespace) => buttons.resumeWorkload(cluster, namespace))),
    ],
  };
}

/** The parts of a cluster whose API answers that could not be read. */
export function unreadIn({ nodes, pods, workloads, vms, longhorn }: Survey): string[] {
  const parts = { pods, workloads, VMs: vms, volumes: longhorn };
  return nodes ? Object.entries(parts).flatMap(([name, part]) => (part === undefined ? name : [])) : [];
}
