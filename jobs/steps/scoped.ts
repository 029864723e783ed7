import type { Memo } from '../../src/runs/api/index.ts';
import type { Step, StepContext } from '../world.ts';

// Lets one phase hold the same steps for several machines, each with its own ids, memos and questions.

function within(scope: string, step: StepContext): StepContext {
  const own = <T>(memo: Memo<T>): Memo<T> => (memo.isShared ? memo : { key: `${scope}/${memo.key}` });
  return {
    ...step,
    remember: (memo, value) => step.remember(own(memo), value),
    recall: (memo) => step.recall(own(memo)),
    confirm: (key, confirmation) => step.confirm(`${scope}/${key}`, confirmation),
    ask: (question) => step.ask({ ...question, key: `${scope}/${question.key}` }),
    answerTo: (key, covers) => step.answerTo(`${scope}/${key}`, covers),
  };
}

export function scoped(scope: string, steps: Step[]): Step[] {
  const named = (text: string): string => (text.includes(scope) ? text : `${scope}: ${text}`);
  const inScope =
    <Rest extends unknown[], T>(hook: (context: StepContext, ...rest: Rest) => T) =>
    (context: StepContext, ...rest: Rest): T =>
      hook(within(scope, context), ...rest);
  return steps.map((step): Step => {
    const { isDone, isUnderWay, guard, disrupts, act, undo, onTimeout, onRefusal } = step;
    return {
      ...step,
      id: `${scope}/${step.id}`,
      title: named(step.title),
      isDone: isDone && inScope(isDone),
      isUnderWay: isUnderWay && inScope(isUnderWay),
      guard: guard && inScope(guard),
      disrupts: typeof disrupts === 'function' ? inScope(disrupts) : disrupts,
      undo: undo && scoped(scope, undo),
      onTimeout: onTimeout && inScope(onTimeout),
      onRefusal: onRefusal && inScope(onRefusal),
      async act(context) {
        const outcome = await act(within(scope, context));
        return outcome.status === 'done' && outcome.note
          ? { ...outcome, note: named(outcome.note) }
          : outcome;
      },
    };
  });
}

/** One machine's steps keep their plain ids. */
export function forEachMachine<T extends { subject: { name: string } }>(
  machines: T[],
  stepsFor: (machine: T) => Step[],
): Step[] {
  return machines.flatMap((machine) =>
    machines.length > 1 ? scoped(machine.subject.name, stepsFor(machine)) : stepsFor(machine),
  );
}
