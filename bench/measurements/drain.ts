import { alternate, type Breakdown, type Measurement, medianBreakdown, type Row } from '../measurement.ts';
import { processorTime } from '../processor-time.ts';
import { SIX_GUESTS } from '../topologies.ts';
import { CARGO, type Drainer, kubectlDrain, slipwayDrain, TwoNodes } from '../two-nodes.ts';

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
    const compare = async (work: string): Promise<Row> => {
      const profiles: Breakdown[] = [];
      const profiledDrain: Drainer = async (...args) => {
        profiles.push(await processorTime(rig, () => slipwayDrain(...args)));
      };
      const [samples, peer] = await alternate(rounds, untilEmpty(profiledDrain), untilEmpty(kubectlDrain));
      return {
        work,
        unit: 'ms',
        samples,
        beside: { name: 'kubectl drain', samples: peer },
        target: { ratio: 0.18 },
        profiles: { "processor time in Slipway's": medianBreakdown(profiles) },
      };
    };
    const paced = await compare(`Drain of ${PODS} pods of one Deployment, from the click to the empty node`);
    // Slipway leaves a workload with a budget to it. With this one, both evict all at once.
    await rig.run(['kubectl', 'create', 'pdb', CARGO, `--selector=app=${CARGO}`, '--max-unavailable=100%']);
    return [paced, await compare('The same with a budget that lets all go at once')];
  },
};
