import { bullets } from '../../../src/common/blocks.ts';
import { messageOf } from '../../../src/common/errors.ts';
import { firstFew, inWords } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { allMachines } from '../../../src/config/inventory.ts';
import { hasStatus } from '../../../src/kube/api.ts';
import { type KuredLock, takeKuredLock } from '../../../src/kube/neighbours/kured.ts';
import { getNode, ipAddressesOf } from '../../../src/kube/nodes.ts';
import type { Memo, Outcome } from '../../../src/runs/api/index.ts';
import { done, requeueAfter, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Cluster, Step, StepContext } from '../../world.ts';
import { askWhetherToWait, choseToGoOn } from '../ask-to-wait.ts';
import { alertHolds, type Hold, observeNeighbours } from './holds.ts';
import { kuredLocks, LOCK_PREFIX, type Outage, outages, silence } from './leases.ts';

interface Subject {
  name: string;
  cluster: string;
  node?: string;
}

const LOOK_AGAIN_MS = 3 * SECOND;
const [OFFER, QUESTION] = ['held', 'held-long'];

/** When the run is next to ask, if it has been held. */
const asksAt: Memo<number> = { key: 'held/asks-at' };
const isAsking: Memo<true> = { key: 'held/is-asking' };

/** It goes on by itself once the way is clear. Meanwhile a person may overrule the wait, and in the end is asked to. */
async function waitFor(step: StepContext, holds: Hold[], who: string, limitMs: number): Promise<Outcome> {
  const [covers, texts] = [holds.map(({ key }) => key), holds.map(({ text }) => text)];
  const blocks = [{ heading: `${who} must wait` }, ...bullets(texts, texts.length)];
  if (
    step.recall(asksAt) === undefined ||
    (step.answerTo(QUESTION, []) === 'wait' && step.recall(isAsking))
  ) {
    const isFirstDoubt = !step.recall(isAsking) && holds.some(({ isDoubt }) => isDoubt);
    await step.remember(asksAt, Date.now() + (isFirstDoubt ? 0 : limitMs));
    await step.remember(isAsking, undefined);
  }
  if (Date.now() >= (step.recall(asksAt) ?? 0)) {
    await step.remember(isAsking, true);
    await askWhetherToWait(step, { key: QUESTION, blocks, covers }, 'Go on regardless');
  }
  return requeueAfter(firstFew(texts, 2), LOOK_AGAIN_MS, {
    key: OFFER,
    covers,
    blocks: [...blocks, 'The run goes on by itself once that is over.'],
    choices: [
      { id: 'go-on', label: 'Go on regardless', style: 'danger' },
      { id: 'cancel', label: 'Cancel', style: 'plain' },
    ],
  });
}

/** Returns what is worth a warning. */
async function lockOutKured(
  step: StepContext,
  { name, kube }: Cluster,
  locks: KuredLock[],
): Promise<string[]> {
  if (locks.length === 0) return [];
  await step.remember(kuredLocks, [...new Set([...(step.recall(kuredLocks) ?? []), name])]);
  try {
    for (const lock of locks) await takeKuredLock(kube, lock, LOCK_PREFIX + step.runId);
    return [];
  } catch (error) {
    if (hasStatus(error, 403))
      return ["Slipway may not patch kured's DaemonSet, so kured may reboot a node meanwhile"];
    throw error;
  }
}

/** Every name and address that the machines' alerts may go by. */
async function outageIn(
  { world, runId }: StepContext,
  cluster: Cluster,
  subjects: Subject[],
  host?: string,
): Promise<Outage> {
  const own = subjects.filter((subject) => subject.cluster === cluster.name);
  const nodes = own.map(({ name, node = name }) => node);
  const machines = [
    ...allMachines(world.config)
      .filter((one) => one.cluster === cluster.name && nodes.includes(one.node))
      .map(({ name }) => name),
    ...(host ? [host] : []),
  ];
  const found = await Promise.all(nodes.map((node) => getNode(cluster.kube, node).catch(() => undefined)));
  const addresses = [
    ...found.flatMap(ipAddressesOf),
    ...machines.map((name) => world.ssh(name).settings.address),
  ];
  const named = [...new Set([...nodes, ...machines])];
  return {
    cluster: cluster.name,
    names: [...new Set([...named, ...addresses])],
    why: `Run ${runId} has taken ${inWords(named, 9)} out of service`,
  };
}

/** A silence that can't be made holds nothing up. */
async function silenceAlerts(
  step: StepContext,
  clusters: Cluster[],
  subjects: Subject[],
  host?: string,
): Promise<string[]> {
  const watched = clusters.filter(({ alertmanager }) => alertmanager);
  if (watched.length === 0) return [];
  const all = await Promise.all(watched.map((cluster) => outageIn(step, cluster, subjects, host)));
  const results = await Promise.allSettled(all.map((one) => silence(step.world, one)));
  await step.remember(outages, all);
  return results.flatMap((result) =>
    result.status === 'rejected' ? `its alerts are not silenced: ${messageOf(result.reason)}` : [],
  );
}

/** The first step of any outage. A repair waits for nobody, since the alerts are likely about what it repairs. */
export function awaitOthers(subjects: Subject[], host?: string): Step {
  return {
    id: 'await-others',
    title: 'Check for alerts and other maintenance',
    effect: 'read',
    async act(step) {
      const clusters = [...new Set(subjects.map(({ cluster }) => cluster))].map(step.world.cluster);
      const [alerts, neighbours] = await Promise.all([
        Promise.all(step.isRepair ? [] : clusters.map(alertHolds)),
        Promise.all(clusters.map((cluster) => observeNeighbours(step, cluster))),
      ]);
      const holds = step.isRepair ? [] : [...alerts.flat(), ...neighbours.flatMap((one) => one.holds)];
      const standing = holds.filter(
        ({ key }) => ![OFFER, QUESTION].some((asked) => choseToGoOn(step, asked, [key])),
      );
      if (standing.length > 0) {
        const limitMs = Math.min(...clusters.map(({ config }) => config.timeouts.hold));
        return await waitFor(step, holds, host ?? inWords(subjects.map(({ name }) => name)), limitMs);
      }

      const warnings = [
        ...neighbours.flatMap((one) => one.warnings),
        ...holds.map(({ text }) => `went on although ${text}`),
      ];
      try {
        for (const [index, cluster] of clusters.entries())
          warnings.push(...(await lockOutKured(step, cluster, neighbours[index]?.freeLocks ?? [])));
      } catch (error) {
        if (hasStatus(error, 409)) return retry("kured's lock has just changed");
        throw error;
      }
      warnings.push(...(await silenceAlerts(step, clusters, subjects, host)));
      if (warnings.length > 0) return warned(firstFew(warnings, 3));
      return step.recall(asksAt) === undefined ? skipped() : done('Nothing holds it back any more');
    },
  };
}
