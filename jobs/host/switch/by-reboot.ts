import { listedInFull } from '../../../src/common/blocks.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import type { ClosureDiff } from '../../../src/nix/closure.ts';
import { readChangedInhibitors, readSystemProfile } from '../../../src/nix/nixos.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { fenceOff } from '../../steps/change-on.ts';
import { describeSystemChange, requireNixos } from '../../steps/nix/activation.ts';
import { setBootDefault } from '../../steps/nix/boot-default.ts';
import type { SystemBuild } from '../../steps/nix/build.ts';
import { diffAgainst } from '../../steps/nix/replace-runner.ts';
import { downgradeIn } from '../../steps/nix/runner-warnings.ts';
import { observeReboot, planReboot, type Reboot, rebootSteps } from '../../steps/reboot/host.ts';
import type { Context, Step } from '../../world.ts';
import { recordSwitch } from './commit.ts';

/** NixOS refuses to activate a system whose switch inhibitors differ. The way on is to boot it. */
export interface Inhibited {
  inhibitors: string[];
  reboot: Reboot;
  oldSystem: string;
  profile: string;
  diff: ClosureDiff;
  downgrade: string[];
}

/** Nothing if no inhibitor stands in the way. */
export async function observeInhibited(
  context: Context,
  host: string,
  build: SystemBuild,
): Promise<Inhibited | undefined> {
  const machine = context.world.ssh(host);
  const inhibitors = await readChangedInhibitors(machine, build.toplevel);
  if (inhibitors.length === 0) return undefined;
  const oldSystem = await requireNixos(machine);
  const diff = await diffAgainst(context.world, host, oldSystem, { runner: build.toplevel, verb: 'Restart' });
  const change = { machine: host, cluster: build.cluster, from: oldSystem, diff, commit: build.flake.commit };
  return {
    inhibitors,
    reboot: await observeReboot(context, host, build.toplevel),
    oldSystem,
    profile: (await readSystemProfile(machine)) ?? oldSystem,
    diff,
    downgrade: await downgradeIn(context.world, change),
  };
}

export function planByReboot(
  { inhibitors, reboot, oldSystem, profile, diff, downgrade }: Inhibited,
  build: SystemBuild,
): Plan {
  const plan = planReboot(reboot, [
    { heading: `Reboot ${reboot.host} into its new system?` },
    ...describeSystemChange(oldSystem, build, diff),
    ...listedInFull('NixOS allows no live switch, since these change:', inhibitors),
    `⚠️ Nothing reverts this. If ${reboot.host} doesn't come back, choose the old generation at its console.`,
  ]);
  return {
    ...plan,
    warnings: [...downgrade, ...(plan.warnings ?? [])],
    boundTo: [plan.boundTo, profile, build.flake.commit],
  };
}

export function stepsByReboot(
  { reboot, profile, oldSystem }: Inhibited,
  build: SystemBuild,
  timeouts: ClusterConfig['timeouts'],
): Step[] {
  const { host } = reboot;
  const undo = [fenceOff(host), setBootDefault(host, profile, 'old')];
  return rebootSteps(reboot, timeouts, {
    before: [{ ...setBootDefault(host, build.toplevel), undo }],
    after: [recordSwitch(host, build, oldSystem)],
  });
}
