import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { runFolder } from '../../src/state/run-folders.ts';
import { alternate, check, type Measurement } from '../measurement.ts';
import { Releases } from '../releases.ts';
import { FLAT, peakMiB } from '../resident.ts';
import { ONE_MEMBER } from '../topologies.ts';

const [SMALL_MB, LARGE_MB] = [10, 100];

export const buildLog: Measurement = {
  name: 'build-log',
  topology: ONE_MEMBER,
  rounds: 1,
  async measure(rig, rounds) {
    const releases = await Releases.prepare(rig);
    const peakWith = (logMb: number) => async (): Promise<number> => {
      await releases.publish(['master-1'], { logMb });
      await rig.restartBot();
      return await peakMiB(rig.botPid, async () => {
        const run = await rig.person.start('/guest build guest:master-1');
        await rig.person.successOf(run);
        const { size } = await stat(join(runFolder(rig.lab.site.path('state'), run), 'build-master-1.log'));
        check(size >= logMb * 1e6, `Only ${size} bytes of the log were kept`);
      });
    };
    const [small, large] = await alternate(rounds, peakWith(SMALL_MB), peakWith(LARGE_MB));
    return [
      {
        work: `The bot's peak memory in a build that logs ${LARGE_MB} MB`,
        unit: 'MiB',
        samples: large,
        beside: { name: `in one that logs ${SMALL_MB} MB`, samples: small },
        target: FLAT,
      },
    ];
  },
};
