import { listedInFull } from '../../../src/common/blocks.ts';
import { Failure, Refusal } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import type { KubeApi } from '../../../src/kube/api.ts';
import { whyNotRunning } from '../../../src/kube/kubevirt/running.ts';
import {
  finishStart,
  getInstance,
  getVm,
  haltVm,
  isHalted,
  needsStart,
  startVm,
} from '../../../src/kube/kubevirt/vms.ts';
import { done, type Memo, type Outcome, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import type { Step, StepContext } from '../../world.ts';
import { askWhetherToWait, choseToGoOn } from '../ask-to-wait.ts';
import { apiFor, type ClusterNode } from './node.ts';
import { type VmFate, vmLabel } from './vm-fates.ts';

type NamedVm = Pick<VmFate, 'namespace' | 'name' | 'uid' | 'restarts'>;

/** A node, or with no name a whole cluster. */
type Place = Pick<ClusterNode, 'cluster' | 'via'> & { name?: string };

const namesOf = (vms: NamedVm[]): string =>
  vms.length > 5 ? `${vms.length} VMs` : vms.map(vmLabel).join(', ');

/** Shuts down the VMs that the plan named, and waits until they are off. */
export function stopVms(target: Place, vms: NamedVm[], timeoutMs: number): Step {
  return {
    id: 'stop-vms',
    title: `Shut down ${namesOf(vms)}`,
    effect: 'reversible',
    timeoutMs,
    disrupts: {
      action: 'stop',
      cluster: target.cluster,
      vms: vms.map(({ namespace, name }) => ({ namespace, name })),
    },
    undo: [startVms(target, vms)],
    async act(step) {
      const api = apiFor(step, target);
      const running: NamedVm[] = [];
      for (const named of vms) {
        const vm = await getVm(api, named);
        if (vm && vm.metadata.uid !== named.uid)
          throw new Refusal(`The VM ${vmLabel(named)} has been replaced since the plan was made.`);
        if (vm && !isHalted(vm))
          await haltVm(api, vm, { stoppedFor: named.restarts && target.name, drained: target.name });
        if (await getInstance(api, named)) running.push(named);
      }
      return running.length > 0
        ? retry(`${namesOf(running)} is still shutting down`)
        : done(`Shut down ${namesOf(vms)}`);
    },
  };
}

/** Starts the VM if that is due. Returns why it doesn't run yet, or nothing once it does or is gone. */
async function nudge(api: KubeApi, named: NamedVm): Promise<string | undefined> {
  const vm = await getVm(api, named);
  if (!vm || vm.metadata.uid !== named.uid) return undefined;
  const instance = await getInstance(api, named);
  // KubeVirt starts a `RerunOnFailure` VM only if it gets that strategy after its old instance has gone.
  if (instance?.metadata.deletionTimestamp) return 'is still shutting down';
  const isDue = instance ? isHalted(vm) : needsStart(vm);
  if (isDue) await startVm(api, vm);
  if (isDue || !instance) return 'has not started';
  await finishStart(api, vm);
  return await whyNotRunning(api, instance);
}

/** The VMs that were not running when a person, or the end of an undo, ended the wait. */
export const vmsNotRunning: Memo<string[]> = { key: 'vms-not-running', isShared: true };

/** A VM is back only when it runs. One that doesn't in time is asked about, or in an undo reported. */
export function startVms(target: Place, vms: NamedVm[]): Step {
  const key = `start-vms-${vms[0]?.uid}`;
  const late: Memo<{ vm: string; line: string }[]> = { key: `${key}/late` };
  const giveUp = async (step: StepContext): Promise<Outcome> => {
    const left = step.recall(late) ?? [];
    await step.remember(vmsNotRunning, [...(step.recall(vmsNotRunning) ?? []), ...left.map(({ vm }) => vm)]);
    return warned(
      firstFew(
        left.map(({ line }) => line),
        3,
      ),
    );
  };
  return {
    id: 'start-vms',
    title: `Start ${namesOf(vms)}`,
    effect: 'reversible',
    timeoutMs: (world) => world.cluster(target.cluster).config.timeouts.gate,
    async act(step) {
      const left: { vm: string; line: string }[] = [];
      for (const named of vms) {
        const why = await nudge(apiFor(step, target), named);
        if (why) left.push({ vm: vmLabel(named), line: `The VM ${vmLabel(named)} ${why}` });
      }
      await step.remember(late, left);
      if (left.length === 0) return done(`Started ${namesOf(vms)}`);
      return choseToGoOn(
        step,
        key,
        left.map(({ vm }) => vm),
      )
        ? await giveUp(step)
        : retry(left[0]?.line ?? '');
    },
    async onTimeout(step, reason) {
      const left = step.recall(late);
      if (!left) throw new Failure(reason);
      if (step.undoing) return await giveUp(step);
      const blocks = listedInFull(
        { heading: 'Not every VM runs' },
        left.map(({ line }) => line),
      );
      return await askWhetherToWait(
        step,
        { key, blocks, covers: left.map(({ vm }) => vm) },
        'Go on regardless',
      );
    },
  };
}

export const vmsMoved: Memo<string[]> = { key: 'vms-moved', isShared: true };

/** Says where the VMs that have left a node are now. */
export function locateVms(target: ClusterNode, vms: NamedVm[]): Step {
  return {
    id: 'locate-vms',
    title: `Find ${namesOf(vms)}`,
    effect: 'read',
    async act(step) {
      const moved: string[] = [];
      for (const vm of vms) {
        const node = (await getInstance(apiFor(step, target), vm))?.status.nodeName;
        if (node && node !== target.name) moved.push(`${vmLabel(vm)} is now on ${node}`);
      }
      await step.remember(vmsMoved, moved);
      return moved.length > 0 ? done(firstFew(moved, 4)) : skipped();
    },
  };
}
