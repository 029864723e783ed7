import { SECOND } from '../../common/time.ts';
import type { Conclusion } from '../api/phase.ts';
import type { Run } from '../api/record.ts';

/** A read that has been under way for longer may describe a cluster that has changed since. */
const JOIN_WITHIN_MS = SECOND;

/** Lets identical reads that overlap share one look at the cluster. Nothing is kept once that is over. */
export class SharedReads {
  readonly #underWay = new Map<string, { since: number; answer: Promise<Conclusion> }>();

  answer({ runbook, input }: Run, read: () => Promise<Conclusion>): Promise<Conclusion> {
    const key = JSON.stringify([runbook, input]);
    const earlier = this.#underWay.get(key);
    if (earlier && Date.now() - earlier.since < JOIN_WITHIN_MS) return earlier.answer;
    const answer = read().finally(() => {
      if (this.#underWay.get(key)?.answer === answer) this.#underWay.delete(key);
    });
    this.#underWay.set(key, { since: Date.now(), answer });
    return answer;
  }
}
