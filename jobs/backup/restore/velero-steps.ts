import { stringify } from 'yaml';
import { z } from 'zod';
import { Failure, Refusal, raise } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import { listVms, type Vm } from '../../../src/kube/kubevirt/vms.ts';
import { createdAt, metadata } from '../../../src/kube/objects.ts';
import {
  createObject,
  getBackup,
  getRestore,
  hasEnded,
  listTransfers,
  type VeleroName,
} from '../../../src/kube/velero/objects.ts';
import { done, forGood, retry, skipped } from '../../../src/runs/api/index.ts';
import { stopVms } from '../../steps/drain/vms.ts';
import { lookAgain } from '../../steps/look-again.ts';
import type { Cluster, Consent, Step } from '../../world.ts';
import { describeProgress } from '../transfers.ts';
import { awaitVms, MAC_ANNOTATION, type RestoreInput } from './common.ts';
import { observeRestore, type RestoreFacts } from './velero-facts.ts';

const withoutAnnotation = (groupResource: string, key: string): object => ({
  conditions: { groupResource },
  // Unlike a JSON patch's `remove`, it doesn't fail on an object that lacks the annotation.
  mergePatches: [{ patchData: JSON.stringify({ metadata: { annotations: { [key]: null } } }) }],
});

/** With its annotation, a claim would meet CDI's populator. Harvester would give a copy the MAC addresses in the other. */
function modifierRules({ from, into }: RestoreFacts): string {
  const resourceModifierRules = [
    withoutAnnotation('persistentvolumeclaims', 'harvesterhci.io/volumeForVirtualMachine'),
    ...(from === into ? [] : [withoutAnnotation('virtualmachines.kubevirt.io', MAC_ANNOTATION)]),
  ];
  return stringify({ version: 'v1', resourceModifierRules });
}

/** The plugin goes by their presence, so a restore in place has none of them. */
const COPY_LABELS = {
  'velero.kubevirt.io/clear-mac-address': 'true',
  'velero.kubevirt.io/generate-new-firmware-uuid': 'true',
  'velero.kubevirt.io/restore-run-strategy': 'Halted',
};

function modifierSteps(
  { kube }: Cluster,
  facts: RestoreFacts,
  { namespace, name }: VeleroName,
): [Step, Step] {
  const configMaps = `/api/v1/namespaces/${namespace}/configmaps`;
  const remove: Step = {
    id: 'remove-modifier',
    title: "Remove the restore's rules",
    effect: 'reversible',
    makesSafe: true,
    async act() {
      const found = await kube.get(`${configMaps}/${name}`, z.object({ metadata }));
      if (found) await kube.remove(`${configMaps}/${name}`, found.metadata.uid);
      return skipped();
    },
  };
  const add: Step = {
    id: 'add-modifier',
    title: "Store the restore's rules",
    effect: 'reversible',
    act: () =>
      kube
        .create(configMaps, { metadata: { name }, data: { 'rules.yaml': modifierRules(facts) } })
        .then(() => skipped()),
    undo: [remove],
  };
  return [add, remove];
}

function consentToReplace(cluster: Cluster, facts: RestoreFacts, given: RestoreInput): Consent {
  const names = facts.replaced.map(({ vm }) => vm.name);
  const identities = ({ replaced }: RestoreFacts): string =>
    JSON.stringify(replaced.map(({ objects }) => objects));
  return {
    key: 'replace',
    async describe() {
      const backup = await getBackup(cluster.kube, facts.backup);
      const now =
        backup?.metadata.uid === facts.backup.uid ? await observeRestore(cluster, backup, given) : undefined;
      if (!now || identities(now) !== identities(facts))
        throw new Refusal('The backup, the VMs or their volumes are no longer as the plan showed them.');
      return {
        blocks: [
          { heading: `Replace ${firstFew(names, 3)} now?` },
          { text: 'All that was written is lost, back to', time: facts.startedAt },
        ],
        label: 'Confirm replacement',
        typed: names.length === 1 ? (names[0] ?? '') : facts.into,
        boundTo: [facts.backup.uid, identities(facts)],
      };
    },
  };
}

function makeWay(cluster: Cluster, facts: RestoreFacts, given: RestoreInput): Step[] {
  const { kube, config } = cluster;
  const { replaced, into } = facts;
  if (replaced.length === 0) return [];
  const consent = consentToReplace(cluster, facts, given);
  const running = replaced.filter(({ isOn }) => isOn).map(({ vm }) => vm);
  const names = firstFew(
    replaced.map(({ vm }) => vm.name),
    3,
  );
  const remove: Step = {
    id: 'delete',
    title: `Delete ${names}, with the volumes`,
    effect: 'irreversible',
    consent,
    timeoutMs: config.timeouts.drain,
    destroys: forGood(
      replaced.flatMap(({ vm, claims }) => [
        `Delete the VM ${into}/${vm.name}`,
        ...claims.map((claim) => `Delete the volume ${into}/${claim}`),
      ]),
    ),
    async act() {
      for (const { path, uid } of replaced.flatMap(({ objects }) => objects)) {
        const isThere = async (): Promise<boolean> =>
          (await kube.get(path, z.object({ metadata })))?.metadata.uid === uid;
        // What a VM owns, such as its cloud-init Secret or a newer disk, may not be in the backup.
        if (await isThere()) await kube.remove(path, uid, 'Orphan');
        if (await isThere()) return retry(`${path.replace(/.*\//, '')} is still being deleted`);
      }
      return done(`Deleted ${names}, with the volumes`);
    },
  };
  return [
    ...(running.length > 0
      ? [{ ...stopVms({ cluster: cluster.name }, running, config.timeouts.drain), consent }]
      : []),
    remove,
  ];
}

/** Without the bucket's list, Velero's label shows what it has created. */
export async function vmsRestored(
  { kube }: Cluster,
  { vms }: RestoreFacts,
  restore: VeleroName,
): Promise<string[]> {
  const isOwn = ({ metadata }: Vm): boolean => metadata.labels['velero.io/restore-name'] === restore.name;
  return vms ?? (await listVms(kube)).filter(isOwn).map((vm) => vm.metadata.name);
}

export function restoreSteps(
  cluster: Cluster,
  facts: RestoreFacts,
  given: RestoreInput,
  restore: VeleroName,
): Step[] {
  const { kube, config } = cluster;
  const { backup, from, into } = facts;
  const [addModifier, removeModifier] = modifierSteps(cluster, facts, restore);
  const spec = {
    backupName: backup.name,
    includedNamespaces: [from],
    namespaceMapping: from === into ? undefined : { [from]: into },
    excludedResources: ['virtualmachineimages.harvesterhci.io'],
    resourceModifier: { kind: 'configmap', name: restore.name },
  };
  return [
    addModifier,
    ...makeWay(cluster, facts, given),
    {
      id: 'restore',
      title: `Start the restore ${restore.name}`,
      effect: 'reversible',
      // Velero can't cancel one, and deleting it undoes nothing.
      commits: true,
      makesSafe: facts.replaced.length > 0,
      isDone: async () => (await getRestore(kube, restore)) !== undefined,
      act: () =>
        createObject(kube, 'Restore', { ...restore, labels: from === into ? {} : COPY_LABELS }, spec).then(
          () => done(`Started the restore ${restore.name}`),
        ),
    },
    {
      id: 'wait',
      title: 'Bring the data back',
      effect: 'read',
      canBeLeft: true,
      ifLeft: [
        `Velero can't cancel ${restore.name}, and goes on with it. Its ConfigMap of that name stays in ${restore.namespace}.`,
      ],
      async act() {
        const found =
          (await getRestore(kube, restore)) ??
          raise(new Failure(`The restore ${restore.name} has been deleted.`));
        if (hasEnded(found)) return skipped();
        const progress = describeProgress(await listTransfers(kube, 'restore', restore));
        return lookAgain(progress ?? `The restore is ${found.status.phase}`, {
          since: createdAt(found),
          limitMs: config.timeouts.backup,
        });
      },
    },
    removeModifier,
    awaitVms(cluster, into, () => vmsRestored(cluster, facts, restore)),
  ];
}
