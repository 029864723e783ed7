import { etcdStatus } from '../jobs/etcd-status.ts';
import { starting } from '../src/requests/command.ts';
import { type Command, clusterFrom, clusterOption } from './options.ts';

export const etcdCommands: Command[] = [
  {
    name: 'etcd status',
    description: "Show etcd's members, and how many more failures the cluster survives",
    role: 'viewer',
    options: [clusterOption],
    start(given, world) {
      const cluster = clusterFrom(given, world);
      return starting(etcdStatus, { cluster }, cluster);
    },
  },
];
