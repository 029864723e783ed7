import type { Question } from '../../src/runs/api/index.ts';
import type { StepContext } from '../world.ts';

/** For a wait that has run out. The step starts over with the answer. */
export function askWhetherToWait(
  step: StepContext,
  question: Omit<Question, 'choices'>,
  goOn: string,
  cancel = 'Cancel',
): Promise<never> {
  return step.ask({
    ...question,
    choices: [
      { id: 'wait', label: 'Keep waiting', style: 'primary' },
      { id: 'go-on', label: goOn, style: 'danger' },
      { id: 'cancel', label: cancel, style: 'plain' },
    ],
  });
}

/** Only if the question showed all of `covers`. */
export const choseToGoOn = (step: StepContext, key: string, covers: string[]): boolean =>
  step.answerTo(key, covers) === 'go-on';
