import { freeze, unfreeze } from '../jobs/freeze.ts';
import { type Command, clusterOption, onCluster } from './options.ts';

export const freezeCommands: Command[] = [
  {
    name: 'freeze',
    description: 'Stop all changes to a cluster',
    role: 'operator',
    options: [
      { name: 'reason', description: 'Shown to whoever tries a change', required: true },
      clusterOption,
    ],
    start: onCluster(freeze, (given) => ({ reason: given.text('reason') })),
  },
  {
    name: 'unfreeze',
    description: 'Allow changes to a cluster again',
    role: 'admin',
    options: [{ name: 'reason', description: 'Goes in the audit journal' }, clusterOption],
    start: onCluster(unfreeze, (given) => ({ reason: given.optional('reason') ?? '' })),
  },
];
