import { sleep } from '../../src/common/time.ts';
import { alternate, check, type Measurement, repeat, timed } from '../measurement.ts';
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
    const rested = (work: () => Promise<void>) => (): Promise<number> =>
      sleep(REST_MS).then(() => timed(work));
    const bySlipway = rested(async () => {
      reply = await rig.person.ask('/etcd status', /3 of 3 voters healthy/);
    });
    const byEtcdctl = rested(async () => {
      ids = (await members[0]?.listStatuses())?.map(({ id }) => id) ?? [];
    });
    await alternate(WARM_UP_ROUNDS, bySlipway, byEtcdctl);
    const [samples, peer] = await alternate(rounds, bySlipway, byEtcdctl);

    check(ids.length === members.length && ids.every((id) => reply.includes(id)), 'They name other members');
    return [
      {
        work: '/etcd status, from the interaction to the finished reply, warm',
        unit: 'ms',
        samples,
        beside: { name: 'etcdctl endpoint status --cluster', samples: peer },
        target: { ratio: 0.5 },
        profiles: {
          'processor time for each': await processorTime(rig, () => repeat(rounds, bySlipway), rounds),
        },
      },
    ];
  },
};
