import { bullets, button } from '../../../src/common/blocks.ts';
import { Failure, Refusal } from '../../../src/common/errors.ts';
import { count, firstFew, truncate } from '../../../src/common/format.ts';
import { ofHarvester } from '../../../src/kube/backups.ts';
import { fieldsOf, readSetting } from '../../../src/kube/harvester/settings.ts';
import {
  createVmBackup,
  deleteVmBackup,
  getVmBackup,
  listVmBackups,
  type VmBackup,
  type VmBackupType,
} from '../../../src/kube/harvester/vm-backups.ts';
import { isUnderWay, listMigrations, movedBy } from '../../../src/kube/kubevirt/vms.ts';
import { createdAt, fullName, nameFor } from '../../../src/kube/objects.ts';
import { type Conclusion, done, type Plan, skipped } from '../../../src/runs/api/index.ts';
import { backupList } from '../../problems/buttons.ts';
import { lookAgain } from '../../steps/look-again.ts';
import { refOf, type VmRef } from '../../vm/find.ts';
import type { Cluster, RunContext, Step } from '../../world.ts';
import { noBackupTool } from '../find.ts';
import { describeFreezes, type Freeze, type Guest, thawGuests } from '../guests.ts';
import { type CreateInput, readContents, subjectOf, warnOfAgents } from './contents.ts';

interface Facts {
  /** Each with the name of its backup. */
  vms: (VmRef & { backup: string })[];
  guests: Guest[];
}

async function observe(
  cluster: Cluster,
  given: CreateInput,
  type: VmBackupType,
  runId: string,
): Promise<Facts> {
  const { name, kube } = cluster;
  const { namespace } = given;
  if (!(await listVmBackups(kube)))
    throw given.type
      ? new Refusal(`${name} is no Harvester, so it has no VM ${type}s of its own.`)
      : noBackupTool(name);
  const [{ vms, guests }, target, migrations] = await Promise.all([
    readContents(cluster, given),
    readSetting(kube, 'backup-target'),
    listMigrations(kube),
  ]);
  if (vms.length === 0)
    throw new Refusal(`${namespace} has no VMs, and Harvester backs up nothing else. That takes Velero.`);
  if (type === 'backup' && !fieldsOf(target).type)
    throw new Refusal('Harvester has no backup target.', {
      details: [
        'Set backup-target under Advanced, Settings in its UI. A snapshot needs none, but stays in the cluster.',
        button(
          'Take a snapshot',
          `/backup create namespace:${namespace}${given.vm ? ` vm:${given.vm}` : ''} type:snapshot cluster:${name}`,
        ),
      ],
    });
  const moving = migrations.find((one) => isUnderWay(one) && vms.some((vm) => fullName(vm) === movedBy(one)));
  if (moving)
    throw new Refusal(
      `${moving.spec.vmiName} is migrating, and Harvester takes no ${type} of it until that ends.`,
    );
  return { vms: vms.map((vm) => ({ ...refOf(vm), backup: nameFor(vm.metadata.name, runId) })), guests };
}

function plan(given: CreateInput, type: VmBackupType, { vms, guests }: Facts): Plan {
  return {
    blocks: [
      {
        heading:
          type === 'backup' ? `Back up ${subjectOf(given)}?` : `Take a snapshot of ${subjectOf(given)}?`,
      },
      `Harvester makes one ${type} for each VM: ${firstFew(vms.map(({ name }) => name))}.`,
      type === 'backup'
        ? 'They go to its backup target.'
        : 'A snapshot is kept with its volumes, and is lost with them.',
    ],
    warnings: warnOfAgents(guests),
    label: `Confirm ${type}`,
    boundTo: vms,
  };
}

const readAll = ({ kube }: Cluster, { vms }: Facts): Promise<(VmBackup | undefined)[]> =>
  Promise.all(vms.map(({ namespace, backup }) => getVmBackup(kube, { namespace, name: backup })));

function steps(cluster: Cluster, { namespace }: CreateInput, type: VmBackupType, facts: Facts): Step[] {
  const { kube, config } = cluster;
  const thaw = thawGuests(
    cluster,
    'thaw',
    namespace,
    facts.vms.map(({ name }) => name),
  );
  const unfinished = async (): Promise<VmBackup[]> =>
    (await readAll(cluster, facts)).flatMap((one) =>
      one && ofHarvester(one).state === 'under way' ? one : [],
    );
  const discard: Step = {
    id: 'discard',
    title: `Delete the unfinished ${type}s`,
    effect: 'reversible',
    async act() {
      const left = await unfinished();
      for (const { metadata } of left) await deleteVmBackup(kube, metadata);
      return done(`Deleted ${count(left.length, `unfinished ${type}`)}`);
    },
  };
  return [
    {
      id: 'create',
      title: `Start ${count(facts.vms.length, type)}`,
      effect: 'reversible',
      async act() {
        for (const vm of facts.vms) await createVmBackup(kube, vm, vm.backup, type);
        return done(`Started ${count(facts.vms.length, type)}`);
      },
      undo: [discard, thaw],
    },
    {
      id: 'wait',
      title: 'Wait for Harvester',
      effect: 'read',
      async act() {
        const left = await unfinished();
        if (!left[0]) return skipped();
        const progress = firstFew(
          left.map(({ spec, status }) => `${spec.source.name} ${status.progress}%`),
          3,
        );
        return lookAgain(progress, { since: createdAt(left[0]), limitMs: config.timeouts.backup });
      },
    },
    thaw,
  ];
}

export async function backUpWithHarvester(
  run: RunContext,
  cluster: Cluster,
  given: CreateInput,
): Promise<Conclusion> {
  const { type = 'backup', namespace } = given;
  const { facts } = await run.phase<Facts>({
    id: 'harvester',
    observe: () => observe(cluster, given, type, run.runId),
    touches: () => [{ cluster: cluster.name, object: `backups/${namespace}` }],
    plan: (seen) => plan(given, type, seen),
    steps: (seen) => steps(cluster, given, type, seen),
  });
  const made = await readAll(cluster, facts);
  const failures = facts.vms.flatMap(({ name }, index) =>
    made[index]?.status.readyToUse
      ? []
      : `${name}: ${truncate(made[index]?.status.error?.message ?? 'it has been deleted', 160)}`,
  );
  if (failures.length > 0)
    throw new Failure(`Harvester has no ${type} of ${count(failures.length, 'VM')}.`, {
      details: [...bullets(failures, 5), backupList(cluster.name)],
    });
  const freezes = facts.guests.map(
    ({ name: vm, hasAgent }): Freeze =>
      hasAgent
        ? { vm, wasFrozen: null, why: "Harvester doesn't say" }
        : { vm, wasFrozen: false, why: 'it has no guest agent' },
  );
  const names = facts.vms.map(({ backup }) => `${namespace}/${backup}`);
  return {
    blocks: [
      `${type === 'backup' ? 'Backed up' : 'Took a snapshot of'} ${subjectOf(given)} as ${firstFew(names, 3)}.`,
      ...describeFreezes(freezes),
      backupList(cluster.name),
    ],
    result: {
      backups: names,
      bytes: null,
      guests: freezes.map(({ vm, wasFrozen }) => ({ vm, frozen: wasFrozen })),
    },
  };
}
