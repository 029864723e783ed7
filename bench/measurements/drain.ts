import { alternate, type Breakdown, type Measurement, medianBreakdown } from '../measurement.ts';
import { processorTime } from '../processor-time.ts';
import { SIX_GUESTS } from '../topologies.ts';
import { type Drainer, kubectlDrain, slipwayDrain, TwoNodes } from '../two-nodes.ts';

const PODS = 110;

export const drain: Measurement = {
  name: 'drain',
  topology: SIX_GUESTS,
  rounds: 3,
  async measure(rig, rounds) {
    const nodes = await TwoNodes.prepare(rig);
    await nodes.load(PODS);
    const untilEmpty = (drainer: Drainer) => async (): Promise<number> => {
      let startedAt = 0;
      const emptyAt = await nodes.drain(
        (node) =>
          drainer(rig, node, () => {
            startedAt = performance.now();
          }),
        (pods) => pods.length === 0,
      );
      return emptyAt - startedAt;
    };
    const profiles: Breakdown[] = [];
    const profiledDrain: Drainer = async (...args) => {
      profiles.push(await processorTime(rig, () => slipwayDrain(...args)));
    };
    const [samples, peer] = await alternate(rounds, untilEmpty(profiledDrain), untilEmpty(kubectlDrain));
    return [
      {
        work: `Drain of ${PODS} pods, from the click to the empty node`,
        unit: 'ms',
        samples,
        beside: { name: 'kubectl drain', samples: peer },
        target: { ratio: 0.18 },
        profiles: { "processor time in Slipway's": medianBreakdown(profiles) },
      },
    ];
  },
};
