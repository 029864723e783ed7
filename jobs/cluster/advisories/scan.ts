import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { listEnforcedPolicies } from '../../../src/kube/admission-policies.ts';
import { readHarvesterVersion } from '../../../src/kube/harvester/settings.ts';
import { listControllers, listIngresses, readControllerConfig } from '../../../src/kube/ingress-nginx.ts';
import { listInstances } from '../../../src/kube/kubevirt/vms.ts';
import { listNodes } from '../../../src/kube/nodes.ts';
import { readNested } from '../../host/fix/fixes.ts';
import type { Cluster, World } from '../../world.ts';
import type { Scan } from './verdict.ts';

const SSH_WITHIN_MS = 8 * SECOND;

/** The physical hosts, and the Nodes that the config has no way to. */
async function scanHosts(world: World, { kube, machines }: Cluster): Promise<Scan['hosts']> {
  const names = [...new Set(machines.map(({ host }) => host))];
  const read = (name: string): Promise<Scan['hosts'][number]> =>
    withDeadline(readNested(world.ssh(name)), SSH_WITHIN_MS, name).then(
      (nested) => ({ name, nested }),
      () => ({ name, nested: 'unknown' }),
    );
  const [hosts, nodes] = await Promise.all([Promise.all(names.map(read)), listNodes(kube)]);
  const unlisted = nodes.filter(({ metadata }) => !machines.some(({ node }) => node === metadata.name));
  return [...hosts, ...unlisted.map(({ metadata }) => ({ name: metadata.name, nested: 'unknown' as const }))];
}

export async function scanCluster(world: World, cluster: Cluster): Promise<Scan> {
  const { kube } = cluster;
  const [harvester, instances, controllers, controllerConfig, ingresses, policies, hosts] = await Promise.all(
    [
      readHarvesterVersion(kube),
      listInstances(kube),
      listControllers(kube),
      readControllerConfig(kube),
      listIngresses(kube),
      listEnforcedPolicies(kube),
      scanHosts(world, cluster),
    ],
  );
  return {
    harvester,
    hasKubeVirt: instances !== undefined,
    controllers,
    controllerConfig,
    ingresses,
    policies,
    hosts,
  };
}
