import { z } from 'zod';
import { type Block, bullets, button, listedInFull } from '../../src/common/blocks.ts';
import { Failure, Refusal, raise } from '../../src/common/errors.ts';
import { formatBytes, inWords } from '../../src/common/format.ts';
import { stagedSnapshot } from '../../src/distros/reset.ts';
import { readMinorVersion, readServerToken } from '../../src/distros/unit-start.ts';
import { isWitness, listNodes } from '../../src/kube/nodes.ts';
import type { Node } from '../../src/kube/objects.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { done, losses, skipped, warned } from '../../src/runs/api/index.ts';
import { describePlace } from '../../src/snapshots/catalogue.ts';
import { readSha256, upload } from '../../src/ssh/transfer.ts';
import { requireEtcd } from '../steps/etcd/observe.ts';
import {
  isReachable,
  machinesIn,
  observeServers,
  type ReachableServer,
  type Server,
} from '../steps/etcd/servers.ts';
import { saveSnapshot } from '../steps/etcd/snapshot.ts';
import type { Consent, Context, Runbook, Step, World } from '../world.ts';
import { conclude } from './reset/conclusion.ts';
import {
  describeWork,
  findServer,
  identitiesOf,
  namesOf,
  observeReset,
  type ResetFacts,
  serverStartOf,
  touchesOf,
  warningsOf,
  whereDataIs,
  worksite,
} from './reset/facts.ts';
import { type Chosen, chooseSnapshot, describeSnapshot, judgeSnapshot } from './reset/snapshot-checks.ts';
import { resetSteps } from './reset/steps.ts';

const input = z.object({ cluster: z.string(), snapshot: z.string().optional(), on: z.string().optional() });
type Input = z.output<typeof input>;

interface Facts extends Chosen {
  reset: ResetFacts;
  verified: string[];
  warnings: string[];
  /** Nodes that the snapshot doesn't know. */
  newerNodes: string[];
  /** A member answers, so today's data can be saved first. */
  canSnapshot: boolean;
}

const MOST_OTHERS = 10;

/** A witness runs no API server. Of the rest, the one that has the snapshot, or else one that has data. */
function defaultServer(
  servers: Server[],
  { snapshot: { place } }: Chosen,
  nodes: Node[] = [],
): ReachableServer {
  const witnesses = nodes.filter(isWitness).map(({ metadata }) => metadata.name);
  const rank = ({ machine, node, inside }: ReachableServer): number =>
    witnesses.includes(node)
      ? 3
      : place.kind === 'server' && place.server === machine
        ? 0
        : inside.data
          ? 1
          : 2;
  const [first] = servers.filter(isReachable).sort((a, b) => rank(a) - rank(b));
  return first ?? raise(new Refusal('No server answers on SSH.', { away: servers.map(({ node }) => node) }));
}

/** With the API down, the config stands in for the Nodes that there are. */
async function nodesNewerThan(
  world: World,
  cluster: string,
  { snapshot, contents }: Chosen,
  nodes?: Node[],
): Promise<string[]> {
  const isUnknown = (name: string): boolean => contents.nodes.length > 0 && !contents.nodes.includes(name);
  if (nodes)
    return nodes
      .filter(
        ({ metadata }) =>
          isUnknown(metadata.name) || Date.parse(metadata.creationTimestamp ?? '') > snapshot.takenAt,
      )
      .map(({ metadata }) => metadata.name);
  const configured = await Promise.all([
    machinesIn(world, cluster, 'server'),
    machinesIn(world, cluster, 'agent'),
  ]);
  return configured
    .flat()
    .map(({ node }) => node)
    .filter(isUnknown);
}

async function observe(context: Context, given: Input): Promise<Facts> {
  const { world } = context;
  const cluster = world.cluster(given.cluster);
  await requireEtcd(world, cluster);
  const [servers, chosen, nodes] = await Promise.all([
    observeServers(world, cluster.name),
    chooseSnapshot(context, cluster.name, given.snapshot),
    listNodes(cluster.kube).catch(() => undefined),
  ]);
  const on = given.on ? findServer(servers, given.on) : defaultServer(servers, chosen, nodes);
  const reset = await observeReset(world, cluster.name, servers, on, true);
  const [ssh, start] = [world.ssh(on.machine), await serverStartOf(world, cluster.name, on.machine)];
  return {
    ...chosen,
    ...judgeSnapshot(chosen.contents, {
      machine: on.machine,
      token: await readServerToken(ssh, cluster.program, start),
      etcdVersion: on.inside.probe.status?.version,
      kubernetesVersion: await readMinorVersion(ssh, start),
    }),
    reset,
    newerNodes: await nodesNewerThan(world, cluster.name, chosen, nodes),
    canSnapshot: servers.some(({ inside }) => inside?.probe.status),
  };
}

function describeLoss({ snapshot, newerNodes }: Facts): Block[] {
  return [
    { text: '⚠️ Every change is lost that was made since the snapshot,', time: snapshot.takenAt },
    'Volumes keep their data.',
    ...listedInFull(
      '⚠️ These Nodes joined since. They register again, without their labels and pods:',
      newerNodes,
    ),
  ];
}

const boundTo = ({ reset, contents, newerNodes, canSnapshot }: Facts): unknown => [
  identitiesOf(reset),
  contents.sha256,
  newerNodes,
  canSnapshot,
];

function plan(facts: Facts): Plan {
  const { reset, snapshot, others, gaps, verified, canSnapshot } = facts;
  const rest = [
    ...bullets(others.map(describeSnapshot), MOST_OTHERS),
    ...gaps.map((gap) => `Can't list ${gap}`),
  ];
  return {
    blocks: [
      { heading: `Restore ${reset.cluster} from a snapshot?` },
      `${snapshot.name}, ${describePlace(snapshot)}. Verified: ${inWords(verified)}.`,
      ...describeLoss(facts),
      canSnapshot
        ? 'A fresh snapshot is taken first, so this can be undone.'
        : 'No etcd member answers, so no fresh snapshot can be taken.',
      ...describeWork(reset, 'restore there'),
      '',
      'A typed confirmation follows.',
      ...(rest.length > 0 ? [{ heading: 'Other snapshots' }, ...rest] : []),
    ],
    warnings: [...facts.warnings, ...warningsOf(reset)],
    label: 'Confirm plan',
    boundTo: boundTo(facts),
    disturbs: ['*'],
  };
}

function stage({ reset: { cluster, on }, snapshot, contents }: Facts): Step {
  const isThere = async (step: Context): Promise<boolean> => {
    const site = worksite(step, cluster, on.machine);
    return (await readSha256(site.machine, stagedSnapshot(site))) === contents.sha256;
  };
  return {
    id: 'copy-snapshot',
    title: `Copy the snapshot to ${on.machine}`,
    effect: 'reversible',
    timeoutMs: (world) => world.cluster(cluster).config.timeouts.copy,
    isDone: isThere,
    async act(step) {
      const { world, signal, progress } = step;
      const site = worksite(step, cluster, on.machine);
      await upload(
        site.machine,
        stagedSnapshot(site),
        world.cluster(cluster).restorable.read(snapshot, signal),
        {
          signal,
          onBytes: (bytes) => progress(`${formatBytes(bytes)} of ${formatBytes(contents.bytes)}`),
        },
      );
      if (await isThere(step)) return done(`Copied the snapshot to ${on.machine}, SHA-256 verified`);
      throw new Failure(`The copy on ${on.machine} is not the snapshot that was verified.`);
    },
  };
}

/** No older snapshot is pruned for it: that could be the one to restore. A broken etcd may give none, and its data is kept anyway. */
function saveToday({ reset: { cluster }, canSnapshot }: Facts): Step {
  const save = saveSnapshot(cluster);
  return {
    ...save,
    isDone: async ({ world, runId }) => (await world.cluster(cluster).snapshots.takenBy(runId)) !== undefined,
    act: async (step) => (canSnapshot ? await save.act(step) : skipped()),
    async onTimeout(step, reason) {
      await step.confirm('no-snapshot', {
        blocks: [
          { heading: 'Restore without a fresh snapshot?' },
          `None could be taken: ${reason.replace(/ \(waited .*/, '')}.`,
          "The servers' data is still kept aside.",
        ],
        label: 'Confirm without',
        boundTo: null,
      });
      return warned('No fresh snapshot could be taken');
    },
  };
}

function steps(facts: Facts): Step[] {
  const { reset, snapshot } = facts;
  const consent: Consent = {
    key: 'restore',
    describe: async () => ({
      blocks: [{ heading: `Stop ${reset.cluster}, and restore it?` }, ...describeLoss(facts)],
      warnings: [...facts.warnings, ...warningsOf(reset)],
      label: 'Confirm restore',
      typed: reset.cluster,
      downtimeIn: [reset.cluster],
      boundTo: boundTo(facts),
    }),
  };
  const lastLook = {
    ...saveToday(facts),
    destroys: losses("This can't be undone", [`replace etcd's data with ${snapshot.name}`]),
  };
  // By then the newest snapshot is this run's own.
  const again = button(
    'Plan again',
    `/etcd restore snapshot:${snapshot.name} on:${reset.on.machine} cluster:${reset.cluster}`,
  );
  return [stage(facts), ...resetSteps(reset, { consent, lastLook, source: 'snapshot', again })];
}

export const etcdRestore: Runbook<Input> = {
  name: 'etcd-restore',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: () => 'Restore an etcd snapshot',

  async run(run, given) {
    const { cluster } = given;
    const phase = await run.phase<Facts>({
      id: 'restore',
      observe: (context) => observe(context, given),
      touches: ({ reset }) => touchesOf(reset),
      plan,
      steps,
    });
    const { reset, snapshot } = phase.facts;
    run.ifEndedEarly(whereDataIs(run, cluster, namesOf([reset.on, ...reset.peers])));
    const before = await run.world.cluster(cluster).snapshots.takenBy(run.runId);
    const { blocks, result } = await conclude(run, reset, phase, [
      `${cluster} is restored to ${snapshot.name}.`,
    ]);
    return {
      blocks: [
        ...blocks,
        ...(before
          ? [button('Undo the restore', `/etcd restore snapshot:${before.name} cluster:${cluster}`)]
          : []),
      ],
      result: { snapshot: snapshot.name, snapshotBefore: before?.name ?? null, ...result },
    };
  },
};
