import { Failure, OutcomeUnknown, raise } from '../../../src/common/errors.ts';
import { lastLines } from '../../../src/common/format.ts';
import { dataDir, type Program } from '../../../src/distros/distribution.ts';
import {
  allowRestarts,
  eachUnit,
  endContainers,
  forbidRestarts,
  hasContainers,
  onlyOn,
  readInstall,
  readLeftovers,
  uninstall,
} from '../../../src/distros/node-install.ts';
import { readMicrovm, stopMicrovm } from '../../../src/nix/microvm.ts';
import type { Disruption, MemberRef, Memo } from '../../../src/runs/api/index.ts';
import { done, forGood, retry, skipped } from '../../../src/runs/api/index.ts';
import { hasChangeBegun } from '../../../src/ssh/change.ts';
import { type Script, sh } from '../../../src/ssh/shell.ts';
import { promotionOf } from '../../../src/state/promotions.ts';
import { removalOf } from '../../../src/state/removals.ts';
import { stampOf } from '../../../src/state/stamp.ts';
import { attemptOn, changeOn, underWayOn } from '../../steps/change-on.ts';
import { judgeRemoval, removeMember } from '../../steps/etcd/remove-member.ts';
import type { Consent, Step, StepContext } from '../../world.ts';
import type { StopMethod } from './access.ts';
import type { RemovalFacts } from './facts.ts';
import { afterUninstall, erasedLosses, localDataMemo, strandedLosses } from './local-data.ts';

type LiveMethod = Exclude<StopMethod, { kind: 'dead' }>;

export const wasStopped: Memo<true> = { key: 'was-stopped' };

/** A server is judged by its member, which can be seen with the Kubernetes API down. */
function stopOf({ machine, membership }: RemovalFacts): Disruption {
  return { action: 'stop', machines: machine ? [machine] : [], member: membership?.member };
}

const uninstallLog: Memo<string> = { key: 'uninstall-log' };

/** NixOS's units are read-only, so there the flake has to keep it from starting. */
async function keepFromStarting(step: StepContext, method: StopMethod): Promise<void> {
  if (method.kind !== 'uninstall') return;
  const script = onlyOn(
    step.world.ssh(method.machine),
    method.install.machineId,
    eachUnit('disable', method.install),
  );
  await changeOn(step, method.machine, 'Disabling the service', script, '.disable');
}

/** A server may exit once its member is removed, and systemd would start it again within seconds. */
async function keepFromRestarting(step: StepContext, method: StopMethod): Promise<void> {
  if (!('install' in method)) return;
  const machine = step.world.ssh(method.machine);
  const script = onlyOn(machine, method.install.machineId, forbidRestarts(machine, method.install));
  await changeOn(step, method.machine, 'Forbidding restarts', script, '.no-restart');
}

/** When the others hold no majority without it, as with two voters, the member must go while it still runs. */
function removeMemberFirst(member: MemberRef, method: StopMethod, consent: Consent): Step {
  const removal = removeMember(member, consent);
  return {
    ...removal,
    id: 'remove-member-first',
    async guard(step) {
      const { order } = judgeRemoval(await step.world.cluster(member.cluster).etcd.observe(), member);
      return order.indexOf('stop') < order.indexOf('remove') ? skipped() : undefined;
    },
    async act(step) {
      // Its next start could rejoin as a new member, or found a cluster.
      await keepFromStarting(step, method);
      await keepFromRestarting(step, method);
      return await removal.act(step);
    },
  };
}

/** The uninstaller ends the containers itself, if they are in the usual data folder. */
const mustEndContainers = ({ method, dataDir: custom }: RemovalFacts): boolean =>
  'install' in method &&
  method.install.killall !== undefined &&
  (method.kind === 'nixos' || custom !== undefined);

function stopScript(
  { world }: StepContext,
  facts: RemovalFacts,
  method: LiveMethod,
  program: Program,
): Script {
  if (method.kind === 'microvm') return stopMicrovm(method.guest);
  const [machine, { install }] = [world.ssh(method.machine), method];
  const folder = facts.dataDir ?? dataDir(machine, program);
  const script = sh`${eachUnit('stop', install)}
    ${mustEndContainers(facts) ? endContainers(program, install, folder) : sh``}
    ${allowRestarts(machine, install)}`;
  return onlyOn(machine, install.machineId, script);
}

function stopService(facts: RemovalFacts, method: LiveMethod, consent: Consent, program: Program): Step {
  const { target } = facts;
  const machine = method.kind === 'microvm' ? method.host : method.machine;
  const isStopped = async ({ world }: StepContext): Promise<boolean> => {
    if (method.kind === 'microvm') return (await readMicrovm(world.ssh(machine), method.guest)).isStopped;
    const { units } = await readInstall(world.ssh(machine), program);
    if (mustEndContainers(facts) && (await hasContainers(world.ssh(machine)))) return false;
    return units.every(({ isActive, isEnabled }) => !isActive && (!isEnabled || method.kind === 'nixos'));
  };
  const what = method.kind === 'microvm' ? `the microVM ${method.guest}` : `the service on ${target.name}`;
  return {
    id: 'stop',
    title: `Stop ${what}`,
    effect: 'irreversible',
    consent,
    destroys: forGood([method.kind === 'microvm' ? `stop ${what} on ${method.host}` : `stop ${what}`]),
    disrupts: stopOf(facts),
    async isDone(step) {
      const isSo = await isStopped(step);
      if (isSo) await step.remember(wasStopped, true);
      return isSo;
    },
    isUnderWay: underWayOn(machine),
    async act(step) {
      await keepFromStarting(step, method);
      await changeOn(step, machine, 'Stopping it', stopScript(step, facts, method, program));
      if (!(await isStopped(step)))
        return retry(`${what}${mustEndContainers(facts) ? ', or a container,' : ''} is still running`);
      await step.remember(wasStopped, true);
      return done(`Stopped ${what}${mustEndContainers(facts) ? ', and ended its containers' : ''}`);
    },
  };
}

function runUninstaller(
  facts: RemovalFacts,
  method: Extract<StopMethod, { kind: 'uninstall' }>,
  consent: Consent,
  program: Program,
): Step {
  const { target } = facts;
  return {
    id: 'uninstall',
    title: `Uninstall on ${target.name}`,
    effect: 'irreversible',
    consent,
    destroys: [
      ...erasedLosses(facts.localData, program),
      ...forGood([`uninstall ${program} on ${target.name}`]),
    ],
    disrupts: stopOf(facts),
    isUnderWay: underWayOn(method.machine),
    async act(step) {
      const machine = step.world.ssh(method.machine);
      // The script deletes itself, even when it fails.
      if (
        (await hasChangeBegun(machine, step.changeId)) ||
        (await readInstall(machine, program)).uninstaller
      ) {
        const script = onlyOn(machine, method.install.machineId, uninstall(program, method.uninstaller));
        const result = await attemptOn(step, method.machine, script).catch((error) =>
          error instanceof OutcomeUnknown ? { stdout: error.message } : raise(error),
        );
        await step.remember(uninstallLog, step.redact(lastLines(result.stdout, 8)));
      }
      const leftovers = await readLeftovers(machine);
      if (leftovers.length > 0) return retry(`${target.name} still has ${leftovers.slice(0, 5).join(', ')}`);
      const announced = step.recall(localDataMemo) ?? facts.localData;
      await step.remember(localDataMemo, await afterUninstall(step.world, method.machine, announced));
      return done(`Uninstalled ${program}: the kubelet, its containers and the CNI interfaces are gone`);
    },
    async onTimeout(step, reason) {
      throw new Failure(`${reason}. A reboot of the machine usually clears that.`, {
        details: [{ code: step.recall(uninstallLog) ?? '' }],
      });
    },
  };
}

function recordIt({ target }: RemovalFacts): Step {
  return {
    id: 'record-removal',
    title: 'Record the removal',
    effect: 'reversible',
    commits: true,
    async act(step) {
      const { world } = step;
      await removalOf(world.config, target.cluster, target.name).write(stampOf(step));
      const known = world.cluster(target.cluster).machines.find(({ node }) => node === target.name);
      if (known) await promotionOf(world.config, known.machine).remove();
      return done('Recorded the removal, so that no deploy brings it back unasked');
    },
  };
}

/** Stops the node, removes its member and uninstalls, in the order that the quorum rules give when the run gets here. */
export function takeDown(facts: RemovalFacts, consent: Consent, program: Program): Step[] {
  const { method, membership } = facts;
  const stop =
    method.kind === 'dead'
      ? []
      : [
          ...(membership ? [removeMemberFirst(membership.member, method, consent)] : []),
          stopService(facts, method, consent, program),
        ];
  return [
    ...stop,
    ...(membership ? [removeMember(membership.member, consent)] : []),
    { ...recordIt(facts), consent, destroys: strandedLosses(facts.localData, facts.target.name) },
    ...(method.kind === 'uninstall' ? [runUninstaller(facts, method, consent, program)] : []),
  ];
}
