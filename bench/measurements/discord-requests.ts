import { SECOND, sleep } from '../../src/common/time.ts';
import { type Measurement, repeat } from '../measurement.ts';
import { SIX_GUESTS } from '../topologies.ts';
import { slipwayDrain, TwoNodes } from '../two-nodes.ts';

const [FEW, MANY] = [22, 220];
/** The card's last edit follows the run's last message. */
const LAST_EDIT_MS = 2 * SECOND;

export const discordRequests: Measurement = {
  name: 'discord-requests',
  topology: SIX_GUESTS,
  rounds: 1,
  async measure(rig, rounds) {
    const { requests } = rig.lab.discord.rest;
    const nodes = await TwoNodes.prepare(rig);
    const requestsFor = async (pods: number): Promise<number[]> => {
      await nodes.load(pods);
      return await repeat(rounds, async () => {
        const before = requests.length;
        await nodes.drain(
          (node) => slipwayDrain(rig, node, () => undefined),
          (left) => left.length === 0,
        );
        await sleep(LAST_EDIT_MS, rig.signal);
        return requests.length - before;
      });
    };
    const few = await requestsFor(FEW);
    return [
      {
        work: `Discord requests for a drain of ${MANY} pods`,
        unit: 'count',
        samples: await requestsFor(MANY),
        beside: { name: `for one of ${FEW}`, samples: few },
      },
      {
        work: 'Those that Discord refused, for its rate limits or anything else',
        unit: 'count',
        samples: [requests.filter(({ status = 0 }) => status >= 400).length],
        target: { value: 0 },
      },
    ];
  },
};
