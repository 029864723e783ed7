import type { SoakEvent } from '../events.ts';
import { judgeCordons } from './cordons.ts';
import { judgeIrreversible } from './irreversible.ts';
import type { Judgement } from './judgement.ts';
import { judgeQuorum } from './quorum.ts';
import { judgeReplicas } from './replicas.ts';
import { judgeRuns } from './runs.ts';

/** Each is a pure function of the timeline, so a kept one can be judged again. */
export const CHECKS: Record<string, (events: readonly SoakEvent[], now: number) => Judgement[]> = {
  quorum: judgeQuorum,
  replicas: judgeReplicas,
  irreversible: judgeIrreversible,
  runs: judgeRuns,
  cordons: judgeCordons,
};

export type Finding = Judgement & { check: string };

export function judge(events: readonly SoakEvent[], now: number): Finding[] {
  return Object.entries(CHECKS)
    .flatMap(([check, rule]) => rule(events, now).map((judgement) => ({ ...judgement, check })))
    .sort((a, b) => a.at - b.at);
}

export const isViolation = ({ verdict }: Judgement): boolean => verdict === 'violated';
