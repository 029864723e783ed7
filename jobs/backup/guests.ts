import { Failure } from '../../src/common/errors.ts';
import { firstFew } from '../../src/common/format.ts';
import { MINUTE } from '../../src/common/time.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import { type Instance, isFrozen, launcherOf, listInstances, thawVm } from '../../src/kube/kubevirt/vms.ts';
import { isTrue, type Pod } from '../../src/kube/objects.ts';
import { listBackups } from '../../src/kube/velero/objects.ts';
import { done, type Memo, type Outcome, retry, skipped } from '../../src/runs/api/index.ts';
import type { Cluster, Step, StepContext } from '../world.ts';

// The running guests of a backup: whether each was frozen, and that none stays so.

const HOOKS = ['pre', 'post'].map((phase) => `${phase}.hook.backup.velero.io/command`);

export interface Guest {
  name: string;
  launcher?: string;
  /** Without one, the freeze hook succeeds and freezes nothing. */
  hasAgent: boolean;
  hasHooks: boolean;
}

export const hooksOn = ({ metadata }: Pod): number =>
  HOOKS.filter((key) => key in metadata.annotations).length;

export function guestsAmong(instances: Instance[], pods: Pod[]): Guest[] {
  return instances.filter(isRunning).map((instance) => {
    const launcher = launcherOf(instance, pods);
    return {
      name: instance.metadata.name,
      launcher: launcher?.metadata.name,
      hasAgent: isTrue(instance, 'AgentConnected'),
      hasHooks: launcher !== undefined && hooksOn(launcher) === HOOKS.length,
    };
  });
}

export interface Freeze {
  vm: string;
  /** Null if that can't be told. */
  wasFrozen: boolean | null;
  why?: string;
}

export interface HookEvidence {
  attempted: number;
  failed: number;
  /** Those that other pods in the backup carry. */
  ofOtherPods: number;
  /** Velero's own, if its bucket could be read. */
  errors?: string[];
}

/** Velero only counts its hooks, so a guest was frozen only if the count leaves no room for doubt. */
export function judgeFreezes(before: Guest[], after: Guest[], hooks: HookEvidence): Freeze[] {
  const hasFailed = ({ launcher }: Guest): boolean =>
    hooks.errors?.some((error) => launcher && error.includes(launcher)) ?? false;
  const hooked = before.filter(({ hasHooks }) => hasHooks);
  const failures = hooked.filter(hasFailed).length;
  // A failed freeze skips its thaw.
  const isAccountedFor =
    hooks.failed <= failures && hooks.attempted >= 2 * hooked.length - failures + hooks.ofOtherPods;
  return before.map((guest): Freeze => {
    const [vm, now] = [guest.name, after.find(({ name }) => name === guest.name)];
    if (!guest.hasAgent) return { vm, wasFrozen: false, why: 'it has no guest agent' };
    if (!guest.hasHooks || hooks.attempted === 0) return { vm, wasFrozen: false, why: 'no freeze hook ran' };
    if (hasFailed(guest)) return { vm, wasFrozen: false, why: 'its freeze hook failed' };
    if (now?.launcher !== guest.launcher || !now?.hasAgent)
      return { vm, wasFrozen: null, why: 'it moved, stopped or lost its agent meanwhile' };
    if (!isAccountedFor)
      return { vm, wasFrozen: null, why: `Velero ran ${hooks.attempted} hooks, and ${hooks.failed} failed` };
    return { vm, wasFrozen: true };
  });
}

export function describeFreezes(freezes: Freeze[]): string[] {
  const frozen = freezes.filter(({ wasFrozen }) => wasFrozen).map(({ vm }) => vm);
  return [
    ...(frozen.length > 0 ? [`Frozen for the snapshot: ${firstFew(frozen)}.`] : []),
    ...freezes.flatMap(({ vm, wasFrozen, why }) =>
      wasFrozen
        ? []
        : `⚠️ ${vm} ${wasFrozen === false ? 'was not frozen' : 'may not have been frozen'}: ${why}.`,
    ),
    ...(frozen.length < freezes.length ? ['Such a disk can be as after a power cut.'] : []),
  ];
}

/** After a failed or slow freeze, Velero skips the thaw. No freeze of the cluster holds this step back. */
export function thawGuests({ kube }: Cluster, id: string, namespace: string, vms: string[]): Step {
  const frozen = async (): Promise<string[]> =>
    ((await listInstances(kube)) ?? [])
      .filter(
        (one) => isFrozen(one) && one.metadata.namespace === namespace && vms.includes(one.metadata.name),
      )
      .map(({ metadata }) => metadata.name);
  const memo: Memo<string[]> = { key: `${id}/thawed` };
  const thaw = async (step: StepContext, names: string[]): Promise<Outcome> => {
    await step.remember(memo, [...new Set([...(step.recall(memo) ?? []), ...names])]);
    for (const name of names) await thawVm(kube, { namespace, name });
    return retry(`${firstFew(names)} is still frozen`);
  };
  return {
    id,
    title: 'See that no guest stays frozen',
    effect: 'reversible',
    makesSafe: true,
    timeoutMs: MINUTE,
    async act(step) {
      const [names, thawed] = [await frozen(), step.recall(memo)];
      if (names.length === 0)
        return thawed ? done(`Thawed ${firstFew(thawed)}, which the backup had left frozen`) : skipped();
      // The next backup in Velero's queue may have frozen it, and thaws it within its hook's time-out.
      const isAnothers =
        !step.undoing && (await listBackups(kube))?.some(({ status }) => status.phase === 'InProgress');
      return isAnothers
        ? retry(`${firstFew(names)} is frozen, perhaps by another backup`)
        : await thaw(step, names);
    },
    async onTimeout(step, reason) {
      const names = await frozen();
      if (step.recall(memo) && names.length > 0)
        throw new Failure(`${reason}. KubeVirt thaws it by itself 5m after the freeze.`);
      return names.length > 0 ? await thaw(step, names) : skipped();
    },
  };
}
