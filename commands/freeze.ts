import { freeze, unfreeze } from '../jobs/freeze.ts';
import { type Command, clusterOption, onCluster } from './options.ts';

export const commands: Command[] = [
  {
    name: 'freeze',
    description: 'Stop all changes to a cluster',
    role: 'operator',
    docs: 'security.md#freezes',
    options: [
      { name: 'reason', description: 'Shown to whoever tries a change', required: true },
      clusterOption,
    ],
    action: onCluster(freeze, (given) => ({ reason: given.text('reason') })),
  },
  {
    name: 'unfreeze',
    description: 'Allow changes to a cluster again',
    role: 'admin',
    docs: 'security.md#freezes',
    options: [{ name: 'reason', description: 'Goes in the audit journal' }, clusterOption],
    action: onCluster(unfreeze, (given) => ({ reason: given.optional('reason') ?? '' })),
  },
];
