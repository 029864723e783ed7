import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { count, formatDuration } from '../../../src/common/format.ts';
import { isTrue } from '../../../src/kube/objects.ts';
import type { Plan } from '../../../src/runs/api/runbook.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/facts.ts';
import { clusterOf, readPlannedNode } from '../../steps/drain/node.ts';
import { type Consent, clusterLock, hostLock } from '../../world.ts';
import { findStopMethod, type StopMethod } from './access.ts';
import { membershipOf, type RemovalFacts } from './facts.ts';
import { describeReducedRedundancy, readReplicas, requireCopiesElsewhere } from './storage.ts';

function identityOf(method: StopMethod): unknown {
  return 'install' in method ? [method.kind, method.machine, method.install.machineId] : method;
}

function irreversibleActs(
  { target, method, membership, machines, replicas }: RemovalFacts,
  program: string,
): string[] {
  return [
    ...(method.kind === 'microvm' ? [`stop the microVM on ${method.host}`] : []),
    ...(method.kind === 'nixos' ? [`stop ${program} on ${target.name}`] : []),
    ...(method.kind === 'uninstall' ? [`uninstall ${program} on ${target.name}`] : []),
    ...(membership ? [`remove the etcd member ${membership.member.id}`] : []),
    `delete the Node${machines?.own ? `, and its Machine ${machines.own.name}` : ''}`,
    ...(replicas ? ["delete Longhorn's node"] : []),
  ];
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

export function planRemoval(facts: RemovalFacts, program: string, windowMs: number): Plan {
  const { target, method, membership, drain, replicas = [], host } = facts;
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
      {
        heading: `Then, ${drain ? `after ${formatDuration(windowMs)} of health and ` : 'after '}an admin's typed confirmation`,
      },
      ...bullets(irreversibleActs(facts, program), 5),
      ...describeBaseline(facts),
    ],
    label: 'Confirm plan',
    locks: [clusterLock(target.cluster), ...(host ? [hostLock(host)] : [])],
    boundTo: [
      target.uid,
      identityOf(method),
      membership?.boundTo,
      drain && drainConsequences(drain),
      reduced.map(({ volume }) => volume),
    ],
  };
}

/** Every fact in it is read again, before the question and once more before each step that follows it. */
export function consentToRemoval(facts: RemovalFacts): Consent {
  const { target } = facts;
  return {
    key: 'removal',
    async describe(step) {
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
      return {
        blocks: [
          { heading: "This can't be undone" },
          ...bullets(irreversibleActs(facts, cluster.program), 5),
          ...(membership?.blocks ?? []),
          ...describeReducedRedundancy(reduced),
          ...(method.kind === 'dead'
            ? [
                `⚠️ By confirming, you state that ${target.name} is powered off, and stays off. Its pods start elsewhere.`,
              ]
            : []),
        ],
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
