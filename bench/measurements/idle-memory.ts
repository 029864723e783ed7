import { raise } from '../../src/common/errors.ts';
import { SECOND, sleep } from '../../src/common/time.ts';
import { CLOSURE_MB } from '../deploys.ts';
import { type Measurement, repeat } from '../measurement.ts';
import { Releases } from '../releases.ts';
import { residentMiB } from '../resident.ts';
import { SIX_GUESTS } from '../topologies.ts';

const IDLE_MS = 5 * SECOND;

export const idleMemory: Measurement = {
  name: 'idle-memory',
  topology: SIX_GUESTS,
  rounds: 2,
  async measure(rig, rounds) {
    const { site, bot } = rig.lab;
    const releases = await Releases.prepare(rig);
    const bare = site.processes.start('bare-node', [
      process.execPath,
      '--eval',
      'setInterval(() => {}, 1000)',
    ]);
    const readings = await repeat(rounds, async () => {
      await releases.publish(['worker-1'], { closureMb: CLOSURE_MB });
      await rig.person.carryOut('/deploy guest:worker-1');
      await sleep(IDLE_MS, rig.signal);
      const of = (name: string, pid?: number): number =>
        residentMiB(pid ?? raise(new Error(`${name} is not running`)));
      return {
        bot: of('The bot', rig.botPid),
        bare: of('Node', bare.pid),
        redis: of('Redis', await bot.redisPid()),
      };
    });
    return [
      {
        work: "The bot's resident memory, idle after a deploy",
        unit: 'MiB',
        samples: readings.map((reading) => reading.bot),
        beside: { name: 'bare Node', samples: readings.map((reading) => reading.bare) },
        target: { value: 150 },
      },
      { work: "Its Redis's, at the same moment", unit: 'MiB', samples: readings.map(({ redis }) => redis) },
    ];
  },
};
