import { bullets } from '../../../src/common/blocks.ts';
import { raise, Unreachable } from '../../../src/common/errors.ts';
import { formatDuration, progressBar } from '../../../src/common/format.ts';
import { MINUTE, SECOND } from '../../../src/common/time.ts';
import type { GateConfig } from '../../../src/config/schema.ts';
import { workloadOf } from '../../../src/kube/drain/filters.ts';
import type { Finding } from '../../../src/kube/health.ts';
import { listNodes, listPods } from '../../../src/kube/nodes.ts';
import { fullName, type Pod } from '../../../src/kube/objects.ts';
import { surplusReplicas } from '../../../src/kube/scheduling/topology.ts';
import type { Memo, Question } from '../../../src/runs/api/index.ts';
import { done, requeueAfter, warned } from '../../../src/runs/api/index.ts';
import { clusterOf } from '../../steps/drain/node.ts';
import { findingsIn, readHealth } from '../../steps/gates/health.ts';
import type { Cluster, Step, StepContext } from '../../world.ts';
import type { RemovalFacts } from './facts.ts';
import { withoutTiedPods } from './local-data.ts';
import { vmRegressions } from './vms.ts';

interface Window {
  startedAt: number;
  lookedAt: number;
  /** The regressions that people have been told of. */
  told: string[];
}

const memo: Memo<Window> = { key: 'window' };

const toldOfPending: Memo<string[]> = { key: 'window-pending' };

const LOOKS = 10;
const LONGEST_PAUSE_MS = 30 * SECOND;
/** Time in which nobody looked was not observed. */
const LONGEST_GAP_MS = 5 * MINUTE;

/** What is wrong now, was not before, and is not what the removal itself was meant to do. */
function regressionsIn(
  findings: Finding[],
  { baseline, target, replicas = [] }: Pick<RemovalFacts, 'baseline' | 'target' | 'replicas'>,
): Finding[] {
  const known = new Set(baseline.map(({ key }) => key));
  const reduced = replicas.filter(({ canMove }) => !canMove).map(({ volume }) => volume);
  return findings.filter(
    ({ key, node, volume = '' }) => !known.has(key) && node !== target.name && !reduced.includes(volume),
  );
}

/** Replicas that have no node left can't be placed by any wait. On three Harvester nodes, some of its own never are. */
export function withoutSurplus(findings: Finding[], surplus: Pod[], gates: GateConfig[]): Finding[] {
  const [pods, workloads] = [surplus.map(fullName), surplus.map(workloadOf)];
  const gatesOnThem = gates
    .filter(({ workload }) => workload && workloads.includes(`${workload.namespace}/${workload.name}`))
    .map(({ name }) => `gate:${name}`);
  return findings.filter(({ key, pod = '' }) => !pods.includes(pod) && !gatesOnThem.includes(key));
}

/** None if the API doesn't answer, which the health check reports. */
function readSurplus({ kube }: Cluster): Promise<Pod[]> {
  return Promise.all([listPods(kube), listNodes(kube)]).then(
    ([pods, nodes]) => surplusReplicas(pods, nodes),
    () => [],
  );
}

async function tellOfSurplus(step: StepContext, surplus: Pod[]): Promise<void> {
  const told = step.recall(toldOfPending) ?? [];
  const news = [...new Set(surplus.map(workloadOf))].filter((workload) => !told.includes(workload)).sort();
  if (news.length === 0) return;
  const why =
    'These allow one replica on a node, and have more replicas than nodes now. The rest stay Pending, and are not waited for:';
  await step.say([why, ...bullets(news, 5)].join('\n'));
  await step.remember(toldOfPending, [...told, ...news]);
}

export function observeStability(facts: RemovalFacts, windowMs: number): Step {
  const length = formatDuration(windowMs);
  const offer: Question = {
    key: 'window',
    covers: [],
    blocks: [`Watching the cluster for ${length}. Any new problem starts the wait again.`],
    choices: [
      { id: 'shorten', label: 'End the wait now', style: 'plain', role: 'admin' },
      { id: 'cancel', label: 'Cancel', style: 'plain' },
    ],
  };
  return {
    id: 'window',
    title: `Watch the cluster for ${length}`,
    effect: 'read',
    async act(step) {
      const now = Date.now();
      const stored = step.recall(memo);
      const { startedAt, told } =
        stored && now - stored.lookedAt < LONGEST_GAP_MS ? stored : { startedAt: now, told: [] as string[] };
      if (step.answerTo('window', []) === 'shorten')
        return warned(`an admin ended the wait after ${formatDuration(now - startedAt)}`);

      const clock = { now, since: startedAt, graceMs: Math.min(2 * MINUTE, windowMs / 2) };
      const cluster = clusterOf(step.world, facts.target);
      const findings = regressionsIn(findingsIn(await readHealth(step.world, cluster, clock)), facts);
      const surplus = findings.length > 0 ? await readSurplus(cluster) : [];
      await tellOfSurplus(step, surplus);
      const ofPods = await withoutTiedPods(
        cluster.kube,
        withoutSurplus(findings, surplus, cluster.config.gates),
        facts.localData,
      );
      // If the API doesn't answer, the health check has said so.
      const regressions = [
        ...ofPods,
        ...(await vmRegressions(step, cluster, facts).catch((error) =>
          error instanceof Unreachable ? [] : raise(error),
        )),
      ];
      if (regressions.length === 0 && now - startedAt >= windowMs) return done(`Stable for ${length}`);

      const news = regressions.filter(({ key }) => !told.includes(key));
      if (news.length > 0)
        await step.say(['🔁 The wait starts again:', ...bullets(news.map(({ text }) => text))].join('\n'));
      await step.remember(memo, {
        // From the start of this look, so that the next one sees what happened during it.
        startedAt: regressions.length > 0 ? now : startedAt,
        lookedAt: now,
        told: regressions.map(({ key }) => key),
      });
      const progress = `Stable ${progressBar(Math.floor((LOOKS * (now - startedAt)) / windowMs), LOOKS).split(' ')[0]} ${formatDuration(now - startedAt)} of ${length}`;
      return requeueAfter(
        regressions[0] ? `Waiting for: ${regressions[0].text}` : progress,
        Math.max(SECOND, Math.min(LONGEST_PAUSE_MS, windowMs / LOOKS)),
        offer,
      );
    },
  };
}
