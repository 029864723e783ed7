import { timeInEngine } from '../journal.ts';
import { type Measurement, type Row, repeat, timed } from '../measurement.ts';
import { peakMiB } from '../resident.ts';
import type { Rig } from '../rig.ts';
import { ONE_SERVER } from '../topologies.ts';
import { addDeployment, ExtraNodes, untilSettled } from '../workloads.ts';

const PODS_ON_A_NODE = 30;
const DAEMON_SETS = 2;
const SHOP_PODS = 6;

interface Figures {
  health: number[];
  plan: number[];
  peak: number;
}

async function measureAt(rig: Rig, extra: ExtraNodes, nodes: number, rounds: number): Promise<Figures> {
  const { person } = rig;
  const [pods, moving] = [nodes * PODS_ON_A_NODE, PODS_ON_A_NODE - DAEMON_SETS];
  for (const nodeName of await extra.growTo(nodes)) await addDeployment(rig, nodeName, moving, { nodeName });
  await untilSettled(rig, (all) => all.length === pods);
  await rig.restartBot();

  const health = (): Promise<number> =>
    timed(() =>
      person.ask(
        '/cluster health',
        new RegExp(`${nodes} Ready.*none stuck of ${pods}|Fine: Nodes.*Pods`, 's'),
      ),
    );
  const plan = async (): Promise<number> => {
    // For a Node with no machine, a plan waits for its Lease to be renewed.
    const run = await person.start('/node drain node:master-1 dry-run:true');
    await person.successOf(run, new RegExp(`${SHOP_PODS} pods will move`));
    return await timeInEngine(rig, run);
  };
  const figures: Figures = { health: [], plan: [], peak: 0 };
  figures.peak = await peakMiB(rig.botPid, async () => {
    await health();
    figures.health = await repeat(rounds, health);
    figures.plan = await repeat(rounds, plan);
  });
  return figures;
}

export const clusterSize: Measurement = {
  name: 'cluster-size',
  topology: ONE_SERVER,
  rounds: 5,
  async measure(rig, rounds) {
    await addDeployment(rig, 'master-1', PODS_ON_A_NODE - DAEMON_SETS - SHOP_PODS, { nodeName: 'master-1' });
    const extra = new ExtraNodes(rig);
    const small = await measureAt(rig, extra, 10, rounds);
    const large = await measureAt(rig, extra, 100, rounds);
    const row = (work: string, of: (figures: Figures) => number[]): Omit<Row, 'unit'> => ({
      work: `${work} at 100 Nodes with 3,000 pods`,
      samples: of(large),
      beside: { name: 'at 10 with 300', samples: of(small) },
    });
    return [
      { ...row('/cluster health', ({ health }) => health), unit: 'ms', target: { ratio: 10 } },
      { ...row('A drain plan', ({ plan }) => plan), unit: 'ms', target: { ratio: 10 } },
      { ...row("The bot's peak memory", ({ peak }) => [peak]), unit: 'MiB', target: { value: 200 } },
    ];
  },
};
