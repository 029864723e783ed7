import { z } from 'zod';
import { pause } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { create, onEachNew } from '../cluster/objects.ts';
import { type Resource, resourceSchema } from '../cluster/resources.ts';
import { CLAIM_BYTES, claimSchema, claimsIn, dataOf, provisionClaim } from './claims.ts';
import {
  API_VERSION,
  claimNamesOf,
  collectionOf,
  getInstance,
  getVm,
  MAC_ADDRESSES,
  pathOf,
  type Vm,
} from './kubevirt-api.ts';
import { HARVESTER, keyOf } from './names.ts';
import type { Webhook } from './webhooks.ts';

type Backup = Resource<{ source: { name: string }; type: string }, object>;
type Restore = Resource<
  {
    target: { name: string };
    virtualMachineBackupName: string;
    virtualMachineBackupNamespace: string;
    deletionPolicy?: string;
    newVM?: boolean;
    keepMacAddress?: boolean;
    haltAfterRestore?: boolean;
  },
  object
>;

const TAKES_MS = 600;

/** Harvester's own backups, snapshots and restores of a VM. */
export class SimulatedVmBackups {
  /** VMs whose backup ends in an error. */
  readonly failsFor = new Set<string>();
  readonly #held = new Map<string, { vm: Vm; type: string; data: Map<string, string> }>();

  constructor(
    private readonly api: KubeApi,
    private readonly signal: AbortSignal,
  ) {}

  readonly webhook: Webhook = {
    name: 'backups.validator.harvesterhci.io',
    rule: {
      apiGroups: ['harvesterhci.io'],
      resources: ['virtualmachinebackups', 'virtualmachinerestores'],
      operations: ['CREATE'],
    },
    admit: async ({ namespace, object }) => {
      const { spec } = resourceSchema<Backup['spec'] | Restore['spec'], object>().parse(object);
      const message = await ('source' in spec
        ? this.#objectToBackup(spec)
        : this.#objectToRestore(namespace, spec));
      return message ? { code: 422, message } : undefined;
    },
  };

  start(): void {
    onEachNew(this.api, `${HARVESTER}/virtualmachinebackups`, this.signal, (backup: Backup) =>
      this.#backUp(backup),
    );
    onEachNew(this.api, `${HARVESTER}/virtualmachinerestores`, this.signal, (restore: Restore) =>
      this.#restore(restore),
    );
  }

  async #objectToBackup({ type }: Backup['spec']): Promise<string | undefined> {
    const target = await this.api.get(
      `${HARVESTER}/settings/backup-target`,
      z.object({ value: z.string().optional() }),
    );
    return type === 'backup' && !target?.value ? 'backup target is not set' : undefined;
  }

  async #objectToRestore(namespace: string, spec: Restore['spec']): Promise<string | undefined> {
    const held = this.#held.get(`${spec.virtualMachineBackupNamespace}/${spec.virtualMachineBackupName}`);
    const target = { namespace, name: spec.target.name };
    const exists = (await getVm(this.api, target)) !== undefined;
    if (!held) return 'the VMBackup is not ready';
    if (held.type === 'snapshot' && namespace !== spec.virtualMachineBackupNamespace)
      return 'a snapshot stays in its namespace';
    if (held.type === 'snapshot' && !spec.newVM && spec.deletionPolicy !== 'retain')
      return 'a snapshot needs the retain policy';
    if (exists === Boolean(spec.newVM))
      return exists ? `VM ${target.name} already exists` : `there is no VM ${target.name} to replace`;
    return (await getInstance(this.api, target))
      ? `Please stop the VM "${target.name}" before doing a restore`
      : undefined;
  }

  async #backUp(backup: Backup): Promise<void> {
    const { api } = this;
    const {
      metadata: { namespace, name },
      spec,
    } = backup;
    const report = (status: object): Promise<void> =>
      api.merge(`${HARVESTER}/namespaces/${namespace}/virtualmachinebackups/${name}`, { status });
    const vm = await getVm(api, { namespace, name: spec.source.name });
    await report({ readyToUse: false, progress: 40 });
    await pause(TAKES_MS, this.signal);
    if (!vm || this.failsFor.has(spec.source.name))
      return await report({ error: { message: 'failed to take a snapshot of the volume' } });
    const data = new Map<string, string>();
    for (const claim of await api.list(claimsIn(namespace), claimSchema))
      if (claimNamesOf(vm.spec.template.spec).includes(claim.metadata.name))
        data.set(claim.metadata.name, await dataOf(api, claim));
    this.#held.set(keyOf(backup), { vm, type: spec.type, data });
    await report({
      readyToUse: true,
      progress: 100,
      volumeBackups: [...data.keys()].map((volumeName) => ({ volumeName, volumeSize: CLAIM_BYTES })),
    });
  }

  /** The data comes back in new claims. */
  async #restore({ metadata: { namespace, name, uid }, spec }: Restore): Promise<void> {
    const { api } = this;
    const held = this.#held.get(`${spec.virtualMachineBackupNamespace}/${spec.virtualMachineBackupName}`);
    if (!held) return;
    const { template } = structuredClone(held.vm.spec);
    for (const { persistentVolumeClaim: claim } of template.spec.volumes ?? []) {
      const data = claim && held.data.get(claim.claimName);
      if (!claim || data === undefined) continue;
      if (!spec.newVM && spec.deletionPolicy !== 'retain')
        await api.send('DELETE', `${claimsIn(namespace)}/${claim.claimName}`);
      claim.claimName = `restore-${uid.slice(0, 8)}-${claim.claimName}`;
      await provisionClaim(api, { namespace, name: claim.claimName }, data);
    }
    await pause(TAKES_MS, this.signal);
    const runStrategy = spec.haltAfterRestore ? 'Halted' : 'RerunOnFailure';
    const target = { namespace, name: spec.target.name };
    if (spec.newVM) {
      const { [MAC_ADDRESSES]: _, ...annotations } = held.vm.metadata.annotations;
      delete template.spec.domain?.firmware;
      if (!spec.keepMacAddress)
        for (const one of template.spec.domain?.devices?.interfaces ?? []) delete one.macAddress;
      await create(api, collectionOf('virtualmachines', namespace), {
        ...{ apiVersion: API_VERSION, kind: 'VirtualMachine' },
        metadata: { name: target.name, annotations },
        spec: { runStrategy, template },
      });
    } else {
      await api.merge(pathOf('virtualmachines', target), { spec: { runStrategy, template } });
    }
    await api.merge(`${HARVESTER}/namespaces/${namespace}/virtualmachinerestores/${name}`, {
      status: { complete: true, progress: 100 },
    });
  }
}
