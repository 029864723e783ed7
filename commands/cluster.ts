import { clusterAdvisories } from '../jobs/cluster/advisories/index.ts';
import { ADVISORIES } from '../jobs/cluster/advisories/list.ts';
import { clusterCerts } from '../jobs/cluster/certs/index.ts';
import { clusterRenewCerts } from '../jobs/cluster/certs/renew.ts';
import { clusterHealth } from '../jobs/cluster/health.ts';
import { clusterMitigate, findAdvisory } from '../jobs/cluster/mitigate/index.ts';
import { clusterReboot } from '../jobs/cluster/reboot.ts';
import { clusterShutdown } from '../jobs/cluster/shutdown/index.ts';
import { clusterStart } from '../jobs/cluster/start/index.ts';
import { clusterSupportBundle } from '../jobs/cluster/support-bundle.ts';
import { clusterUpdate } from '../jobs/cluster/update/index.ts';
import type { Cluster } from '../jobs/world.ts';
import { pickName } from '../src/common/names.ts';
import { findCluster } from '../src/config/inventory.ts';
import { starts } from '../src/dispatch/command.ts';
import {
  atOption,
  type Command,
  clusterIn,
  clusterOption,
  continuing,
  dryRunOption,
  namesIn,
  onCluster,
  oneOf,
  refIn,
  refOption,
  suggesting,
} from './options.ts';

const machinesOf = ({ machines }: Cluster): string[] => machines.map(({ machine }) => machine);

export const commands: Command[] = [
  {
    name: 'cluster health',
    description: 'Check Nodes, etcd, pods, VMs, volumes and your own gates',
    role: 'viewer',
    docs: 'health.md',
    options: [clusterOption],
    action: onCluster(clusterHealth, () => ({})),
  },
  {
    name: 'cluster reboot',
    description: 'Reboot the nodes one at a time, the servers first',
    role: 'operator',
    docs: 'reboots.md',
    options: [
      {
        name: 'role',
        description: 'Only the servers, or only the workers',
        suggest: oneOf(['server', 'worker']),
      },
      dryRunOption,
      clusterOption,
      {
        name: 'nodes',
        description: 'Only these, separated by commas',
        suggest(world, given) {
          const cluster = clusterIn(world, given);
          return suggesting(cluster.name, continuing(given.nodes, machinesOf(cluster)));
        },
      },
      atOption,
    ],
    action: onCluster(clusterReboot, (given, cluster) => {
      const [role, list] = [given.optional('role'), given.optional('nodes')];
      const nodes =
        list === undefined
          ? undefined
          : namesIn(list).map((name) => pickName('node', name, machinesOf(cluster)));
      if (role === undefined) return { nodes };
      return {
        nodes,
        role: ['server', 'control-plane'].includes(
          pickName('role', role, ['server', 'worker', 'control-plane', 'agent']),
        )
          ? ('server' as const)
          : ('agent' as const),
      };
    }),
  },
  {
    name: 'cluster update',
    description: 'Bring every NixOS host and guest to one commit, with one confirmation',
    role: 'operator',
    docs: 'updates.md',
    options: [
      refOption((world, given) => clusterIn(world, given).name),
      atOption,
      dryRunOption,
      clusterOption,
    ],
    action: starts(clusterUpdate, (given, world) => {
      const [cluster] = findCluster(world.config, given.optional('cluster'));
      return { input: { cluster, ref: refIn(given, world, cluster) }, cluster };
    }),
  },
  {
    name: 'cluster shutdown',
    description: 'Stop VMs and add-ons, then power off workers, followers and the leader',
    role: 'admin',
    docs: 'power.md#shutdown',
    options: [dryRunOption, clusterOption],
    action: onCluster(clusterShutdown, () => ({})),
  },
  {
    name: 'cluster start',
    description: 'Power a cluster on, the last leader first, and restore what its shutdown stopped',
    role: 'operator',
    docs: 'power.md#start',
    options: [dryRunOption, clusterOption],
    action: onCluster(clusterStart, () => ({})),
  },
  {
    name: 'cluster advisories',
    description: "Check every pod and host against Slipway's list of advisories",
    role: 'viewer',
    docs: 'advisories.md#check',
    options: [clusterOption],
    action: onCluster(clusterAdvisories, () => ({})),
  },
  {
    name: 'cluster mitigate',
    description: "Apply an advisory's mitigation and prove it, or remove it",
    role: 'admin',
    docs: 'advisories.md#mitigate',
    options: [
      {
        name: 'advisory',
        description: 'Any of its CVE numbers',
        required: true,
        suggest: () =>
          ADVISORIES.flatMap(({ cves, title }) =>
            cves.map((value) => ({ value, label: `${value} · ${title}`, cluster: undefined })),
          ),
      },
      { name: 'undo', description: 'Remove the mitigation', isFlag: true },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(clusterMitigate, (given) => ({
      cve: findAdvisory(given.text('advisory')).cves[0],
      undo: given.flag('undo'),
    })),
  },
  {
    name: 'cluster support-bundle',
    description: 'Have Harvester make a support bundle, and say where it is',
    role: 'operator',
    docs: 'advisories.md#support-bundle',
    options: [dryRunOption, clusterOption],
    action: onCluster(clusterSupportBundle, () => ({})),
  },
  {
    name: 'cluster certs',
    description: "Show when each machine's certificates expire, and Slipway's own",
    role: 'viewer',
    docs: 'certificates.md',
    options: [clusterOption],
    action: onCluster(clusterCerts, () => ({})),
  },
  {
    name: 'cluster renew-certs',
    description: 'Renew the certificates, one machine at a time',
    role: 'admin',
    docs: 'certificates.md#renew',
    options: [clusterOption, dryRunOption],
    action: onCluster(clusterRenewCerts, () => ({})),
  },
];
