import { backupCreate } from '../jobs/backup/create/index.ts';
import { backupDelete } from '../jobs/backup/delete.ts';
import { backupList } from '../jobs/backup/list.ts';
import { backupRestore } from '../jobs/backup/restore/index.ts';
import { backupShow } from '../jobs/backup/show.ts';
import { normalise, pickName } from '../src/common/names.ts';
import type { Given } from '../src/dispatch/command.ts';
import { VM_BACKUP_TYPES, type VmBackupType } from '../src/kube/harvester/vm-backups.ts';
import { checkedNamespace, namespaceTyped } from './namespaced.ts';
import {
  type Command,
  clusterIn,
  clusterOption,
  dryRunOption,
  type Option,
  onCluster,
  oneOf,
  suggesting,
} from './options.ts';

const backupOption: Option = {
  name: 'backup',
  description: 'Which backup',
  required: true,
  async suggest(world, given) {
    const { name, recent } = clusterIn(world, given);
    return suggesting(name, await recent.backups.get());
  },
};

/** Those with VMs come first. */
const namespaceOption = (option: string, description: string): Option => ({
  name: option,
  description,
  async suggest(world, given) {
    const { name, recent } = clusterIn(world, given);
    const [vms, workloads] = await Promise.all([recent.vms.get(), recent.workloads.get()]);
    const namespaces = [
      ...vms.map((vm) => vm.replace(/\/.*/, '')),
      ...workloads.map(({ metadata }) => metadata.namespace).sort(),
    ];
    return suggesting(name, [...new Set(namespaces)]);
  },
});

function namespaceIn(given: Given, option: string): string | undefined {
  const typed = given.optional(option);
  return typed && checkedNamespace(option, typed);
}

export const commands: Command[] = [
  {
    name: 'backup create',
    description: 'Back up a namespace, or one VM in it, with the data of its volumes',
    role: 'operator',
    docs: 'backups.md#create',
    options: [
      { ...namespaceOption('namespace', 'Which namespace'), required: true },
      {
        name: 'vm',
        description: 'Only this VM',
        async suggest(world, given) {
          const { name, recent } = clusterIn(world, given);
          const own = (await recent.vms.get())
            .map((vm) => vm.split('/'))
            .filter(([namespace]) => namespace === namespaceTyped(given));
          return suggesting(
            name,
            own.map(([, vm = '']) => vm),
          );
        },
      },
      {
        name: 'type',
        description: "Harvester's own backup or snapshot, in place of Velero's",
        suggest: oneOf(VM_BACKUP_TYPES),
      },
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(backupCreate, (given) => {
      // Messages write `default/wiki`, so that is taken in place of both options.
      const [namespace = '', named] = given.text('namespace').split('/');
      const [vm, type] = [given.optional('vm') ?? named, given.optional('type')];
      return {
        namespace: checkedNamespace('namespace', namespace),
        vm: vm ? normalise(vm) : undefined,
        type: type === undefined ? undefined : (pickName('type', type, VM_BACKUP_TYPES) as VmBackupType),
      };
    }),
  },
  {
    name: 'backup list',
    description: 'List the backups, the newest first',
    role: 'viewer',
    docs: 'backups.md#list-and-show',
    options: [namespaceOption('namespace', 'Only those of this namespace'), clusterOption],
    action: onCluster(backupList, (given) => ({ namespace: namespaceIn(given, 'namespace') })),
  },
  {
    name: 'backup show',
    description: 'Show what a backup holds, and what it lacks',
    role: 'viewer',
    docs: 'backups.md#list-and-show',
    options: [backupOption, clusterOption],
    action: onCluster(backupShow, (given) => ({ backup: given.text('backup') })),
  },
  {
    name: 'backup restore',
    description: 'Restore a backup in place, or as a copy in another namespace',
    role: 'operator',
    docs: 'backups.md#restore',
    options: [
      backupOption,
      namespaceOption('into', 'Another namespace, for a copy'),
      { name: 'vm', description: 'The only live VM to replace' },
      namespaceOption('from', 'Which namespace, if the backup has several'),
      dryRunOption,
      clusterOption,
    ],
    action: onCluster(backupRestore, (given) => ({
      backup: given.text('backup'),
      into: namespaceIn(given, 'into'),
      from: namespaceIn(given, 'from'),
      vm: given.optional('vm'),
    })),
  },
  {
    name: 'backup delete',
    description: "Delete a backup and its data. This can't be undone",
    role: 'admin',
    docs: 'backups.md#delete',
    options: [backupOption, dryRunOption, clusterOption],
    action: onCluster(backupDelete, (given) => ({ backup: given.text('backup') })),
  },
];
