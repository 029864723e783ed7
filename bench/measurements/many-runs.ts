import { type Measurement, repeat } from '../measurement.ts';
import { Person } from '../person.ts';
import { FLAT, peakMiB } from '../resident.ts';
import { ONE_SERVER } from '../topologies.ts';

const [RUNS, WINDOW] = [2000, 200];
/** Discord takes about one card a second, so changes are few. */
const CHANGE_EVERY = 100;
const READS: [string, RegExp][] = [
  ['/etcd status', /Quorum proven/],
  ['/node list', /master-1/],
  ['/runs list', /dry run/],
];

export const manyRuns: Measurement = {
  name: 'many-runs',
  topology: ONE_SERVER,
  rounds: 1,
  async measure(rig, rounds) {
    const crowd = Person.crowd(rig.lab.discord);
    const run = async (turn: number): Promise<unknown> => {
      const read = turn % CHANGE_EVERY > 0 && READS[turn % READS.length];
      if (read) return await crowd(turn).ask(...read);
      return await rig.person.successOf(await rig.person.start('/node cordon node:master-1 dry-run:true'));
    };
    const peaks = await repeat(rounds, async () => {
      await rig.restartBot();
      const pid = rig.botPid;
      return await repeat(RUNS / WINDOW, () => peakMiB(pid, () => repeat(WINDOW, run)));
    });
    return [
      {
        work: `The bot's peak memory across ${RUNS} runs`,
        unit: 'MiB',
        samples: peaks.map((windows) => Math.max(...windows)),
        beside: { name: `across the first ${WINDOW}`, samples: peaks.map(([first = 0]) => first) },
        target: FLAT,
      },
    ];
  },
};
