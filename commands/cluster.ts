import { clusterHealth } from '../jobs/cluster-health.ts';
import { clusterReboot } from '../jobs/cluster-reboot.ts';
import { pickName } from '../src/common/names.ts';
import { type Command, clusterOption, dryRunOption, onCluster } from './options.ts';

export const clusterCommands: Command[] = [
  {
    name: 'cluster health',
    description: 'Check Nodes, etcd, pods, VMs, volumes and your own gates',
    role: 'viewer',
    options: [clusterOption],
    start: onCluster(clusterHealth, () => ({})),
  },
  {
    name: 'cluster reboot',
    description: 'Reboot the nodes one at a time, the servers first',
    role: 'operator',
    options: [
      {
        name: 'role',
        description: 'Only the servers, or only the workers',
        suggest: () => ['server', 'worker'].map((value) => ({ value, cluster: undefined })),
      },
      dryRunOption,
      clusterOption,
    ],
    start: onCluster(clusterReboot, (given) => {
      const role = given.optional('role');
      if (role === undefined) return {};
      return {
        role: ['server', 'control-plane'].includes(
          pickName('role', role, ['server', 'worker', 'control-plane', 'agent']),
        )
          ? ('server' as const)
          : ('agent' as const),
      };
    }),
  },
];
