import { clusterHealth } from '../jobs/cluster-health.ts';
import { type Command, clusterOption, onCluster } from './options.ts';

export const clusterCommands: Command[] = [
  {
    name: 'cluster health',
    description: 'Check Nodes, etcd, pods, VMs, volumes and your own gates',
    role: 'viewer',
    options: [clusterOption],
    start: onCluster(clusterHealth, () => ({})),
  },
];
