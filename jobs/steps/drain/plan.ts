import { type Block, bullets, listed, listedInFull } from '../../../src/common/blocks.ts';
import { count } from '../../../src/common/format.ts';
import type { Obstacle } from '../../../src/kube/scheduling/placement.ts';
import type { DrainFacts } from './facts.ts';
import { type VmFate, vmLabel } from './vm-fates.ts';

// What a plan says of a drain, beyond what its steps destroy.

const OBSTACLES: Record<Obstacle, string> = {
  'local-volume': 'Tied to this node by a local volume',
  'made-for-node': 'Made for this node alone',
  selector: 'No other node matches their selector or node affinity',
  'no-node': 'No other node takes pods',
  taint: "They don't tolerate the taints of the other open nodes",
  'host-port': 'Their host port is taken on the other nodes',
  'anti-affinity': 'Anti-affinity keeps them off the other nodes',
  affinity: 'Pod affinity keeps them off the other nodes',
  spread: 'Their topology spread allows no other node',
  room: 'No other node has room for them',
};

/** What will be down meanwhile. A confirmation is bound to it. */
export const drainConsequences = ({ stranded, thin, staysInPlace }: DrainFacts): string[] =>
  staysInPlace ? ['every pod'] : [...stranded.map(({ workload }) => workload), ...thin.map(describeThin)];

const describeThin = ({ workload, readyMeanwhile }: DrainFacts['thin'][number]): string =>
  `${workload} (leaves ${readyMeanwhile} Ready)`;

export const warnOfThin = (thin: DrainFacts['thin']): Block[] =>
  listedInFull('⚠️ These go down to fewer than two Ready replicas:', [...new Set(thin.map(describeThin))]);

export function describeStranded({
  workload,
  pods,
  obstacle,
  readyMeanwhile,
}: DrainFacts['stranded'][number]): string {
  const names = obstacle === 'local-volume' ? pods.join(', ') : workload;
  return readyMeanwhile ? `${names} (leaves ${readyMeanwhile} Ready)` : names;
}

function describeVms({ vms, stranded, isForGood }: DrainFacts): Block[] {
  const withFate = (wanted: VmFate['fate']): VmFate[] => vms.filter(({ fate }) => fate === wanted);
  const hasNoPlace = (vm: VmFate): boolean => stranded.some(({ workload }) => workload === vmLabel(vm));
  return [
    ...listedInFull(
      `⚠️ These VMs are down with it, and can't migrate. They stay down until it is ${isForGood ? 'gone' : 'back or removed'}:`,
      withFate('is-down').map(vmLabel),
    ),
    ...listed("⚠️ These VMs can't migrate, and will hold up the drain:", [
      ...withFate('stays').map((vm) => `${vmLabel(vm)}: ${vm.reason}`),
      ...withFate('migrates')
        .filter(hasNoPlace)
        .map((vm) => `${vmLabel(vm)}: no other node has room for it`),
    ]),
    ...listed(
      'These VMs migrate live:',
      withFate('migrates')
        .filter((vm) => !hasNoPlace(vm))
        .map(vmLabel),
    ),
  ];
}

export const podsMoving = ({ moving }: DrainFacts): number => moving.reduce((sum, { pods }) => sum + pods, 0);

function describeMoves(facts: DrainFacts): Block[] {
  const { moving, stranded, doubtful, work, unmanaged } = facts;
  const isAll = stranded.length + doubtful.length === 0;
  if (moving.length === 0)
    return isAll && work.length + unmanaged.length === 0 ? ['No pod has to move.'] : [];
  return [
    `${count(podsMoving(facts), 'pod')} will move${isAll ? ', and the other nodes have room' : ''}:`,
    ...bullets(
      moving.map(
        ({ workload, pods, startsOver }) =>
          `${workload}${pods > 1 ? ` ×${pods}` : ''}${startsOver ? ' (a Job, which starts over)' : ''}`,
      ),
      5,
    ),
  ];
}

export function describeDrain(facts: DrainFacts): Block[] {
  if (facts.staysInPlace) return ['⚠️ Its pods stay on it, and are down until it is back.'];
  const stranded = facts.stranded.filter(({ workload }) => !facts.vms.some((vm) => vmLabel(vm) === workload));
  const until = facts.isForGood ? 'they can start nowhere else' : "they can't run until it is back";
  return [
    ...(facts.maintenanceRefusal
      ? [`Harvester would refuse maintenance mode (${facts.maintenanceRefusal}), so it is drained by hand.`]
      : []),
    ...describeVms(facts),
    ...listed(
      "⚠️ These would be gone for good, so the drain won't start:",
      facts.force ? [] : facts.unmanaged,
      5,
    ),
    ...listedInFull(
      '⚠️ An eviction ends this work for good, so you can choose to wait for it:',
      facts.force ? [] : facts.work,
    ),
    ...warnOfThin(facts.thin),
    ...describeMoves(facts),
    ...Object.entries(OBSTACLES).flatMap(([obstacle, why]) =>
      listedInFull(
        `⚠️ ${why}, so ${until}:`,
        stranded.filter((one) => one.obstacle === obstacle).map(describeStranded),
      ),
    ),
    ...listed(
      "⚠️ Slipway can't tell whether these can run elsewhere:",
      facts.doubtful.map(({ workload, doubt }) => `${workload}: ${doubt}`),
      5,
    ),
    ...listed('⚠️ A budget will hold up the drain, unless its operator acts on the cordon:', facts.blocked, 5),
    ...listed('These tolerate the cordon, and may come back to it:', facts.ignoringCordon),
    ...listed('Short of replicas already, which holds nothing up:', facts.unwell),
    ...listed('⚠️ Other nodes are out already:', facts.otherNodesAway),
  ];
}
