import { listedInFull } from '../../../src/common/blocks.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { compareWithBooted, readChangedInhibitors } from '../../../src/nix/nixos.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import type { Context, Step } from '../../world.ts';
import type { MachineFacts } from '../disruption/observe.ts';
import { type Activation, observeActivation, planActivation } from '../nix/activation.ts';
import type { SystemBuild } from '../nix/build.ts';
import { copyIfAbsent } from '../nix/copy.ts';
import { isServerUpgrade } from '../nix/versions.ts';
import type { RebootOptions } from '../reboot/host.ts';
import { stepsByActivation } from './by-activation.ts';
import { type ByReboot, observeByReboot, planByReboot, stepsByReboot } from './by-reboot.ts';

// A NixOS machine takes a new system by an activation that can revert itself, or else by a reboot.

export type Switch = Activation | ByReboot;

export interface SwitchOptions extends Omit<RebootOptions, 'into'> {
  /** Without it, a new kernel waits for the machine's next boot. */
  bootsKernel?: boolean;
  /** Guests that will have their new runners before the switch. */
  doneFirst?: string[];
}

export const machinesOf = (facts: Switch): MachineFacts[] =>
  ('reboot' in facts ? facts.reboot : facts).machines;

/** Nothing if the machine runs that very system. */
export async function observeSwitch(
  context: Context,
  host: string,
  build: SystemBuild,
  { bootsKernel, doneFirst = [], ...options }: SwitchOptions = {},
): Promise<Switch | null> {
  const machine = context.world.ssh(host);
  // The copy has no GC root, and a scheduled run may have slept through a collection.
  await copyIfAbsent(context, { cluster: build.cluster, host }, build.toplevel);
  const byReboot = (...why: ByReboot['why']): Promise<ByReboot> =>
    observeByReboot(context, host, build, why, options);

  const inhibitors = await readChangedInhibitors(machine, build.toplevel);
  if (inhibitors.length > 0)
    return await byReboot(...listedInFull('NixOS allows no live switch, since these change:', inhibitors));
  if (bootsKernel && (await compareWithBooted(machine, build.toplevel)).needsReboot)
    return await byReboot('Its kernel or initrd changes.');
  const bakedRunners = { ...build.bakedRunners };
  for (const [guest, runner] of Object.entries(options.runners ?? {})) bakedRunners[guest] ??= runner;
  const activation = await observeActivation(context, host, { ...build, bakedRunners }, options);
  return activation?.machines.some(
    ({ subject, version }) => isServerUpgrade(version) && !doneFirst.includes(subject.name),
  )
    ? await byReboot("A live switch could revert by itself, and a server can't go back a minor version.")
    : activation;
}

export const planSwitch = (facts: Switch, build: SystemBuild, timeouts: ClusterConfig['timeouts']): Plan =>
  'reboot' in facts ? planByReboot(facts, build) : planActivation(facts, timeouts.revert);

export const switchSteps = (
  facts: Switch,
  build: SystemBuild,
  timeouts: ClusterConfig['timeouts'],
): Step[] => ('reboot' in facts ? stepsByReboot(facts, build, timeouts) : stepsByActivation(facts, timeouts));
