import { Failure, Refusal, raise } from '../../../src/common/errors.ts';
import { pickName } from '../../../src/common/names.ts';
import { ofHarvester } from '../../../src/kube/backups.ts';
import {
  getVmBackup,
  getVmRestore,
  restoresIn,
  vmRestoreOf,
} from '../../../src/kube/harvester/vm-backups.ts';
import { getVm, isHalted, type VmName } from '../../../src/kube/kubevirt/vms.ts';
import { listNamespaces } from '../../../src/kube/namespaces.ts';
import { createdAt, nameFor } from '../../../src/kube/objects.ts';
import { type Conclusion, done, forGood, type Plan, skipped } from '../../../src/runs/api/index.ts';
import { vmLabel } from '../../steps/drain/vm-fates.ts';
import { stopVms } from '../../steps/drain/vms.ts';
import { lookAgain } from '../../steps/look-again.ts';
import { refOf, touchOf, type VmRef } from '../../vm/find.ts';
import type { Cluster, Consent, RunContext, Step } from '../../world.ts';
import { touchOfBackup } from '../find.ts';
import { awaitVms, describeRestoredVms, isAmiss, type RestoreInput, readRestoredVms } from './common.ts';

interface Facts {
  backup: VmRef;
  startedAt: number;
  target: VmName;
  /** The VM of that name, if there is one. */
  live?: { vm: VmRef; isOn: boolean };
}

async function observe({ kube }: Cluster, name: VmName, { into: typed, vm }: RestoreInput): Promise<Facts> {
  const backup =
    (await getVmBackup(kube, name)) ?? raise(new Refusal(`The backup ${vmLabel(name)} has been deleted.`));
  const { state, phase, startedAt, uid } = ofHarvester(backup);
  if (state !== 'complete')
    throw new Refusal(`${vmLabel(name)} is not ready (${phase}), so it can't be restored.`);
  if (vm) pickName('VM of that backup', vm.replace(/.*\//, ''), [backup.spec.source.name]);
  const into = typed
    ? pickName(
        'namespace',
        typed,
        (await listNamespaces(kube)).map((one) => one.name),
      )
    : name.namespace;
  if (into !== name.namespace && backup.spec.type === 'snapshot')
    throw new Refusal(`A snapshot can only be restored in its own namespace, ${name.namespace}.`);
  const target = { namespace: into, name: backup.spec.source.name };
  const live = await getVm(kube, target);
  // A replacement keeps the backup's MAC addresses, and those are the original's.
  if (live && into !== name.namespace)
    throw new Refusal(
      `There is a VM ${vmLabel(target)} already. Delete it, or restore into another namespace.`,
    );
  return {
    backup: { ...name, uid },
    startedAt,
    target,
    live: live && { vm: refOf(live), isOn: !isHalted(live) },
  };
}

const isCopy = ({ backup, target }: Facts): boolean => backup.namespace !== target.namespace;

function plan(facts: Facts): Plan {
  const { backup, startedAt, target, live } = facts;
  return {
    blocks: [
      { heading: `Restore ${isCopy(facts) ? 'a copy as ' : ''}${vmLabel(target)} from ${backup.name}?` },
      { text: 'The backup was begun', time: startedAt },
      ...(live
        ? ['It replaces the VM, once an admin has typed its name. The old volumes are kept, detached.']
        : []),
      ...(isCopy(facts) ? ['The copy gets new MAC addresses.'] : []),
      "Once begun, a restore can't be cancelled.",
    ],
    label: live ? 'Confirm plan' : 'Confirm restore',
    disturbs: [vmLabel(target)],
    boundTo: [backup, target, live?.vm],
  };
}

function steps(cluster: Cluster, facts: Facts, given: RestoreInput, name: string): Step[] {
  const { kube, config } = cluster;
  const { backup, startedAt, target, live } = facts;
  const restore = { namespace: target.namespace, name };
  const body = vmRestoreOf(
    name,
    backup,
    target.name,
    live ? 'replacement' : isCopy(facts) ? 'copy' : 'revival',
  );
  const consent: Consent = {
    key: 'replace',
    async describe() {
      const now = await observe(cluster, backup, given);
      if (now.backup.uid !== backup.uid || now.live?.vm.uid !== live?.vm.uid)
        throw new Refusal('The backup or the VM is no longer as the plan showed it.');
      return {
        blocks: [
          { heading: `Replace ${vmLabel(target)} now?` },
          { text: 'Its settings and disks go back to', time: startedAt },
        ],
        label: 'Confirm replacement',
        typed: target.name,
        boundTo: [backup.uid, live?.vm.uid],
      };
    },
  };
  const start = {
    id: 'restore',
    title: `Start the restore ${name}`,
    isDone: async () => (await getVmRestore(kube, restore)) !== undefined,
    // Harvester's refusal must come while the VM can still be started again.
    async guard() {
      const why = await kube.whyNotAdmitted(restoresIn(target.namespace), body);
      return why ? raise(new Refusal(`Harvester won't restore it: ${why}`)) : undefined;
    },
    act: () =>
      kube.create(restoresIn(target.namespace), body).then(() => done(`Started the restore ${name}`)),
  };
  return [
    ...(live?.isOn
      ? [{ ...stopVms({ cluster: cluster.name }, [live.vm], config.timeouts.drain), consent }]
      : []),
    live
      ? {
          ...start,
          effect: 'irreversible',
          consent,
          destroys: forGood([`Replace the settings and disks of ${vmLabel(target)}`]),
        }
      : { ...start, effect: 'reversible', commits: true },
    {
      id: 'wait',
      title: 'Bring the data back',
      effect: 'read',
      canBeLeft: true,
      ifLeft: [`Harvester goes on with ${name}.`],
      async act() {
        const found =
          (await getVmRestore(kube, restore)) ?? raise(new Failure(`The restore ${name} has been deleted.`));
        const { complete, progress, conditions } = found.status;
        const error = conditions.find(({ reason }) => reason === 'Error')?.message;
        const limit = { since: createdAt(found), limitMs: config.timeouts.backup };
        return complete
          ? skipped()
          : lookAgain(error ? `Harvester tries again after: ${error}` : `Restored ${progress}%`, limit);
      },
    },
    awaitVms(cluster, target.namespace, async () => [target.name]),
  ];
}

export async function restoreWithHarvester(
  run: RunContext,
  cluster: Cluster,
  backup: VmName,
  given: RestoreInput,
): Promise<Conclusion> {
  const name = nameFor(backup.name, run.runId);
  const { facts } = await run.phase<Facts>({
    id: 'harvester',
    observe: () => observe(cluster, backup, given),
    touches: ({ target }) => [touchOfBackup(cluster.name, vmLabel(backup)), touchOf(cluster.name, target)],
    plan,
    steps: (seen) => steps(cluster, seen, given, name),
  });
  const { target, live } = facts;
  const vms = await readRestoredVms(cluster, { from: backup.namespace, into: target.namespace }, [
    target.name,
  ]);
  const blocks = [
    ...describeRestoredVms(cluster.name, vms),
    ...(live ? ['Its old volumes are still there. Delete them once you are sure.'] : []),
  ];
  if (vms.some(isAmiss))
    throw new Failure(`The restore ${name} is over, but not all is well.`, { details: blocks });
  return {
    blocks: [`Restored ${vmLabel(target)} from ${backup.name}.`, ...blocks],
    result: {
      restore: name,
      namespace: target.namespace,
      vms: vms.map(({ vm, state }) => ({ vm, state })),
      skipped: [],
    },
  };
}
