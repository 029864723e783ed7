import { vmStart } from '../jobs/vm/start.ts';
import {
  brokenFirst,
  type Command,
  clusterIn,
  clusterOption,
  dryRunOption,
  type Option,
  onCluster,
  suggesting,
} from './options.ts';

const vmOption: Option = {
  name: 'vm',
  description: 'namespace/name, or its name where that is unique',
  required: true,
  async suggest(world, given) {
    const { name, recent } = clusterIn(world, given);
    return brokenFirst(world, suggesting(name, await recent.vms.get()));
  },
};

export const commands: Command[] = [
  {
    name: 'vm start',
    description: 'Start a VM, and wait until it runs',
    role: 'operator',
    docs: 'alerts.md#what-is-watched',
    options: [vmOption, dryRunOption, clusterOption],
    action: onCluster(vmStart, (given) => ({ vm: given.text('vm') })),
  },
];
