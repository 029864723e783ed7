import { lookup } from 'node:dns/promises';
import { readFile } from 'node:fs/promises';
import { hostname, networkInterfaces } from 'node:os';
import { parseAddress } from '../../../src/common/dial.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import type { Config } from '../../../src/config/schema.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { listInstances } from '../../../src/kube/kubevirt/vms.ts';
import { livePodsOf } from '../../../src/kube/workloads.ts';
import type { Disruption, PlannedMachine } from '../../../src/runs/api/index.ts';
import type { World } from '../../world.ts';

// Whether Slipway, or its Redis, lives on what a step is about to take down.

interface Identity {
  name: string;
  bootIds?: string[];
  addresses?: string[];
  macs?: string[];
}

const SSH_TIMEOUT_MS = 4 * SECOND;

export async function addressesOf(hosts: string[]): Promise<string[]> {
  const found = await Promise.all(
    hosts.map((host) => withDeadline(lookup(host, { all: true }), 2 * SECOND, 'DNS').catch(() => [])),
  );
  return found.flat().map(({ address }) => address);
}

/** A container has its kernel's boot ID, so pods are found too. The rest is for a machine that can't be asked. */
async function slipwayPartOn(
  config: Config,
  { name, bootIds = [], addresses = [], macs = [] }: Identity,
): Promise<string | undefined> {
  const [ownBootId, theirs, redis] = await Promise.all([
    readFile('/proc/sys/kernel/random/boot_id', 'utf8').catch(() => ''),
    addressesOf(addresses),
    addressesOf(config.redis.url ? [parseAddress(config.redis.url).host] : []),
  ]);
  const interfaces = Object.values(networkInterfaces()).flatMap((all = []) =>
    all.filter(({ internal }) => !internal),
  );
  const isHere =
    bootIds.length > 0
      ? bootIds.includes(ownBootId.trim())
      : hostname() === name ||
        interfaces.some(({ address, mac }) => theirs.includes(address) || macs.includes(mac));
  if (isHere) return 'Slipway itself';
  // Loopback is the bot's own machine, whatever a tunnel makes of it, and the boot ID has spoken for that.
  return redis.some((address) => theirs.includes(address) && !/^(127\.|::1$)/.test(address))
    ? "Slipway's Redis"
    : undefined;
}

async function identify(
  world: World,
  { name, bootIds = [], addresses = [] }: PlannedMachine,
): Promise<Identity> {
  const client = world.ssh(name);
  return {
    name,
    bootIds:
      bootIds.length > 0
        ? bootIds
        : await withDeadline(readBootId(client), SSH_TIMEOUT_MS, name).then(
            (id) => [id],
            () => [],
          ),
    addresses: [client.settings.address, ...addresses],
  };
}

export async function identifyVms(world: World, { cluster = '', vms = [] }: Disruption): Promise<Identity[]> {
  const instances = vms.length > 0 ? ((await listInstances(world.cluster(cluster).kube)) ?? []) : [];
  return instances
    .filter(({ metadata }) =>
      vms.some(({ namespace, name }) => namespace === metadata.namespace && name === metadata.name),
    )
    .map(({ metadata, status: { interfaces } }) => ({
      name: metadata.name,
      addresses: interfaces?.flatMap(({ ipAddress }) => ipAddress ?? []),
      macs: interfaces?.flatMap(({ mac }) => mac?.toLowerCase() ?? []),
    }));
}

async function requireOutsideWorkloads(
  world: World,
  { cluster = '', workloads = [] }: Disruption,
): Promise<void> {
  const { url } = world.config.redis;
  for (const workload of workloads) {
    const { name, namespace } = workload;
    const pods = await livePodsOf(world.cluster(cluster).kube, workload);
    if (pods.some(({ metadata }) => metadata.name === hostname()))
      throw new Refusal(`Slipway itself runs in ${name}, and could not resume it.`);
    if (url && `${parseAddress(url).host}.`.startsWith(`${name}.${namespace}.`))
      throw new Refusal(`${name} is Slipway's Redis, without which nothing could resume it.`);
  }
}

const CONSEQUENCES: Partial<Record<Disruption['action'], string>> = {
  shutdown: 'could neither finish the shutdown nor start the cluster',
  erase: 'would be erased with it',
};

function warnOrRefuse(config: Config, part: string, where: string, { action }: Disruption): string {
  if (action !== 'restart')
    throw new Refusal(
      `${part} runs on ${where}, and ${CONSEQUENCES[action] ?? 'would not be there to finish the run'}. Move it first.`,
    );
  if (!config.resumesAfterReboot) {
    throw new Refusal(`${part} runs on ${where}, and might not come back to finish the run.`, {
      details: [
        'Move it elsewhere. Or, if it starts at boot with its state intact, set resumesAfterReboot in the config.',
      ],
    });
  }
  return `${part} runs on ${where}. The run goes quiet and resumes after the restart. If ${where} stays down, nothing can roll it back.`;
}

/** A restart from which Slipway will resume gets a warning. Anything else that takes it down is refused. */
export async function checkOwnMachine(world: World, disruption: Disruption): Promise<string[]> {
  const { action, machines = [], host } = disruption;
  // k3s or RKE2 stopping on a machine is nothing to what runs beside it. Only a pod goes with it.
  const endsOnlyPods = action === 'outage' || action === 'rejoin';
  if (action === 'start' || (endsOnlyPods && !process.env.KUBERNETES_SERVICE_HOST)) return [];
  const [onMachines, inVms] = await Promise.all([
    Promise.all([...machines, ...(host ? [host] : [])].map((machine) => identify(world, machine))),
    identifyVms(world, disruption),
    requireOutsideWorkloads(world, disruption),
  ]);
  const warnings = [...onMachines, ...inVms].map(async (identity) => {
    const part = await slipwayPartOn(world.config, identity);
    const where = inVms.includes(identity) ? `the VM ${identity.name}` : identity.name;
    return part ? [warnOrRefuse(world.config, part, where, disruption)] : [];
  });
  return [...new Set((await Promise.all(warnings)).flat())];
}
