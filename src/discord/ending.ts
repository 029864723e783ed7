import type { Block } from '../common/blocks.ts';
import type { Report, Run, RunState } from '../runs/api/record.ts';
import { STATE_MARKS } from '../runs/api/status.ts';
import { describeState } from './card.ts';

const FIRST_SENTENCE = /^(.{1,150}?)\.(?:\s+|$)(.*)$/s;

/** A run's last message. The first line is the outcome, since that is all that a notification shows. */
export function endingFor(run: Run, state: RunState, { headline, blocks }: Report): Block[] {
  const headed = (outcome: string, rest: Block[]): Block[] => [
    { heading: `${STATE_MARKS[state]} ${outcome}` },
    ...rest,
  ];
  if (headline) return headed(headline, blocks);
  const [first, ...rest] = blocks;
  const [, outcome, more] =
    (state === 'succeeded' && typeof first === 'string' && FIRST_SENTENCE.exec(first)) || [];
  return outcome
    ? headed(outcome, more ? [more, ...rest] : rest)
    : headed(`${describeState(state)}: ${run.title}`, blocks);
}
