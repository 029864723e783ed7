import pLimit from 'p-limit';
import { messageOf, UsageError } from '../../common/errors.ts';
import { count } from '../../common/format.ts';
import { findName } from '../../common/names.ts';
import { name as validName } from '../../config/values.ts';
import { ipAddressesOf, isServer } from '../../kube/nodes.ts';
import type { Node } from '../../kube/objects.ts';
import type { SshClient } from '../../ssh/client.ts';
import { sh } from '../../ssh/shell.ts';
import type { Dialogue } from './dialogue.ts';
import { type Draft, definedIn, type Keys } from './draft.ts';
import { type FoundLogin, findLogin } from './logins.ts';

const limit = pLimit(8);

const roleOf = (node: Node): string => (isServer(node) ? 'server' : 'agent');

/** A folder without `current` is only what a removed guest left behind. */
async function microvmsOn(host: SshClient): Promise<string[]> {
  const listing = await host.output(
    'Listing microVMs',
    sh`for folder in ${host.paths.microvms}/*; do if [ -L "$folder/current" ]; then basename "$folder"; fi; done`,
  );
  return listing.split('\n').filter((guest) => validName.safeParse(guest).success);
}

async function machineIdOf(machine: SshClient | undefined): Promise<string | undefined> {
  const read = machine?.run(sh`cat ${machine.paths.etc}/machine-id`, { asLoginUser: true });
  return (await read?.catch(() => undefined))?.stdout.trim() || undefined;
}

/** Finds a way in to each machine, and notes why where there is none. */
class Survey {
  constructor(
    private readonly draft: Draft,
    private readonly dialogue: Dialogue,
    /** What the base and the flags say about each machine. */
    private readonly given: Record<string, Keys>,
  ) {}

  /** By its name, which may be an alias, and then by its Node's addresses. */
  async logIn(name: string, node?: Node, host?: string): Promise<FoundLogin> {
    const keys = this.given[name] ?? {};
    const addresses = keys.address ? [] : ipAddressesOf(node);
    const ways = [keys, ...addresses.map((address) => ({ ...keys, address }))];
    const found = await limit(() => findLogin(this.draft, name, ways, host));
    if (found.problem) this.note(name, found.problem);
    return found;
  }

  note(name: string, problem: string): void {
    this.dialogue.tell(`! ${problem}`);
    this.draft.notes.set(name, 'init could not look at it: see slipway doctor');
  }

  /** The host of each guest. */
  async placeGuests(nodes: Node[]): Promise<Map<string, string>> {
    const { hosts } = this.draft;
    const listings = await Promise.all(
      Object.keys(hosts).map(async (host) => {
        const { keys, machine } = await this.logIn(
          host,
          nodes.find(({ metadata }) => metadata.name === host),
        );
        hosts[host] = keys;
        const guests =
          machine && (await microvmsOn(machine).catch((error) => this.note(host, messageOf(error))));
        return { host, guests };
      }),
    );
    const placed = new Map<string, string>();
    for (const { host, guests } of listings) {
      if (guests)
        this.dialogue.tell(
          `${host} has ${count(guests.length, 'microVM')}: ${guests.join(', ')}`.replace(/: $/, ''),
        );
      for (const guest of guests || []) {
        const other = placed.get(guest);
        // A deploy to the wrong one of the two would start a second copy of a Node.
        if (other && !this.given[guest]?.host)
          throw new UsageError(
            `${guest} is installed on both ${other} and ${host}. Remove its old link "current", or give its host in --base.`,
          );
        placed.set(guest, host);
      }
    }
    return placed;
  }
}

/** Fills in the hosts' logins, the guests on them, and the Nodes that are no guests. */
export async function discoverMachines(
  draft: Draft,
  dialogue: Dialogue,
  nodes: Node[],
  known: Record<string, Keys>,
): Promise<void> {
  const { cluster } = draft;
  const given: Record<string, Keys> = {};
  for (const [name, keys] of [cluster.nodes, cluster.guests, draft.hosts, known].flatMap(Object.entries))
    given[name] = { ...given[name], ...keys };
  const survey = new Survey(draft, dialogue, given);
  const placed = await survey.placeGuests(nodes);
  for (const [guest, { host }] of Object.entries(cluster.guests)) if (host) placed.set(guest, String(host));

  const nodeNames = nodes.map(({ metadata }) => metadata.name);
  const taken = new Set<Node | undefined>();
  const guests = [...placed].map(async ([name, host]): Promise<[string, Keys]> => {
    const byName = nodes[nodeNames.indexOf(findName(String(given[name]?.node ?? name), nodeNames) ?? '')];
    const { keys, machine } = await survey.logIn(name, byName, host);
    const id = byName ? undefined : await machineIdOf(machine);
    // Clones of one image share an ID, which then proves nothing.
    const alike = nodes.filter(
      ({ metadata, status }) => status.nodeInfo.machineID === id && !placed.has(metadata.name),
    );
    const node = byName ?? (alike.length === 1 ? alike[0] : undefined);
    taken.add(node);
    const nodeName = node?.metadata.name === name ? undefined : node?.metadata.name;
    return [name, definedIn({ host, role: node ? roleOf(node) : 'none', node: nodeName, ...keys })];
  });
  cluster.guests = Object.fromEntries(await Promise.all(guests));

  const others = nodes
    .filter((node) => !taken.has(node))
    .map(async (node): Promise<[string, Keys]> => {
      const { name } = node.metadata;
      // A Node that is also a host has its login there.
      const keys = name in draft.hosts ? cluster.nodes[name] : (await survey.logIn(name, node)).keys;
      return [name, { role: roleOf(node), ...keys }];
    });
  cluster.nodes = Object.fromEntries(await Promise.all(others));
}

export async function discoverEtcd(draft: Draft, dialogue: Dialogue): Promise<void> {
  const { guests, nodes } = draft.cluster;
  const servers = Object.entries({ ...guests, ...nodes }).filter(([, { role }]) => role === 'server');
  const world = draft.open(draft.hosts, Object.fromEntries(servers));
  // A probe has two seconds, which is too short to log in as well.
  await Promise.allSettled(servers.map(([name]) => world.ssh(name).run(sh`true`)));
  const { etcd } = world.cluster(draft.name);
  const first = await etcd.observe();
  const isWhole = first.members.length > 0 && first.members.every(({ condition }) => condition === 'healthy');
  const { members, problems } = isWhole ? first : await etcd.observe();
  const names = members.map(({ node, id, leader, condition }) => {
    const remark = leader ? 'leader' : condition;
    return `${node || id}${remark === 'healthy' ? '' : ` (${remark})`}`;
  });
  dialogue.tell(
    members.length > 0
      ? `etcd has ${count(members.length, 'member')}: ${names.join(', ')}`
      : `! No etcd member answered. ${problems[0] ?? ''}`,
  );
}
