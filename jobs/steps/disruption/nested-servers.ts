import { allMachines, type Machine } from '../../../src/config/inventory.ts';
import { judge, type Verdict } from '../../../src/etcd/quorum.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import type { Disruption } from '../../../src/runs/api/index.ts';
import type { World } from '../../world.ts';
import { addressesOf, identifyVms } from './own-machine.ts';

// VMs that are themselves the servers of another cluster in the config, known by their addresses.

async function serversAmong(
  world: World,
  disruption: Disruption,
): Promise<{ vm: string; server: Machine }[]> {
  const servers = allMachines(world.config).filter(
    ({ role, cluster }) => role === 'server' && cluster !== disruption.cluster,
  );
  const vms = servers.length > 0 ? await identifyVms(world, disruption) : [];
  const matches = (vms.length > 0 ? servers : []).map(async (server) => {
    const own = await addressesOf([world.ssh(server.name).settings.address]);
    return vms
      .filter(({ addresses = [] }) => addresses.some((one) => own.includes(one)))
      .map(({ name }) => ({ vm: name, server }));
  });
  return (await Promise.all(matches)).flat();
}

export async function warnOfNestedServers(world: World, disruption: Disruption): Promise<string[]> {
  return (await serversAmong(world, disruption)).map(
    ({ vm, server }) =>
      `The VM ${vm} is ${server.node}, a server of ${server.cluster}. It is not drained first.`,
  );
}

/** What each such cluster's quorum says to losing them all at once. */
export async function verdictsOnNestedServers(
  world: World,
  disruption: Disruption,
): Promise<(Verdict & { cluster: string })[]> {
  const servers = (await serversAmong(world, disruption)).map(({ server }) => server);
  const verdicts = [...new Set(servers.map(({ cluster }) => cluster))].map(async (cluster) => {
    const view = await world.cluster(cluster).etcd.observe();
    const targets = servers.flatMap(
      (server) => (server.cluster === cluster && memberOnNode(view, server.node)?.id) || [],
    );
    const isNoMember = view.quorumProven && targets.length === 0;
    return isNoMember ? [] : [{ ...judge(view, { action: 'restart', targets }), cluster }];
  });
  return (await Promise.all(verdicts)).flat();
}
