import { create } from '../../lab/cluster/objects.ts';
import { until } from '../../lab/wait.ts';
import { SECOND, sleep } from '../../src/common/time.ts';
import { listBudgets } from '../../src/kube/drain/budgets.ts';
import { alternate, check, type Measurement } from '../measurement.ts';
import { SIX_GUESTS } from '../topologies.ts';
import { CARGO, type Drainer, kubectlDrain, slipwayDrain, TwoNodes } from '../two-nodes.ts';

const BUDGETS = '/apis/policy/v1/namespaces/default/poddisruptionbudgets';
const FIRST_REFUSAL_MS = SECOND / 2;
const KUBECTL_RETRY_MS = 5 * SECOND;

export const budget: Measurement = {
  name: 'budget',
  topology: SIX_GUESTS,
  rounds: 3,
  async measure(rig, rounds) {
    const { api } = rig;
    const nodes = await TwoNodes.prepare(rig);
    await nodes.load(1);
    await create(api, BUDGETS, {
      metadata: { name: CARGO },
      spec: { selector: { matchLabels: { app: CARGO } } },
    });
    const allow = (maxUnavailable: number): Promise<void> =>
      api.merge(`${BUDGETS}/${CARGO}`, { spec: { maxUnavailable } });

    const untilEvicted =
      (drainer: Drainer) =>
      async (round: number): Promise<number> => {
        await allow(0);
        await until('the budget to block', async () =>
          (await listBudgets(api)).every(
            ({ status }) => status.desiredHealthy === 1 && status.disruptionsAllowed === 0,
          ),
        );
        let freedAt = 0;
        // The rounds are spread evenly over kubectl's cycle, since a budget frees up at no special moment.
        const freeLater = async (): Promise<void> => {
          await sleep(FIRST_REFUSAL_MS + (KUBECTL_RETRY_MS * (round + 0.5)) / rounds, rig.signal);
          freedAt = performance.now();
          await allow(1);
        };
        const evictedAt = await nodes.drain(
          (node) =>
            new Promise((resolve, reject) => {
              drainer(rig, node, () => void freeLater().catch(reject)).then(resolve, reject);
            }),
          (pods) => pods.every(({ metadata }) => metadata.deletionTimestamp),
        );
        check(freedAt > 0 && evictedAt > freedAt, 'The pod left while its budget forbade it');
        return evictedAt - freedAt;
      };
    const [samples, peer] = await alternate(rounds, untilEvicted(slipwayDrain), untilEvicted(kubectlDrain));
    return [
      {
        work: 'From a disruption budget freeing up to the eviction',
        unit: 'ms',
        samples,
        beside: { name: 'kubectl drain', samples: peer },
        target: { ratio: 0.2 },
      },
    ];
  },
};
