import { type Block, bullets, listed } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { count, formatDuration } from '../../../src/common/format.ts';
import { isTrue } from '../../../src/kube/objects.ts';
import type { Plan } from '../../../src/runs/api/runbook.ts';
import { describeDrain, drainConsequences } from '../../steps/drain/facts.ts';
import { clusterOf, readPlannedNode } from '../../steps/drain/node.ts';
import { type Consent, clusterLock, hostLock } from '../../world.ts';
import { findWay, type Way } from './access.ts';
import { type Departure, seatOf } from './facts.ts';
import { describeReducedRedundancy, readReplicas, requireCopiesElsewhere } from './storage.ts';

function identityOf(way: Way): unknown {
  return 'install' in way ? [way.kind, way.machine, way.install.machineId] : way;
}

function irreversibleActs({ target, way, seat, machines, replicas }: Departure, program: string): string[] {
  return [
    ...(way.kind === 'microvm' ? [`stop the microVM on ${way.host}`] : []),
    ...(way.kind === 'nixos' ? [`stop ${program} on ${target.name}`] : []),
    ...(way.kind === 'uninstall' ? [`uninstall ${program} on ${target.name}`] : []),
    ...(seat ? [`remove the etcd member ${seat.member.id}`] : []),
    `delete the Node${machines?.own ? `, and its Machine ${machines.own.name}` : ''}`,
    ...(replicas ? ["delete Longhorn's node"] : []),
  ];
}

export function kubeconfigWarning({ target }: Departure): string[] {
  return target.via
    ? [
        `⚠️ The kubeconfig's address is ${target.name}'s, or doesn't answer. This run goes through ${target.via}. Point the kubeconfig at another server, and restart Slipway.`,
      ]
    : [];
}

function describeBaseline({ baseline, machines, target }: Departure): Block[] {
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

export function planRemoval(departure: Departure, program: string, windowMs: number): Plan {
  const { target, way, seat, drain, replicas = [], host } = departure;
  const moving = replicas.filter(({ canMove }) => canMove);
  const reduced = replicas.filter(({ canMove }) => !canMove);
  return {
    blocks: [
      { heading: `Remove ${target.name} from ${target.cluster}?` },
      ...(way.kind === 'dead'
        ? [
            'It is dead: its kubelet is silent, and its machine is out of reach. There is no drain, and nothing is run on it.',
          ]
        : []),
      ...kubeconfigWarning(departure),
      ...(seat?.blocks ?? []),
      ...describeReducedRedundancy(reduced),
      ...(moving.length > 0 ? [`${count(moving.length, 'Longhorn replica')} will move first.`] : []),
      ...(drain ? [{ heading: 'Drain' }, ...describeDrain(drain)] : []),
      {
        heading: `Then, ${drain ? `after ${formatDuration(windowMs)} of health and ` : 'after '}an admin's typed confirmation`,
      },
      ...bullets(irreversibleActs(departure, program), 5),
      ...describeBaseline(departure),
    ],
    label: 'Confirm plan',
    locks: [clusterLock(target.cluster), ...(host ? [hostLock(host)] : [])],
    boundTo: [
      target.uid,
      identityOf(way),
      seat?.boundTo,
      drain && drainConsequences(drain),
      reduced.map(({ volume }) => volume),
    ],
  };
}

/** Every fact in it is read again, before the question and once more before each step that follows it. */
export function consentToRemoval(departure: Departure): Consent {
  const { target } = departure;
  return {
    key: 'removal',
    async describe(step) {
      const cluster = clusterOf(step.world, target);
      const node = await readPlannedNode(step, target);
      const [way, view, fates = []] = await Promise.all([
        findWay(step.world, cluster, node),
        cluster.etcd.observe(),
        readReplicas(cluster.kube, target.name, isTrue(node, 'Ready')),
      ]);
      if (JSON.stringify(identityOf(way)) !== JSON.stringify(identityOf(departure.way))) {
        throw new Refusal(
          way.kind === 'dead'
            ? `${target.name} has died since the plan was made.`
            : `${target.name}'s machine is not as it was when the plan was made.`,
        );
      }
      if (!node.spec.unschedulable)
        throw new Refusal(`Someone has uncordoned ${target.name}, so it may have pods again.`);
      const seat = seatOf(target.cluster, view, node, way);
      if (seat?.member.id !== departure.seat?.member.id)
        throw new Refusal(`${target.name}'s etcd member has changed since the plan was made.`);
      const reduced = requireCopiesElsewhere(fates, target.name, 'is-over');
      return {
        blocks: [
          { heading: "This can't be undone" },
          ...bullets(irreversibleActs(departure, cluster.program), 5),
          ...(seat?.blocks ?? []),
          ...describeReducedRedundancy(reduced),
          ...(way.kind === 'dead'
            ? [
                `⚠️ By confirming, you state that ${target.name} is powered off, and stays off. Its pods start elsewhere.`,
              ]
            : []),
        ],
        label: 'Confirm removal',
        typed: target.name,
        boundTo: [
          target.uid,
          seat?.boundTo,
          reduced.map(({ volume, copiesElsewhere }) => [volume, copiesElsewhere]),
        ],
      };
    },
  };
}
