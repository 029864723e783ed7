import { type Block, plainText } from './blocks.ts';

/** The request, its target or the config is wrong. Nothing was started. */
export class UsageError extends Error {}

/** A system did not answer. Whether a change that was sent to it took effect is unknown. */
export class Unreachable extends Error {}

interface Explanation {
  details?: Block[];
  /** A file in the run's folder. */
  attachment?: string;
  /** For a refusal by the quorum rules: the Nodes whose etcd members must come back first. */
  away?: string[];
}

/** A failure with more to show than its one-line reason. */
export class Failure extends Error {
  constructor(
    reason: string,
    readonly explanation: Explanation = {},
  ) {
    super(reason);
  }
}

/** A guard said no. */
export class Refusal extends Failure {}

/** The outcome of a change can't be established, so nothing more may be tried without a person. */
export class OutcomeUnknown extends Failure {}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError) return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** The reason and its details, as plain text. */
export function explain(error: unknown): string {
  const details = error instanceof Failure ? (error.explanation.details ?? []) : [];
  return plainText([messageOf(error), ...details]);
}

export function codeOf(error: unknown): unknown {
  return error instanceof Error && 'code' in error ? error.code : undefined;
}

/** Throws from inside an expression, such as the right side of `??`. */
export function raise(error: Error): never {
  throw error;
}

/** Takes silence for an answer. Any other error, such as a wrong host key, still counts. */
export function unlessSilent<T>(read: Promise<T>): Promise<T | undefined> {
  return read.catch((error) => (error instanceof Unreachable ? undefined : raise(error)));
}
