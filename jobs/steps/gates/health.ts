import { messageOf } from '../../../src/common/errors.ts';
import { count } from '../../../src/common/format.ts';
import { MINUTE } from '../../../src/common/time.ts';
import {
  describeCondition,
  describeTolerance,
  failuresTolerated,
  isHealthy,
} from '../../../src/etcd/quorum.ts';
import { listMachines, mismatches } from '../../../src/kube/harvester/machines.ts';
import {
  type Clock,
  describeLoad,
  type Finding,
  headroomFindings,
  loadsOf,
  nodeFindings,
  oomFindings,
  podFindings,
  readUsage,
  readWarnings,
  taintFindings,
  vmFindings,
  volumeFindings,
} from '../../../src/kube/health.ts';
import { listInstances, listMigrations } from '../../../src/kube/kubevirt/vms.ts';
import { readLonghorn } from '../../../src/kube/longhorn/volumes.ts';
import { listNodes, listPods } from '../../../src/kube/nodes.ts';
import { readyzProblem } from '../../../src/kube/readiness.ts';
import type { Cluster, World } from '../../world.ts';
import { isOnSqlite } from '../etcd/observe.ts';
import { configuredGateProblem } from './checks.ts';

export interface Area {
  name: string;
  status: 'ok' | 'problem' | 'unknown';
  /** For an area that is fine, or why it is unknown. */
  summary: string;
  findings: Finding[];
}

export type Reading = Pick<Area, 'summary' | 'findings'>;

export const recently = (): Clock => ({
  now: Date.now(),
  since: Date.now() - 15 * MINUTE,
  graceMs: 2 * MINUTE,
});

async function readEtcd(world: World, cluster: Cluster): Promise<Reading> {
  const view = await cluster.etcd.observe();
  if (view.members.length === 0) {
    if (await isOnSqlite(world, cluster)) return { summary: 'none: k3s is on SQLite', findings: [] };
    throw new Error('no member answers');
  }
  return {
    summary: describeTolerance(failuresTolerated(view.members)),
    findings: [
      ...(view.quorumProven ? [] : [{ key: 'etcd:quorum', text: 'Quorum is unproven' }]),
      ...view.members
        .filter((member) => !isHealthy(member))
        .map((member) => ({ key: `etcd:${member.id}`, text: describeCondition(member), node: member.node })),
      ...view.alarms.map(({ alarm }) => ({ key: `etcd:${alarm}`, text: `${alarm} alarm` })),
      ...view.disagreements.map((text) => ({ key: 'etcd:split', text })),
    ],
  };
}

/** Each area is read on its own, so that one failure hides nothing else. An area that the cluster lacks is left out. */
export async function readHealth(world: World, cluster: Cluster, clock: Clock): Promise<Area[]> {
  const { kube, config } = cluster;
  const [nodes, pods] = [listNodes(kube), listPods(kube)];
  for (const shared of [nodes, pods]) shared.catch(() => undefined);
  const single = (key: string, summary: string, text: string | undefined): Reading => ({
    summary,
    findings: text ? [{ key, text }] : [],
  });

  const readers: Record<string, () => Promise<Reading | undefined>> = {
    Nodes: async () => ({
      summary: `${(await nodes).length} Ready`,
      findings: [...nodeFindings(await nodes), ...taintFindings(await nodes, config.controlPlaneTaint)],
    }),
    etcd: () => readEtcd(world, cluster),
    API: async () => single('readyz', '/readyz passes', await readyzProblem(kube)),
    async Headroom() {
      const loads = loadsOf(await nodes, await pods, await readUsage(kube));
      const [busiest] = loads.toSorted((a, b) => b.share - a.share);
      return {
        summary: busiest ? `at most, ${describeLoad(busiest)}` : 'no nodes',
        findings: headroomFindings(loads),
      };
    },
    Pods: async () => ({
      summary: `none stuck of ${(await pods).length}`,
      findings: podFindings(await pods, clock),
    }),
    'OOM kills': async () => ({ summary: 'none lately', findings: oomFindings(await pods, clock) }),
    async VMs() {
      const instances = await listInstances(kube);
      return (
        instances && {
          summary: `none stuck of ${instances.length}`,
          findings: vmFindings(instances, await listMigrations(kube), clock),
        }
      );
    },
    async Longhorn() {
      const longhorn = await readLonghorn(kube);
      return (
        longhorn && {
          summary: `${count(longhorn.volumes.length, 'volume')} sound`,
          findings: volumeFindings(longhorn),
        }
      );
    },
    async Machines() {
      const machines = await listMachines(kube);
      const findings = mismatches(machines ? await nodes : [], machines ?? [], clock.now).map(
        ({ subject, text }) => ({ key: `machine:${subject}`, text }),
      );
      return machines && { summary: 'they match the Nodes one to one', findings };
    },
    ...Object.fromEntries(
      config.gates.map((gate) => [
        `Gate "${gate.name}"`,
        async () => single(`gate:${gate.name}`, 'passes', await configuredGateProblem(world, cluster, gate)),
      ]),
    ),
    Warnings: async () => ({ summary: 'none lately', findings: await readWarnings(kube, clock) }),
  };

  return await readAreas(readers);
}

export async function readAreas(
  readers: Record<string, () => Promise<Reading | undefined>>,
): Promise<Area[]> {
  const areas = await Promise.all(
    Object.entries(readers).map(async ([name, read]): Promise<Area[]> => {
      try {
        const reading = await read();
        return reading ? [{ name, status: reading.findings.length > 0 ? 'problem' : 'ok', ...reading }] : [];
      } catch (error) {
        return [{ name, status: 'unknown', summary: messageOf(error), findings: [] }];
      }
    }),
  );
  return areas.flat();
}

/** An area that could not be read is a finding too: unknown is not healthy. */
export function findingsIn(areas: Area[]): Finding[] {
  return areas.flatMap(({ name, status, summary, findings }) =>
    status === 'unknown'
      ? [{ key: `unknown:${name}`, text: `${name} could not be read: ${summary}` }]
      : findings,
  );
}
