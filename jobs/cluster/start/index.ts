import { z } from 'zod';
import { listed } from '../../../src/common/blocks.ts';
import { firstFew } from '../../../src/common/format.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { stepLine } from '../../../src/runs/api/index.ts';
import { NO_WORKLOADS } from '../../../src/state/shutdowns.ts';
import { health } from '../../problems/buttons.ts';
import { vmLabel } from '../../steps/drain/vm-fates.ts';
import { vmsNotRunning } from '../../steps/drain/vms.ts';
import { powerOnHosts, startGuest } from '../../steps/power/power-on.ts';
import type { Runbook, Step } from '../../world.ts';
import { startStages } from '../power/order.ts';
import { dropRecord, touchesAll } from '../power/record.ts';
import { describeWorkloads, restoreWorkloads } from '../power/workloads.ts';
import { awaitAgents } from './agents.ts';
import { type MachineToStart, observeStartup, type Startup, startedByTheirHosts } from './facts.ts';
import { awaitQuorum, awaitReady, awaitVip } from './readiness.ts';

const hasWork = ({ machines, record }: Startup): boolean =>
  record !== undefined || machines.some(({ isOff }) => isOff);

function plan(facts: Startup): Plan | undefined {
  const { cluster, machines, dark, leftOff, record } = facts;
  if (!hasWork(facts)) return undefined;
  const stages = Object.values(startStages(machines)).flatMap((stage: MachineToStart[]) => {
    const off = stage.filter(({ isOff }) => isOff).map(({ name }) => name);
    return off.length > 0 ? off.join(', ') : [];
  });
  const poweredBy = (way: string): string[] => Object.keys(dark).filter((host) => dark[host] === way);
  const [commands, switches] = [poweredBy('command'), poweredBy('switch')];
  return {
    blocks: [
      { heading: `Start ${cluster}?` },
      record
        ? `From the record of ${record.by}'s shutdown on ${record.at.slice(0, 10)}.`
        : 'No shutdown is on record, so this goes by the config.',
      ...(stages.length > 0
        ? listed({ heading: 'Starts, in this order' }, stages)
        : ['Its machines are on already.']),
      ...(commands.length > 0 ? [`By their power-on command: ${firstFew(commands)}.`] : []),
      ...(switches.length > 0 ? [`It will ask you to press the switch of ${firstFew(switches)}.`] : []),
      ...listed(
        { heading: 'Once the Nodes, CNI and CSI are up, restores' },
        describeWorkloads(record?.tenants ?? NO_WORKLOADS),
        8,
      ),
      ...listed({ heading: 'Left off' }, leftOff, 5),
      ...(leftOff.length > 0 && Object.keys(dark).length > 0
        ? ['A host that boots may start such a guest by itself.']
        : []),
    ],
    warnings: facts.warnings,
    label: 'Confirm start',
    disturbs: ['*'],
    boundTo: [machines.map(({ name }) => name), record?.at],
  };
}

/** The steps of one stage: its physical machines together, then its guests. `earlier` stages have seen to theirs. */
function switchOn(
  stage: MachineToStart[],
  earlier: MachineToStart[],
  startup: Startup,
  timeoutMs: number,
): Step[] {
  const hosts = [...new Set(stage.map(({ host }) => host))].filter(
    (host) => host in startup.dark && !earlier.some((other) => other.host === host),
  );
  return [
    ...powerOnHosts(hosts, startup.dark, timeoutMs),
    ...stage.filter(({ isGuest, isOff }) => isGuest && isOff).map(startGuest),
  ];
}

function start(facts: Startup, { timeouts }: ClusterConfig): Step[] {
  const { cluster, machines, record } = facts;
  const { first, servers, rest } = startStages(machines);
  const allServers = [...first, ...servers];
  const workers = rest.filter(({ role }) => role !== 'none');
  return [
    ...switchOn(first, [], facts, timeouts.gate),
    ...switchOn(servers, first, facts, timeouts.gate),
    awaitQuorum(cluster, timeouts.reboot),
    awaitVip(cluster, timeouts.reboot),
    ...(allServers.length > 0 ? [awaitReady('servers-ready', cluster, allServers, timeouts.reboot)] : []),
    ...switchOn(rest, allServers, facts, timeouts.gate),
    ...(workers.length > 0 ? [awaitReady('workers-ready', cluster, workers, timeouts.reboot)] : []),
    awaitAgents(cluster, [...allServers, ...workers], record, timeouts.reboot),
    ...(record ? [...restoreWorkloads(cluster, record.tenants, timeouts), dropRecord(cluster)] : []),
  ];
}

export const clusterStart: Runbook<{ cluster: string }> = {
  name: 'cluster-start',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input: z.object({ cluster: z.string() }),
  title: ({ cluster }) => `Start ${cluster}`,

  async run(run, { cluster }) {
    const { facts, steps, recall } = await run.phase<Startup>({
      id: 'start',
      observe: ({ world }) => observeStartup(world, cluster),
      touches: touchesAll,
      plan,
      steps: (seen) => (hasWork(seen) ? start(seen, run.world.cluster(cluster).config) : []),
    });
    const started = facts.machines.filter(({ isOff }) => isOff).map(({ name }) => name);
    const warnings = steps.filter(({ status }) => status === 'warned').map(stepLine);
    const unasked = await startedByTheirHosts(run.world, facts);
    const leftOff = facts.leftOff.filter((line) => !unasked.some((name) => line.startsWith(`${name}:`)));
    const tenants = facts.record?.tenants ?? NO_WORKLOADS;
    const restored = {
      ...tenants,
      vms: tenants.vms.filter((vm) => !recall(vmsNotRunning)?.includes(vmLabel(vm))),
    };
    return {
      blocks: hasWork(facts)
        ? [
            `${cluster} is up${warnings.length > 0 ? ', with warnings:' : '.'}`,
            ...warnings,
            ...listed('Restored:', describeWorkloads(restored), 8),
            ...listed('⚠️ Their hosts started these, which are not gated or uncordoned:', unasked, 5),
            ...listed('Left off:', leftOff, 5),
          ]
        : [
            `The machines of ${cluster} are on, and no shutdown is on record. Nothing to do.`,
            ...listed('Left off:', facts.leftOff, 5),
            health(cluster),
          ],
      result: { started, warnings },
    };
  },
};
