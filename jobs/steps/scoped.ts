import type { Memo } from '../../src/runs/api/runbook.ts';
import type { Step, StepContext } from '../world.ts';

// Lets one phase hold the same steps for several machines, each with its own ids, memos and questions.

export function within(scope: string, step: StepContext): StepContext {
  const own = <T>({ key }: Memo<T>): Memo<T> => ({ key: `${scope}/${key}` });
  return {
    ...step,
    remember: (memo, value) => step.remember(own(memo), value),
    recall: (memo) => step.recall(own(memo)),
    confirm: (key, confirmation) => step.confirm(`${scope}/${key}`, confirmation),
    ask: (question) => step.ask({ ...question, key: `${scope}/${question.key}` }),
    answerTo: (key) => step.answerTo(`${scope}/${key}`),
  };
}

export function scoped(scope: string, steps: Step[]): Step[] {
  return steps.map((step): Step => {
    const { isDone, guard, act, onTimeout } = step;
    const named = (text: string): string => (text.includes(scope) ? text : `${scope}: ${text}`);
    return {
      ...step,
      id: `${scope}/${step.id}`,
      title: named(step.title),
      isDone: isDone && ((context) => isDone(within(scope, context))),
      guard: guard && ((context) => guard(within(scope, context))),
      onTimeout: onTimeout && ((context, reason) => onTimeout(within(scope, context), reason)),
      async act(context) {
        const outcome = await act(within(scope, context));
        return outcome.status === 'done' && outcome.note
          ? { ...outcome, note: named(outcome.note) }
          : outcome;
      },
    };
  });
}
