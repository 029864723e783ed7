import { HttpError } from '../../lab/http.ts';
import { SECOND, sleep } from '../../src/common/time.ts';
import {
  type Breakdown,
  check,
  DISCORD_DEADLINE,
  type Measurement,
  medianBreakdown,
  repeat,
} from '../measurement.ts';
import { Person } from '../person.ts';
import { processorTime } from '../processor-time.ts';
import type { Rig } from '../rig.ts';
import { SIX_GUESTS } from '../topologies.ts';

const COMMANDS = 200;
const WITHIN_MS = 10 * SECOND;

/** What people ask while they watch a rollout. A server is away for part of it, so a reply may be bad news. */
const READS: [string, RegExp][] = [
  ['/etcd status', /etcd · lab/],
  ['/node list', /worker-1|Kubernetes API/],
  ['/runs list', /Rollout/],
  ['/cluster health', /lab (is healthy|has \d+ problem|can't be seen whole)/],
];
const CHANGE: [string, RegExp] = ['/node cordon node:worker-3 dry-run:true', /^Started run/];
const CHANGE_EVERY = 40;

interface Outcome {
  /** Absent if the deadline was missed. */
  ms?: number;
  isAnswered: boolean;
}

/** Each is sent on time, however late the earlier ones are. */
async function flood({ lab, signal }: Rig): Promise<Outcome[]> {
  const crowd = Person.crowd(lab.discord);
  const send = async (_: unknown, turn: number): Promise<Outcome> => {
    const [text, expected] = (turn % CHANGE_EVERY > 0 && READS[turn % READS.length]) || CHANGE;
    await sleep((turn * WITHIN_MS) / COMMANDS, signal);
    const sentAt = performance.now();
    try {
      const reply = await crowd(turn).send(text);
      const ms = performance.now() - sentAt;
      const answer = await reply(/./);
      if (!expected.test(answer)) console.error(`${text} was answered with: ${answer}`);
      return { ms, isAnswered: expected.test(answer) };
    } catch (error) {
      if (error instanceof HttpError && error.status === 504) return { isAnswered: false };
      throw error;
    }
  };
  return await Promise.all(Array.from({ length: COMMANDS }, send));
}

export const acknowledgement: Measurement = {
  name: 'acknowledgement',
  topology: SIX_GUESTS,
  rounds: 3,
  async measure(rig, rounds) {
    const { person, lab } = rig;
    const [floods, profiles]: [Outcome[][], Breakdown[]] = [[], []];
    await repeat(rounds, async () => {
      for (const guest of lab.flake.guestNames) await lab.flake.release(guest, 'good');
      const run = await person.start('/rollout');
      await (await person.planOf(run))();
      profiles.push(await processorTime(rig, async () => floods.push(await flood(rig))));
      check(!person.lastWordOf(run), 'The rollout ended before the commands did');
      await person.successOf(run);
    });
    return [
      {
        work: `Acknowledgement of ${COMMANDS} commands in ${WITHIN_MS / SECOND} s during a rollout`,
        unit: 'ms',
        statistic: 'p99',
        samples: floods.flat().map(({ ms }) => ms ?? Math.max(...DISCORD_DEADLINE.samples)),
        beside: DISCORD_DEADLINE,
        target: { ratio: 0.05 },
        profiles: { 'processor time meanwhile': medianBreakdown(profiles) },
      },
      {
        work: 'Of those, missed or answered with an error',
        unit: 'count',
        statistic: 'most',
        samples: floods.map((outcomes) => outcomes.filter(({ isAnswered }) => !isAnswered).length),
        target: { value: 0 },
      },
    ];
  },
};
