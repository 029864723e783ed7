import { lookup } from 'node:dns/promises';
import { readFile } from 'node:fs/promises';
import { parseAddress } from '../../../src/common/dial.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import type { Config } from '../../../src/config/schema.ts';

export interface MachineIdentity {
  name: string;
  bootIds: (string | undefined)[];
  addresses: string[];
}

export async function addressesOf(hosts: string[]): Promise<string[]> {
  const found = await Promise.all(
    hosts.map((host) => withDeadline(lookup(host, { all: true }), 2 * SECOND, 'DNS').catch(() => [])),
  );
  return found.flat().map(({ address }) => address);
}

/** Which part of Slipway lives on that machine, if any. A container has its kernel's boot ID, so pods are found too. */
export async function slipwayPartOn(config: Config, machine: MachineIdentity): Promise<string | undefined> {
  const ownBootId = await readFile('/proc/sys/kernel/random/boot_id', 'utf8').catch(() => undefined);
  if (ownBootId && machine.bootIds.includes(ownBootId.trim())) return 'Slipway itself';
  if (!config.redis.url) return undefined;
  const [redis, own] = await Promise.all([
    addressesOf([parseAddress(config.redis.url).host]),
    addressesOf(machine.addresses),
  ]);
  // Loopback is the bot's own machine, whatever a tunnel makes of it, and the boot ID has spoken for that.
  return redis.some((address) => own.includes(address) && !/^(127\.|::1$)/.test(address))
    ? "Slipway's Redis"
    : undefined;
}

/** The warning for the plan, if Slipway is about to restart the machine under itself. */
export async function checkOwnMachine(config: Config, machine: MachineIdentity): Promise<string | undefined> {
  const resident = await slipwayPartOn(config, machine);
  if (!resident) return undefined;
  if (!config.resumesAfterReboot) {
    throw new Refusal(`${resident} runs on ${machine.name}, and might not come back to finish the run.`, {
      details: [
        'Move it elsewhere. Or, if it starts at boot with its state intact, set resumesAfterReboot in the config.',
      ],
    });
  }
  return `${resident} runs on ${machine.name}. The run goes quiet and resumes after the restart. If ${machine.name} stays down, nothing can roll it back.`;
}
