import { SECOND } from '../../../src/common/time.ts';
import { containerIdsOf } from '../../../src/kube/node-agents.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { StepContext } from '../../world.ts';
import type { Observation } from './observe.ts';

/** What was true just before a restart, so that the same thing afterwards is known to be stale. */
export interface BeforeRestart {
  /** By the physical host's clock, which the guest starts with. */
  at: number;
  invocationId: string;
  bootId?: string;
  containerIds?: string[];
}

/** The disruption guard notes it at its last look. An undo's restart has a note of its own. */
export function beforeRestart(
  machine: string,
  { undoing }: Partial<Pick<StepContext, 'undoing'>> = {},
): Memo<BeforeRestart> {
  return { key: `before-${undoing ? 'undo' : 'restart'}/${machine}`, isShared: true };
}

export async function recordBefore(step: StepContext, seen: Observation): Promise<void> {
  const seconds = await step.world.ssh(seen.machine.host).output('Reading the clock', sh`date +%s`);
  await step.remember(beforeRestart(seen.machine.name, step), {
    at: Number(seconds) * SECOND,
    invocationId: seen.vm.invocationId,
    bootId: seen.node?.status.nodeInfo.bootID ?? seen.bootId,
    containerIds: seen.node && containerIdsOf(seen.pods),
  });
}
