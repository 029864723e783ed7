import { z } from 'zod';
import { type Block, bullets, listed, listedInFull } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { NO_WORKLOADS } from '../../../src/state/shutdowns.ts';
import { startCluster } from '../../problems/buttons.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import type { Runbook, Step } from '../../world.ts';
import { addedTo, dropRecord, recordShutdown, touchesAll } from '../power/record.ts';
import { describeHeld } from '../power/volumes.ts';
import { describeWorkloads, stopWorkloads } from '../power/workloads.ts';
import { observeShutdown, type Shutdown } from './facts.ts';
import { powerOffAll } from './power-off.ts';

function describeOrder({ machines, last, witnessLeads }: Shutdown): Block[] {
  const hosts = [...new Set(machines.map(({ host }) => host))].filter(
    (host) => !machines.some(({ name }) => name === host),
  );
  return [
    { heading: 'Then powers off, in this order' },
    machines.map(({ name }) => name).join(', '),
    ...(last
      ? [
          `${last.label} ${witnessLeads ? 'takes over from the witness as' : 'is'} etcd's leader, and starts first.`,
        ]
      : []),
    ...(hosts.length > 0 ? [`The hosts stay on: ${firstFew(hosts)}.`] : []),
  ];
}

function plan(facts: Shutdown, { distribution }: ClusterConfig): Plan | undefined {
  const { cluster, machines, running, hasEtcd, warnings, earlier } = facts;
  if (machines.length === 0) return undefined;
  const workloads = running?.workloads ?? NO_WORKLOADS;
  const first = [
    ...(hasEtcd ? ['takes an etcd snapshot'] : []),
    ...describeWorkloads(workloads).map((what) => `stops ${what}`),
  ];
  return {
    blocks: [
      { heading: `Shut down ${cluster}?` },
      '⚠️ Downtime: everything on it is off until /cluster start.',
      ...(distribution === 'harvester'
        ? [
            "⚠️ Generate a support bundle in Harvester's UI before you confirm, with your workloads' namespaces.",
          ]
        : []),
      ...warnings.map((warning) => `⚠️ ${warning}`),
      ...describeHeld(cluster, running?.held ?? []),
      ...(earlier
        ? [`The shutdown of ${earlier.at.slice(0, 10)} was never undone. What it stopped stays on record.`]
        : []),
      ...listedInFull({ heading: 'First it' }, first),
      ...describeOrder(facts),
      ...listed({ heading: 'Skipped' }, [
        ...(hasEtcd ? [] : ['The snapshot: no etcd member answers']),
        ...(running ? [] : ['Stopping VMs and add-ons, and waiting for volumes: the API is down']),
        ...(facts.removed.length > 0
          ? [`Removed from the cluster, so left out: ${firstFew(facts.removed)}`]
          : []),
        ...(facts.off.length > 0 ? [`Off already: ${firstFew(facts.off)}`] : []),
      ]),
    ],
    label: 'Confirm shutdown',
    downtimeIn: [cluster],
    disturbs: ['*'],
    boundTo: [machines, running?.workloads, running?.held.map(({ volume }) => volume), hasEtcd, warnings],
  };
}

function shutDown(facts: Shutdown, { timeouts }: ClusterConfig): Step[] {
  const { cluster, machines, running, hasEtcd, earlier } = facts;
  if (machines.length === 0) return [];
  return [
    ...(hasEtcd ? takeSnapshot(cluster) : []),
    {
      ...recordShutdown(cluster, addedTo(earlier, { machines, tenants: running?.workloads ?? NO_WORKLOADS })),
      undo: [dropRecord(cluster, earlier)],
    },
    ...(running ? stopWorkloads(cluster, running, timeouts) : []),
    ...powerOffAll(facts, timeouts.reboot),
  ];
}

export const clusterShutdown: Runbook<{ cluster: string }> = {
  name: 'cluster-shutdown',
  version: 2,
  kind: 'change',
  input: z.object({ cluster: z.string() }),
  title: ({ cluster }) => `Shut down ${cluster}`,

  async run(run, { cluster }) {
    const { config } = run.world.cluster(cluster);
    const { facts } = await run.phase<Shutdown>({
      id: 'shutdown',
      observe: ({ world }) => observeShutdown(world, cluster),
      touches: touchesAll,
      plan: (seen) => plan(seen, config),
      steps: (seen) => shutDown(seen, config),
    });
    const { machines, running, last, warnings } = facts;
    return {
      blocks:
        machines.length === 0
          ? [`Every machine of ${cluster} is off already. Nothing to do.`, startCluster(cluster)]
          : [
              `${cluster} is shut down.`,
              ...bullets(
                [
                  ...describeWorkloads(running?.workloads ?? NO_WORKLOADS),
                  firstFew(
                    machines.map(({ name }) => name),
                    20,
                  ),
                ],
                8,
              ),
              ...warnings.map((warning) => `⚠️ ${warning}`),
              ...(machines.some(({ isGuest }) => !isGuest)
                ? ['A machine falls silent before it is off. Wait for its lights before you unplug it.']
                : []),
              startCluster(cluster),
            ],
      result: { machines: machines.map(({ name }) => name), leader: last?.label ?? null },
    };
  },
};
