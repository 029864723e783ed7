import { Redis } from 'ioredis';
import pLimit from 'p-limit';
import { raise } from '../../src/common/errors.ts';
import { HOUR } from '../../src/common/time.ts';
import { PREFIX } from '../../src/runs/store/redis.ts';
import { RunStore } from '../../src/runs/store/store.ts';
import { journalOf } from '../journal.ts';
import { check, type Measurement, repeat, timed } from '../measurement.ts';
import { Person } from '../person.ts';
import { ONE_MEMBER } from '../topologies.ts';

const [FEW, MANY] = [100, 10_000];
const WARM_UP_ROUNDS = 50;
/** What two runs of the same work differ by. */
const AS_QUICK = { ratio: 1.2 };

export const runsList: Measurement = {
  name: 'runs-list',
  topology: ONE_MEMBER,
  rounds: 200,
  async measure(rig, rounds) {
    const { site, discord } = rig.lab;
    const crowd = Person.crowd(discord);
    const real = await rig.person.start('/etcd snapshot');
    await rig.person.successOf(real);

    // Discord would take hours to draw them all, so they are copies of that run, written by the bot's own store.
    const redis = new Redis(site.path('state/redis/redis.sock'));
    // The bot takes its Redis with it at each restart.
    redis.on('error', () => undefined);
    const store = new RunStore(redis, {
      retryMode: 'wait',
      whyUnrecordable: async () => undefined,
      journalledRevision: () => undefined,
      keepMs: 24 * HOUR,
      mostOpenRuns: 1,
      redact: (text) => text,
      journal: journalOf(rig),
    });
    const stored = (): Promise<number> => redis.zcard(`${PREFIX}changes`);
    const timesWith = async (total: number): Promise<number[]> => {
      const original = (await store.get(real)) ?? raise(new Error('The run is not stored'));
      const [already, limit] = [await stored(), pLimit(100)];
      const ids = Array.from({ length: total - already }, (_, index) =>
        String(already + index).padStart(7, '0'),
      );
      await Promise.all(
        ids.map((id) => limit(() => store.create({ ...original, id, channel: undefined }, id, undefined))),
      );
      check((await stored()) === total, `Redis does not list ${total} runs`);
      await rig.restartBot();
      const list = (turn: number): Promise<number> =>
        timed(() => crowd(turn).ask('/runs list', /Snapshot etcd/));
      await repeat(WARM_UP_ROUNDS, list);
      return await repeat(rounds, list);
    };
    try {
      const few = await timesWith(FEW);
      return [
        {
          work: `/runs list with ${MANY} runs`,
          unit: 'ms',
          samples: await timesWith(MANY),
          beside: { name: `with ${FEW}`, samples: few },
          target: AS_QUICK,
        },
      ];
    } finally {
      redis.disconnect();
    }
  },
};
