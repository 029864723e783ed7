import type { Block } from '../../../src/common/blocks.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import type { ClosureDiff } from '../../../src/nix/closure.ts';
import { pointCurrentAt } from '../../../src/nix/microvm.ts';
import { readSystemProfile } from '../../../src/nix/nixos.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Context, Step } from '../../world.ts';
import { changeOn, fenceOff } from '../change-on.ts';
import { describeSystemChange, requireNixos } from '../nix/activation.ts';
import { setBootDefault } from '../nix/boot-default.ts';
import type { SystemBuild } from '../nix/build.ts';
import { diffAgainst } from '../nix/replace-runner.ts';
import { downgradeIn } from '../nix/runner-warnings.ts';
import { observeReboot, planReboot, type Reboot, type RebootOptions, rebootSteps } from '../reboot/host.ts';
import { recordSwitch } from './commit.ts';

/** A system that is booted, because it can't be activated, or not safely. */
export interface ByReboot {
  why: Block[];
  reboot: Reboot;
  oldSystem: string;
  profile: string;
  diff: ClosureDiff;
  downgrade: string[];
}

export async function observeByReboot(
  context: Context,
  host: string,
  build: SystemBuild,
  why: Block[],
  options: RebootOptions,
): Promise<ByReboot> {
  const machine = context.world.ssh(host);
  const oldSystem = await requireNixos(machine);
  const diff = await diffAgainst(context.world, host, oldSystem, { runner: build.toplevel, verb: 'Restart' });
  const change = { machine: host, cluster: build.cluster, from: oldSystem, diff, commit: build.flake.commit };
  return {
    why,
    reboot: await observeReboot(context, host, { ...options, into: build.toplevel }),
    oldSystem,
    profile: (await readSystemProfile(machine)) ?? oldSystem,
    diff,
    downgrade: await downgradeIn(context.world, change),
  };
}

export function planByReboot(
  { why, reboot, oldSystem, profile, diff, downgrade }: ByReboot,
  build: SystemBuild,
): Plan {
  const plan = planReboot(reboot, [
    { heading: `Reboot ${reboot.host} into its new system?` },
    ...describeSystemChange(oldSystem, build, diff),
    ...why,
    `⚠️ Nothing reverts this. If ${reboot.host} doesn't come back, choose the old generation at its console.`,
  ]);
  return {
    ...plan,
    warnings: [...new Set([...downgrade, ...(plan.warnings ?? [])])],
    boundTo: [plan.boundTo, profile, build.flake.commit],
  };
}

function point(host: string, guest: string, runner: string, which: 'new' | 'old'): Step {
  const what = `${guest}'s "current" at its ${which} runner`;
  return {
    id: `point-${guest}`,
    title: `Point ${what}`,
    effect: 'reversible',
    async act(step) {
      await changeOn(step, host, `Pointing ${what}`, pointCurrentAt(step.world.ssh(host), guest, runner));
      return done(`Pointed ${what}`);
    },
  };
}

export function stepsByReboot(
  { reboot, profile, oldSystem }: ByReboot,
  build: SystemBuild,
  timeouts: ClusterConfig['timeouts'],
): Step[] {
  const { host, machines, runners, repointed } = reboot;
  const pointing = machines.flatMap(({ subject: { name }, vm: { current } }) => {
    const runner = runners[name];
    return repointed.includes(name) && runner && current
      ? { ...point(host, name, runner, 'new'), undo: [fenceOff(host), point(host, name, current, 'old')] }
      : [];
  });
  const undo = [fenceOff(host), setBootDefault(host, profile, 'old')];
  return rebootSteps(reboot, timeouts, {
    before: [...pointing, { ...setBootDefault(host, build.toplevel), undo }],
    after: [recordSwitch(host, build, oldSystem)],
    flake: build.flake,
  });
}
