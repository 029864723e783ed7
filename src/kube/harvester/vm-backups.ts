import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import type { VmName } from '../kubevirt/vms.ts';
import { conditions, listOf, metadata } from '../objects.ts';
import { HARVESTER } from './addons.ts';

// Harvester's own backups and snapshots, each of one VM.

export const VM_BACKUP_TYPES = ['backup', 'snapshot'] as const;
export type VmBackupType = (typeof VM_BACKUP_TYPES)[number];

const vmBackupSchema = z.object({
  metadata,
  spec: z.object({ source: z.object({ name: z.string() }), type: z.string().default('backup') }),
  status: z
    .object({
      readyToUse: z.boolean().default(false),
      progress: z.number().default(0),
      error: z.object({ message: z.string().default('Harvester gives no reason') }).nullish(),
      volumeBackups: listOf(z.object({ volumeName: z.string(), volumeSize: z.number().default(0) })),
    })
    .prefault({ volumeBackups: [] }),
});
export type VmBackup = z.output<typeof vmBackupSchema>;

const vmRestoreSchema = z.object({
  metadata,
  status: z
    .object({ complete: z.boolean().default(false), progress: z.number().default(0), conditions })
    .prefault({ conditions: [] }),
});
export type VmRestore = z.output<typeof vmRestoreSchema>;

const backupsIn = (namespace: string): string => `${HARVESTER}/namespaces/${namespace}/virtualmachinebackups`;
export const restoresIn = (namespace: string): string =>
  `${HARVESTER}/namespaces/${namespace}/virtualmachinerestores`;
const vmRef = (name: string): object => ({ apiGroup: 'kubevirt.io', kind: 'VirtualMachine', name });

/** Nothing if the cluster has no such kind. */
export const listVmBackups = (api: KubeApi): Promise<VmBackup[] | undefined> =>
  api.listIfServed(`${HARVESTER}/virtualmachinebackups`, vmBackupSchema);

export const getVmBackup = (api: KubeApi, { namespace, name }: VmName): Promise<VmBackup | undefined> =>
  api.get(`${backupsIn(namespace)}/${name}`, vmBackupSchema);

export const createVmBackup = (api: KubeApi, vm: VmName, name: string, type: VmBackupType): Promise<void> =>
  api.create(backupsIn(vm.namespace), {
    apiVersion: 'harvesterhci.io/v1beta1',
    kind: 'VirtualMachineBackup',
    metadata: { name },
    spec: { source: vmRef(vm.name), type },
  });

export const deleteVmBackup = (
  api: KubeApi,
  { namespace, name, uid }: VmName & { uid: string },
): Promise<void> => api.remove(`${backupsIn(namespace)}/${name}`, uid);

export const getVmRestore = (api: KubeApi, { namespace, name }: VmName): Promise<VmRestore | undefined> =>
  api.get(`${restoresIn(namespace)}/${name}`, vmRestoreSchema);

/** A VM that is replaced keeps its old volumes, which Harvester would otherwise delete. */
export function vmRestoreOf(
  name: string,
  backup: VmName,
  vm: string,
  as: 'replacement' | 'revival' | 'copy',
): object {
  return {
    apiVersion: 'harvesterhci.io/v1beta1',
    kind: 'VirtualMachineRestore',
    metadata: { name },
    spec: {
      target: vmRef(vm),
      virtualMachineBackupName: backup.name,
      virtualMachineBackupNamespace: backup.namespace,
      deletionPolicy: 'retain',
      newVM: as !== 'replacement',
      keepMacAddress: as === 'revival',
      haltAfterRestore: as === 'copy',
    },
  };
}
