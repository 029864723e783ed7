import { SECOND } from '../../src/common/time.ts';

/** What a check makes of one thing that happened. */
export interface Judgement {
  at: number;
  /** `excused` is a loss that a fault or a person's choice accounts for. */
  verdict: 'held' | 'excused' | 'violated';
  text: string;
}

/** A fault this recent may have come between Slipway's last look and its act. An older one it must have seen. */
export const UNSEEN_MS = 5 * SECOND;
