import type { z } from 'zod';
import type { Block, Button } from '../../common/blocks.ts';
import type { Touch } from '../../policy/scope.ts';
import type { Disruption } from './disruption.ts';
import type { Loss } from './loss.ts';
import type { BoardRow, RunKind, StepRecord, Trouble } from './record.ts';
import type { Confirmation, Context, Memo, Step } from './step.ts';

/** The engine adds what the steps destroy, and the disruption guard's warnings. */
export interface Plan extends Confirmation {
  /** The steps of later phases that this confirmation is for as well. */
  laterSteps?: { destroys?: Loss[]; disrupts?: Disruption | CallableFunction }[];
  /** Nodes that the run takes down on purpose, or `*` for the whole cluster. The watch keeps quiet about them. */
  disturbs?: string[];
  /** Its target is seen to be broken, so no maintenance window and no alert holds it back. */
  isRepair?: boolean;
  /** An earlier plan of the run has said all this. It is still shown if it touches or destroys anything new. */
  wasShownEarlier?: boolean;
}

interface PhaseBasics<W, Facts> {
  id: string;
  /** Returns JSON. Throws a `Refusal` when a guard says no. */
  observe(context: Context<W>): Promise<Facts>;
  /** For a phase that has no plan of its own: see `Plan`. */
  disturbs?(facts: Facts): string[];
  /**
   * Begins as the plan is shown, though not in a dry run, and goes on beside the steps. It may change nothing that runs,
   * and no step may count on it.
   */
  headStart?(context: Pick<Context<W>, 'world' | 'signal'>, facts: Facts): Promise<void>;
  steps(facts: Facts): Step<W>[];
}

/**
 * Locks, roles, the two-person rule, read-only and freezes all follow from `touches`, and a change anywhere else is
 * turned down. What a run touches only grows, so a later phase need not repeat it.
 */
export type Phase<W, Facts> = PhaseBasics<W, Facts> &
  (
    | {
        touches(facts: Facts): Touch[];
        /** What must be confirmed first. Nothing means that there is nothing to confirm. */
        plan(facts: Facts): Plan | undefined;
      }
    | { touches?(facts: Facts): Touch[]; plan?: undefined }
  );

export interface FinishedPhase<Facts> {
  facts: Facts;
  steps: StepRecord[];
  recall<T>(memo: Memo<T>): T | undefined;
}

/** Thrown by `run.phase` once the phase has been put back as well as it can be. The run must then end. */
export class Recovered extends Error {
  constructor(
    readonly trouble: Trouble,
    readonly recovery: StepRecord[] = [],
  ) {
    super(trouble.reason);
  }
}

export interface RunContext<W> extends Context<W> {
  /** Carries out a phase, or returns at once if an earlier worker finished it. */
  phase<Facts>(phase: Phase<W, Facts>): Promise<FinishedPhase<Facts>>;
  /** Puts a line for each machine on the card, and lets people pause or stop the run before each row's phase. */
  showBoard(rows: BoardRow[]): Promise<void>;
  /** What the last message must say of the finished phases, should the run end badly from here on. */
  ifEndedEarly(blocks: Block[]): void;
}

export interface Conclusion {
  blocks: Block[];
  result: unknown;
  attachment?: string;
}

export interface Runbook<W, Input = unknown> {
  name: string;
  /** Raise it when stored facts or step ids change: a run of an earlier version is planned again, or stops. */
  version: number;
  kind: RunKind;
  /** It changes no cluster and no machine, so it is allowed on a read-only cluster. Reads always are. */
  harmless?: boolean;
  /** It is the way back, so it goes ahead even when it can't be recorded. */
  isRollback?(input: Input): boolean;
  /** It repairs, or takes nothing down, so maintenance windows don't apply. Nor do they to a rollback. */
  ignoresWindows?: boolean;
  /** A read whose answer is the same whoever asks, and has no attachment. Identical ones that overlap share it. */
  isShared?: boolean;
  input: z.ZodType<Input>;
  title(input: Input): string;
  /** Replayed from the top on every resume, so a change keeps all its effects inside phases. */
  run(run: RunContext<W>, input: Input): Promise<Conclusion>;
  /** What may help after a bad end. `left` are the machines of its board that are as it found them. */
  next?(input: Input, end: { kind: Trouble['kind']; left: string[] }): Button[];
}
