import { Refusal } from '../../../src/common/errors.ts';
import { allMachines } from '../../../src/config/inventory.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import { removalOf } from '../../../src/state/removals.ts';
import type { PoweredMachine, ShutdownRecord } from '../../../src/state/shutdowns.ts';
import { shutdownOf } from '../../../src/state/shutdowns.ts';
import { failedBefore } from '../../steps/nix/runner-warnings.ts';
import { type Dark, wayToPowerOn } from '../../steps/power/power-on.ts';
import { bootIdIfUp, poweredMachine, vmIfHostUp } from '../../steps/power/presence.ts';
import type { World } from '../../world.ts';
import { powerOffOrder } from '../power/order.ts';

export interface MachineToStart extends PoweredMachine {
  isOff: boolean;
  /** When that was seen. */
  seenAt: number;
}

export interface Startup {
  cluster: string;
  /** In the order in which they went off. */
  machines: MachineToStart[];
  dark: Dark;
  /** In the config, and left off, with the reason. */
  leftOff: string[];
  /** About runners that have failed before. */
  warnings: string[];
  record?: ShutdownRecord;
}

/** A record may be old. It brings back no removed node, and no guest that was stopped on purpose since. */
async function whyLeftOff(
  { config }: World,
  cluster: string,
  { name, node, isGuest }: PoweredMachine,
  record: ShutdownRecord | undefined,
): Promise<string | undefined> {
  if (await removalOf(config, cluster, node).read()) return 'it was removed from the cluster';
  const { stoppedBy, stoppedAt = 0 } = (isGuest && (await deploymentsOf(config, name).readIfIntact())) || {};
  return stoppedBy && (!record || stoppedAt > Date.parse(record.at)) ? '/guest stop stopped it' : undefined;
}

/** A host that boots starts its guests by itself, wanted or not. */
export async function startedByTheirHosts(
  world: World,
  { cluster, machines, dark }: Startup,
): Promise<string[]> {
  const unwanted = allMachines(world.config).filter(
    (guest) =>
      guest.cluster === cluster &&
      guest.isGuest &&
      guest.host in dark &&
      !machines.some(({ name }) => name === guest.name),
  );
  const vms = await Promise.all(unwanted.map((guest) => vmIfHostUp(world, guest)));
  return unwanted.filter((_, index) => vms[index] && !vms[index].isStopped).map(({ name }) => name);
}

export async function observeStartup(world: World, cluster: string): Promise<Startup> {
  const record = await shutdownOf(world.config, cluster).read();
  const configured = allMachines(world.config)
    .filter((machine) => machine.cluster === cluster)
    .map(poweredMachine);
  if (configured.length === 0)
    throw new Refusal(`The config lists no machine of ${cluster}, so Slipway can't start any.`);
  const wanted = record?.machines ?? powerOffOrder(configured.toReversed(), undefined);
  const dark: Startup['dark'] = {};
  const warnings: string[] = [];

  const look = async (recorded: PoweredMachine): Promise<MachineToStart | string> => {
    const { name, role, bootId } = recorded;
    const machine = configured.find((machine) => machine.name === name);
    if (!machine) return `${name}: it is no longer in the config`;
    const reason = await whyLeftOff(world, cluster, machine, record);
    if (reason) return `${name}: ${reason}`;
    const vm = machine.isGuest ? await vmIfHostUp(world, machine) : undefined;
    if (vm && !vm.current) return `${name}: it is not installed`;
    if (vm?.isStopped) warnings.push(...(await failedBefore(world, name, vm.current)));
    const isDark = !(machine.isGuest ? vm : await bootIdIfUp(world, name));
    if (isDark) dark[machine.host] = wayToPowerOn(world, machine.host);
    return { ...machine, role, bootId, isOff: isDark || vm?.isStopped === true, seenAt: Date.now() };
  };
  const seen = await Promise.all(wanted.map(look));
  return {
    cluster,
    machines: seen.filter((one) => typeof one !== 'string'),
    dark: Object.fromEntries(Object.entries(dark).sort()),
    leftOff: seen.filter((one) => typeof one === 'string'),
    warnings: warnings.sort(),
    record,
  };
}
