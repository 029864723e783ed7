import { SECOND, sleep } from '../../src/common/time.ts';
import { alternate, check, type Measurement, type Row, repeat, timed } from '../measurement.ts';
import { processorTime } from '../processor-time.ts';
import { SIX_GUESTS } from '../topologies.ts';

const WARM_UP_ROUNDS = 20;
/** So that neither is timed while the other is still clearing up. */
const REST_MS = 30;

export const etcdStatus: Measurement = {
  name: 'etcd-status',
  topology: SIX_GUESTS,
  rounds: 60,
  async measure(rig, rounds) {
    const { members } = rig.lab.fleet;
    let reply = '';
    let ids: string[] = [];
    const bySlipway = async (): Promise<void> => {
      reply = await rig.person.ask('/etcd status', /3 of 3 voters healthy/);
    };
    const byEtcdctl = async (): Promise<void> => {
      ids = (await members[0]?.listStatuses())?.map(({ id }) => id) ?? [];
    };
    const after = (restMs: number, work: () => Promise<void>) => (): Promise<number> =>
      sleep(restMs).then(() => timed(work));
    const compare = async (
      times: number,
      restMs: number,
    ): Promise<Pick<Row, 'unit' | 'samples' | 'beside'>> => {
      const [samples, peer] = await alternate(times, after(restMs, bySlipway), after(restMs, byEtcdctl));
      check(
        ids.length === members.length && ids.every((id) => reply.includes(id)),
        'They name other members',
      );
      return { unit: 'ms', samples, beside: { name: 'etcdctl endpoint status --cluster', samples: peer } };
    };
    await compare(WARM_UP_ROUNDS, REST_MS);
    return [
      {
        work: '/etcd status, from the interaction to the finished reply, back to back',
        ...(await compare(rounds, REST_MS)),
        target: { ratio: 0.5 },
        profiles: {
          'processor time for each': await processorTime(
            rig,
            () => repeat(rounds, after(REST_MS, bySlipway)),
            rounds,
          ),
        },
      },
      {
        work: 'The same with 2 s before each request, as a person sends them',
        ...(await compare(Math.ceil(rounds / 4), 2 * SECOND)),
        target: { ratio: 0.8 },
      },
    ];
  },
};
