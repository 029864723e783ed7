import { isIPv6 } from 'node:net';
import { Refusal } from '../../../src/common/errors.ts';
import { MASKED, type Settings, startOf } from '../../../src/distros/flags.ts';
import { readLocalConfig } from '../../../src/distros/local-config.ts';
import { readSkipFiles, readTokens, type Tokens } from '../../../src/distros/server-config.ts';
import { sharedSettings } from '../../../src/distros/server-flags.ts';
import { serverUnitOf } from '../../../src/distros/server-setup.ts';
import { ipAddressesOf, isControlPlane, listNodes } from '../../../src/kube/nodes.ts';
import { isTrue, type Node } from '../../../src/kube/objects.ts';
import type { World } from '../../world.ts';
import type { Target } from './candidate.ts';

const JOIN_PORTS = { k3s: '6443', rke2: '9345' };

/** The server that the new one joins. Its tokens and its settings' values are secret, and go in no facts. */
export interface Donor {
  machine: string;
  url: string;
  tokens: Tokens;
  settings: Settings;
  /** The names of arguments that fit the donor alone. */
  leftOut: string[];
  skipFiles: string[];
}

/** Its Node says what it runs with. Only its files have the secrets among that. */
async function readSettings(world: World, cluster: string, machine: string, node: Node): Promise<Settings> {
  const { program } = world.cluster(cluster);
  const running = startOf(node, program)?.settings;
  if (running && !Object.keys(running).some((name) => name.startsWith('etcd-s3'))) return running;
  const { settings: written } = await readLocalConfig(world.ssh(machine), program, serverUnitOf(program));
  const keys = Object.entries(written).filter(([name]) => /^etcd-s3-.*(key|token)$/.test(name));
  return running ? { ...running, ...Object.fromEntries(keys) } : written;
}

/** The first Ready server whose token can be read, unless the plan has named one. */
export async function readDonor(
  world: World,
  { cluster, node: own }: Target,
  planned?: string,
): Promise<Donor> {
  const { kube, machines, program } = world.cluster(cluster);
  for (const node of await listNodes(kube)) {
    const machine = machines.find(
      (known) => known.node === node.metadata.name && known.node !== own,
    )?.machine;
    const addresses = ipAddressesOf(node);
    const [address] = addresses;
    if (!machine || !address || !isControlPlane(node)) continue;
    if (planned ? machine !== planned : !isTrue(node, 'Ready')) continue;
    const tokens = await readTokens(world.ssh(machine), program).catch((error) => {
      if (planned) throw error;
    });
    if (!tokens?.server) continue;

    const all = await readSettings(world, cluster, machine, node);
    const { settings, leftOut } = sharedSettings(all, addresses);
    const unread = Object.keys(settings).find((name) => settings[name]?.includes(MASKED));
    if (unread)
      throw new Refusal(`${machine} runs with ${unread}, but Slipway finds its value in none of its files.`);
    const port = settings['https-listen-port']?.at(-1) ?? JOIN_PORTS[program];
    const url = `https://${isIPv6(address) ? `[${address}]` : address}:${port}`;
    return {
      machine,
      url,
      tokens,
      settings,
      leftOut,
      skipFiles: await readSkipFiles(world.ssh(machine), program),
    };
  }
  throw new Refusal(
    planned
      ? `${planned} is no longer a server with a join token.`
      : 'Slipway could read the join token from no Ready server in the config.',
  );
}
