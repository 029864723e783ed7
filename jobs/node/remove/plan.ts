import { type Block, listed } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { count, formatDuration } from '../../../src/common/format.ts';
import type { Program } from '../../../src/distros/distribution.ts';
import { readInstall } from '../../../src/distros/node-install.ts';
import { getNode } from '../../../src/kube/nodes.ts';
import { conditionOf, isTrue } from '../../../src/kube/objects.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import type { Confirmation, Plan } from '../../../src/runs/api/index.ts';
import { apiFor, clusterOf, readPlannedNode } from '../../steps/drain/node.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/plan.ts';
import type { Consent, StepContext } from '../../world.ts';
import { findStopMethod, type StopMethod } from './access.ts';
import { comebackWarnings, containerWarnings } from './comeback.ts';
import { membershipOf, type RemovalFacts } from './facts.ts';
import { localDataMemo, observeLocalData, withLocalData } from './local-data.ts';
import { describeReducedRedundancy, readReplicas, requireCopiesElsewhere } from './storage.ts';
import { wasStopped } from './take-down.ts';

function identityOf(method: StopMethod): unknown {
  if (method.kind === 'microvm') return [method.kind, method.guest, method.host];
  return 'install' in method ? [method.kind, method.machine, method.install.machineId] : method;
}

export function kubeconfigWarning({ target }: RemovalFacts): string[] {
  return target.via
    ? [
        `⚠️ The kubeconfig's address is ${target.name}'s, or doesn't answer. This run goes through ${target.via}. Point the kubeconfig at another server, and restart Slipway.`,
      ]
    : [];
}

function describeBaseline({ baseline, machines, target }: RemovalFacts): Block[] {
  const problems = baseline
    .filter(({ key, node }) => node !== target.name && !key.startsWith('machine:'))
    .map(({ text }) => text);
  return [
    { heading: 'Baseline' },
    ...(problems.length > 0
      ? listed("Wrong already, which doesn't block:", problems)
      : ['The cluster is healthy.']),
    ...(machines?.mismatches.length === 0
      ? ['Nodes match Machines one to one.']
      : listed("Nodes and Machines don't match:", machines?.mismatches ?? [])),
  ];
}

export function planRemoval(facts: RemovalFacts, program: Program, windowMs: number): Plan {
  const { target, method, membership, drain, replicas = [] } = facts;
  const moving = replicas.filter(({ canMove }) => canMove);
  const reduced = replicas.filter(({ canMove }) => !canMove);
  return {
    blocks: [
      { heading: `Remove ${target.name} from ${target.cluster}?` },
      ...(method.kind === 'dead'
        ? [
            'It is dead: its kubelet is silent, and its machine is out of reach. There is no drain, and nothing is run on it.',
          ]
        : []),
      ...kubeconfigWarning(facts),
      ...(membership?.blocks ?? []),
      ...describeReducedRedundancy(reduced),
      ...(moving.length > 0 ? [`${count(moving.length, 'Longhorn replica')} will move first.`] : []),
      ...(drain ? [{ heading: 'Drain' }, ...describeDrain(drain)] : []),
      '',
      `What can't be undone waits for ${drain ? `an admin's typed confirmation, after ${formatDuration(windowMs)} of health` : "an admin's typed confirmation"}.`,
      ...describeBaseline(facts),
    ],
    warnings: [...comebackWarnings(facts), ...containerWarnings(facts, program)],
    label: 'Confirm plan',
    isRepair: !facts.drain,
    boundTo: [
      target.uid,
      identityOf(method),
      membership?.boundTo,
      drain && drainConsequences(drain),
      reduced.map(({ volume }) => volume),
    ],
  };
}

/** Whether the machine, stopped by an earlier try of this run, runs its Node again. */
async function runsAgain({ world }: StepContext, { method, target }: RemovalFacts): Promise<boolean> {
  if (method.kind === 'dead') return false;
  if (method.kind === 'microvm') return !(await readMicrovm(world.ssh(method.host), method.guest)).isStopped;
  const { units } = await readInstall(world.ssh(method.machine), world.cluster(target.cluster).program);
  return units.some(({ isActive }) => isActive);
}

/** For a removal that stopped halfway. Its Node or its member may be gone, or it may have been put back to work. */
async function describeRest(
  step: StepContext,
  facts: RemovalFacts,
): Promise<Confirmation & { typed: string }> {
  const { target } = facts;
  const node = await getNode(apiFor(step, target), target.name);
  const isBack =
    (node && (node.metadata.uid !== target.uid || !node.spec.unschedulable)) ||
    (step.recall(wasStopped) && (await runsAgain(step, facts))) ||
    (facts.method.kind === 'dead' && node && conditionOf(node, 'Ready')?.status !== 'Unknown');
  if (isBack) {
    throw new Refusal(
      `${target.name} has gone back into service since this removal stopped, so nothing more was done to it.`,
      {
        details: ['To remove it after all, cancel this run and start over, with a new drain.'],
      },
    );
  }
  const reduced = requireCopiesElsewhere(
    (await readReplicas(apiFor(step, target), target.name, false)) ?? [],
    target.name,
    'is-over',
  );
  return {
    blocks: [
      { heading: `Finish removing ${target.name}?` },
      'This removal stopped halfway.',
      ...describeReducedRedundancy(reduced),
    ],
    label: 'Confirm removal',
    typed: target.name,
    boundTo: [target.uid, reduced.map(({ volume, copiesElsewhere }) => [volume, copiesElsewhere])],
  };
}

/** Every fact in it is read again, before the question and once more before each step up to the first irreversible one. */
export function consentToRemoval(facts: RemovalFacts, program: Program): Consent {
  const { target } = facts;
  return {
    key: 'removal',
    async describe(step, declared) {
      if (step.isCommitted()) {
        const destroys = withLocalData(
          declared,
          step.recall(localDataMemo) ?? facts.localData,
          target.name,
          program,
        );
        return { ...(await describeRest(step, facts)), destroys };
      }
      const cluster = clusterOf(step.world, target);
      const node = await readPlannedNode(step, target);
      const [method, view, fates = []] = await Promise.all([
        findStopMethod(step.world, cluster, node),
        cluster.etcd.observe(),
        readReplicas(cluster.kube, target.name, isTrue(node, 'Ready')),
      ]);
      if (JSON.stringify(identityOf(method)) !== JSON.stringify(identityOf(facts.method))) {
        throw new Refusal(
          method.kind === 'dead'
            ? `${target.name} has died since the plan was made.`
            : `${target.name}'s machine is not as it was when the plan was made.`,
        );
      }
      if (!node.spec.unschedulable)
        throw new Refusal(`Someone has uncordoned ${target.name}, so it may have pods again.`);
      const membership = membershipOf(target.cluster, view, node, method);
      if (membership?.member.id !== facts.membership?.member.id)
        throw new Refusal(`${target.name}'s etcd member has changed since the plan was made.`);
      const reduced = requireCopiesElsewhere(fates, target.name, 'is-over');
      const localData = await observeLocalData(step.world, cluster, node, method, facts.localData);
      await step.remember(localDataMemo, localData);
      return {
        blocks: [
          { heading: `Remove ${target.name} now?` },
          ...(membership?.blocks ?? []),
          ...describeReducedRedundancy(reduced),
          ...(method.kind === 'dead'
            ? [
                `⚠️ By confirming, you state that ${target.name} is powered off, and stays off. Its pods start elsewhere.`,
              ]
            : []),
        ],
        warnings: comebackWarnings(facts),
        destroys: withLocalData(declared, localData, target.name, program),
        label: 'Confirm removal',
        typed: target.name,
        boundTo: [
          target.uid,
          membership?.boundTo,
          reduced.map(({ volume, copiesElsewhere }) => [volume, copiesElsewhere]),
        ],
      };
    },
  };
}
