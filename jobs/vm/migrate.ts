import { coerce, satisfies } from 'semver';
import { z } from 'zod';
import { bullets, listed } from '../../src/common/blocks.ts';
import { Failure, Refusal } from '../../src/common/errors.ts';
import { inWords } from '../../src/common/format.ts';
import { pickName } from '../../src/common/names.ts';
import { isLive } from '../../src/kube/drain/filters.ts';
import { faultOf } from '../../src/kube/health.ts';
import {
  abortMigration,
  getMigration,
  hostnameOf,
  requestMigration,
  type Target,
  targetsFor,
  whyNotMigratable,
} from '../../src/kube/kubevirt/migration.ts';
import { getKubeVirt } from '../../src/kube/kubevirt/operator.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import {
  getInstance,
  isUnderWay,
  launcherOf,
  listMigrations,
  movedBy,
  vmOf,
} from '../../src/kube/kubevirt/vms.ts';
import { listPods } from '../../src/kube/nodes.ts';
import { createdAt, nameFor } from '../../src/kube/objects.ts';
import { readClusterView } from '../../src/kube/scheduling/view.ts';
import { done, type Plan, retry } from '../../src/runs/api/index.ts';
import * as buttons from '../problems/buttons.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import { lookAgain } from '../steps/look-again.ts';
import type { Cluster, Runbook, Step } from '../world.ts';
import { findVm, nodeOfVm, refOf, touchOf, type VmRef, vmInput } from './find.ts';

const input = vmInput.extend({ to: z.string().optional() });
type Input = z.output<typeof input>;

interface Facts {
  vm: VmRef;
  instanceUid: string;
  from: string;
  /** Those that would take it. None if it is where it should be. */
  targets: Target[];
  /** Set when a node was asked for. */
  hostname?: string;
}

const describeTarget = ({ node, obstacle }: Target): string => `${node} ${obstacle?.text}`;

function noWayThere(cluster: string, name: string, targets: Target[]): Refusal {
  const [only] = targets;
  const reason = !only
    ? `${name} can't migrate: there is no other node.`
    : targets.length === 1
      ? `${name} can't migrate: ${describeTarget(only)}.`
      : `${name} can't migrate, since no node can take it.`;
  const forCpu = [
    'A CPU model that all nodes share lets it move, after one restart.',
    buttons.cpuModels(cluster),
  ];
  return new Refusal(reason, {
    details: [
      ...(targets.length > 1 ? bullets(targets.map(describeTarget), 6) : []),
      ...(targets.some(({ obstacle }) => obstacle?.kind === 'cpu') ? forCpu : [buttons.nodeList(cluster)]),
    ],
  });
}

/** An older one would drop the choice without a word, and send the VM anywhere. */
async function requireChoiceOfNode({ kube }: Cluster): Promise<void> {
  const version = (await getKubeVirt(kube))?.status.observedKubeVirtVersion;
  if (satisfies(coerce(version) ?? '', '>=1.6.0')) return;
  throw new Refusal(
    `KubeVirt ${version ?? 'of this cluster'} can't be told where to send a VM. That takes 1.6, which Harvester has from 1.7.`,
    {
      details: ['Leave the node out, and the scheduler chooses.'],
    },
  );
}

async function observe(cluster: Cluster, { vm: typed, to: typedNode }: Input): Promise<Facts> {
  const { kube } = cluster;
  const vm = refOf(await findVm(cluster, typed));
  const name = vmLabel(vm);
  const [instance, view, migrations] = await Promise.all([
    getInstance(kube, vm),
    readClusterView(kube),
    listMigrations(kube),
  ]);
  const launcher = instance && isRunning(instance) ? launcherOf(instance, view.pods) : undefined;
  if (!instance || !launcher)
    throw new Refusal(`The VM ${name} doesn't run, so it can't migrate.`, {
      details: [buttons.explainVm(cluster.name, name)],
    });
  const basics = { vm, instanceUid: instance.metadata.uid, from: launcher.spec.nodeName ?? '' };
  const to =
    typedNode &&
    pickName(
      'node',
      typedNode,
      view.nodes.map(({ metadata }) => metadata.name),
    );
  if (to === basics.from) return { ...basics, targets: [] };
  if (migrations.some((one) => isUnderWay(one) && movedBy(one) === name))
    throw new Refusal(`${name} is migrating already.`, { details: [buttons.explainVm(cluster.name, name)] });
  const pinned = whyNotMigratable(instance);
  if (pinned)
    throw new Refusal(`${name} can't migrate while it runs.`, {
      details: [{ quote: pinned }, 'Only a restart can move it.', buttons.restartVm(cluster.name, name)],
    });

  const all = targetsFor(instance, launcher, view);
  const asked = to ? all.filter(({ node }) => node === to) : all;
  if (to && asked.length === 0) throw new Refusal(`${to} is a witness, which runs no VMs.`);
  const targets = asked.filter(({ obstacle }) => !obstacle);
  if (targets.length === 0) throw noWayThere(cluster.name, name, asked);
  const node = view.nodes.find(({ metadata }) => metadata.name === to);
  if (node) await requireChoiceOfNode(cluster);
  return { ...basics, targets, hostname: node && hostnameOf(node) };
}

function plan({ vm, instanceUid, from, targets, hostname }: Facts): Plan | undefined {
  if (targets.length === 0) return undefined;
  const names = targets.map(({ node }) => node);
  const doubts = targets.flatMap(({ node, doubt }) => (doubt ? `${node}: ${doubt}` : []));
  return {
    blocks: [
      { heading: `Migrate ${vmLabel(vm)} from ${from}${hostname ? ` to ${names[0]}` : ''}?` },
      'It keeps running, and may be slow while its memory is copied.',
      ...(hostname ? [] : [`It can go to ${inWords(names)}.`]),
      ...listed("Slipway can't tell whether it fits:", doubts),
    ],
    label: 'Confirm migration',
    boundTo: [vm, instanceUid, from, hostname],
  };
}

function steps(
  { name: cluster, kube, config }: Cluster,
  { vm, instanceUid, from, hostname }: Facts,
  runId: string,
): Step[] {
  const [name, request] = [vmLabel(vm), { namespace: vm.namespace, name: nameFor(vm.name, runId) }];
  const whyStuck = async (): Promise<string | undefined> =>
    (await listPods(kube, vm.namespace))
      .filter((pod) => isLive(pod) && vmOf(pod)?.name === vm.name)
      .map(faultOf)
      .find(Boolean);
  const abort: Step = {
    id: 'abort',
    title: 'Call the migration off',
    effect: 'reversible',
    async act() {
      const migration = await getMigration(kube, request);
      if (migration && isUnderWay(migration))
        return await abortMigration(kube, migration).then(() => retry('KubeVirt is ending the migration'));
      const node = await nodeOfVm(kube, vm);
      return done(node ? `${name} runs on ${node}` : `${name} doesn't run`);
    },
  };
  return [
    {
      id: 'request',
      title: `Ask KubeVirt to migrate ${name}`,
      effect: 'reversible',
      carriesOn: 'KubeVirt finishes the migration by itself.',
      isDone: async () => (await getMigration(kube, request)) !== undefined,
      async guard() {
        const instance = await getInstance(kube, vm);
        if (instance?.metadata.uid === instanceUid && instance.status.nodeName === from) return undefined;
        throw new Refusal(`${name} has moved or restarted since the plan was made.`);
      },
      act: () =>
        requestMigration(kube, vm, request.name, hostname).then(() =>
          done(`Asked KubeVirt to migrate ${name}`),
        ),
      undo: [abort],
    },
    {
      id: 'wait',
      title: `Wait for ${name} to move`,
      effect: 'read',
      async act() {
        const migration = await getMigration(kube, request);
        if (!migration) throw new Failure('Something else has called the migration off.');
        const { phase, migrationState } = migration.status;
        if (phase === 'Failed')
          throw new Failure(`The migration of ${name} failed.`, {
            details: [
              ...(migrationState?.failureReason ? [{ quote: migrationState.failureReason }] : []),
              buttons.explainVm(cluster, name),
            ],
          });
        const node = await nodeOfVm(kube, vm);
        if (phase === 'Succeeded' && node && node !== from) return done(`${name} runs on ${node}`);
        const why = await whyStuck();
        return lookAgain(why ? `Its new pod ${why}` : `The migration is ${phase}`, {
          since: createdAt(migration),
          limitMs: config.timeouts.migration,
        });
      },
    },
  ];
}

export const vmMigrate: Runbook<Input> = {
  name: 'vm-migrate',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: ({ vm, to }) => `Migrate the VM ${vm}${to ? ` to ${to}` : ''}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<Facts>({
      id: 'migrate',
      observe: () => observe(cluster, given),
      touches: ({ vm }) => [touchOf(cluster.name, vm)],
      plan,
      steps: (seen) => (seen.targets.length > 0 ? steps(cluster, seen, run.runId) : []),
    });
    const { vm, from, targets, hostname } = facts;
    const [name, node] = [vmLabel(vm), await nodeOfVm(cluster.kube, vm)];
    const result = { vm: name, from, node };
    if (targets.length === 0)
      return { blocks: [`The VM ${name} is on ${from} already. Nothing to do.`], result };
    if (!node || (hostname && node !== targets[0]?.node))
      throw new Failure(
        `The VM ${name} has left ${from}, but ${node ? `runs on ${node}` : "doesn't run now"}.`,
        {
          details: [buttons.explainVm(cluster.name, name)],
        },
      );
    return { blocks: [`The VM ${name} has moved from ${from}, and runs on ${node}.`], result };
  },
};
