import type { Block } from '../../../src/common/blocks.ts';
import type { StepContext } from '../../world.ts';

/** For a wait that has run out. The step starts over with the answer. */
export function askWhetherToWait(
  step: StepContext,
  key: string,
  blocks: Block[],
  goOn: string,
): Promise<never> {
  return step.ask({
    key,
    blocks,
    choices: [
      { id: 'wait', label: 'Keep waiting', style: 'primary' },
      { id: 'go-on', label: goOn, style: 'danger' },
      { id: 'cancel', label: 'Cancel', style: 'plain' },
    ],
  });
}

export const choseToGoOn = (step: StepContext, key: string): boolean => step.answerTo(key) === 'go-on';
