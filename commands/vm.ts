import { vmCpuModels } from '../jobs/vm/cpu-models.ts';
import { vmExplain } from '../jobs/vm/explain/index.ts';
import type { VmInput } from '../jobs/vm/find.ts';
import { vmList } from '../jobs/vm/list.ts';
import { vmReserveMemory } from '../jobs/vm/memory.ts';
import { vmMigrate } from '../jobs/vm/migrate.ts';
import { vmRestart } from '../jobs/vm/restart.ts';
import { NO_MODEL, vmSetCpuModel } from '../jobs/vm/set-cpu-model.ts';
import { vmFailover, vmOverheadRatio } from '../jobs/vm/settings.ts';
import { vmStart } from '../jobs/vm/start.ts';
import { vmStop } from '../jobs/vm/stop.ts';
import type { Runbook } from '../jobs/world.ts';
import { UsageError } from '../src/common/errors.ts';
import { normalise } from '../src/common/names.ts';
import { SECOND } from '../src/common/time.ts';
import type { Given } from '../src/dispatch/command.ts';
import {
  brokenFirst,
  type Command,
  clusterIn,
  clusterOption,
  dryRunOption,
  type Option,
  onCluster,
  oneOf,
  parseDuration,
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

/** Phones in much of the world type a comma for the decimal point. */
const numberIn = (text: string): number => Number(text.replace(/,(?=\d{1,2}$)/, '.'));

/** Memory is counted in powers of two, however its unit is spelt. */
export function mebibytesIn(typed: string): number {
  const [, amount = '', unit] = /^([\d.,]+)\s*(?:([mg])i?b?)?$/.exec(normalise(typed)) ?? [];
  const mebibytes = numberIn(amount) * (unit === 'g' ? 1024 : 1);
  if (amount && (mebibytes === 0 || (unit && mebibytes >= 1))) return Math.round(mebibytes);
  throw new UsageError('amount must be a size with a unit, such as 512Mi or 1Gi, or 0 for none.');
}

function ratioIn(given: Given): number {
  const ratio = numberIn(given.text('ratio'));
  if (ratio === 0 || (ratio >= 1 && ratio <= 10)) return ratio;
  throw new UsageError('ratio must be a number from 1 to 10, or 0 for none.');
}

function powerCommand(verb: string, description: string, runbook: Runbook<VmInput>): Command {
  return {
    name: `vm ${verb}`,
    description,
    role: 'operator',
    docs: 'vms.md#start-stop-and-restart',
    options: [vmOption, dryRunOption, clusterOption],
    action: onCluster(runbook, (given) => ({ vm: given.text('vm') })),
  };
}

const showModels = onCluster(vmCpuModels, () => ({}));
const setModel = onCluster(vmSetCpuModel, (given) => ({
  model: given.text('set'),
  vm: given.optional('vm'),
}));

export const commands: Command[] = [
  {
    name: 'vm list',
    description: 'List the VMs, problems first',
    role: 'viewer',
    docs: 'vms.md',
    options: [clusterOption],
    action: onCluster(vmList, () => ({})),
  },
  {
    name: 'vm explain',
    description: 'Say why a VM is down, stuck or restarting',
    role: 'viewer',
    docs: 'vms.md#explain',
    options: [vmOption, clusterOption],
    action: onCluster(vmExplain, (given) => ({ vm: given.text('vm') })),
  },
  powerCommand('start', 'Start a VM, and wait until it runs', vmStart),
  powerCommand('stop', 'Shut a VM down, and keep it off', vmStop),
  powerCommand('restart', 'Restart a VM, and wait until it runs', vmRestart),
  {
    name: 'vm migrate',
    description: 'Move a running VM to another node',
    role: 'operator',
    docs: 'vms.md#migrate',
    options: [
      vmOption,
      {
        name: 'to',
        description: 'Which node. Without it, the scheduler chooses',
        async suggest(world, given) {
          const { name, recent } = clusterIn(world, given);
          return suggesting(name, await recent.nodes.get());
        },
      },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(vmMigrate, (given) => ({ vm: given.text('vm'), to: given.optional('to') })),
  },
  {
    name: 'vm reserve-memory',
    description: "Keep some of a VM's memory from its guest, so that the host stops killing it",
    role: 'operator',
    docs: 'vms.md#memory',
    options: [
      vmOption,
      {
        name: 'amount',
        description: 'Such as 512Mi, or 0 for none',
        required: true,
        suggest: oneOf(['256Mi', '512Mi', '1Gi', '0']),
      },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(vmReserveMemory, (given) => ({
      vm: given.text('vm'),
      mebibytes: mebibytesIn(given.text('amount')),
    })),
  },
  {
    name: 'vm overhead-ratio',
    description: "Set how much memory Harvester adds to every VM's pod",
    role: 'admin',
    docs: 'vms.md#memory',
    options: [
      {
        name: 'ratio',
        description: 'From 1 to 10, or 0 for none',
        required: true,
        suggest: oneOf(['1.5', '2', '3']),
      },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(vmOverheadRatio, (given) => ({ ratio: ratioIn(given) })),
  },
  {
    name: 'vm cpu-models',
    description: "Show the newest CPU model that all nodes share and who can't migrate, or set one",
    role: 'viewer',
    docs: 'vms.md#cpu-models',
    options: [
      {
        name: 'set',
        description: `The model to set, or ${NO_MODEL}. An operator may for a VM, an admin for the cluster`,
        async suggest(world, given) {
          const { name, recent } = clusterIn(world, given);
          return suggesting(name, [...(await recent.cpuModels.get()), 'host-model', NO_MODEL]);
        },
      },
      { ...vmOption, description: 'Set it for this VM alone', required: false },
      dryRunOption,
      clusterOption,
    ],
    action: {
      runbooks: [vmCpuModels, vmSetCpuModel],
      start(given, ...rest) {
        const hasVm = given.optional('vm') !== undefined;
        if (given.optional('set') === undefined && !hasVm) return showModels.start(given, ...rest);
        return { ...setModel.start(given, ...rest), role: hasVm ? 'operator' : 'admin' };
      },
    },
  },
  {
    name: 'vm failover',
    description: "Set how soon Harvester restarts a dead node's VMs elsewhere",
    role: 'admin',
    docs: 'vms.md#failover',
    options: [
      {
        name: 'after',
        description: 'Such as 15s or 5m',
        required: true,
        suggest: oneOf(['15s', '1m', '5m']),
      },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(vmFailover, (given) => ({
      seconds: Math.ceil(parseDuration('after', given.text('after')) / SECOND),
    })),
  },
];
