import { type Address, ConnectionRefused, type Dial, parseAddress } from '../common/dial.ts';
import { messageOf, raise, Unreachable } from '../common/errors.ts';
import { pause, SECOND, withDeadline } from '../common/time.ts';
import { ownTurn } from '../common/turns.ts';
import { type Credentials, type ListedMember, MemberClient } from './member-client.ts';
import {
  assembleView,
  type EtcdView,
  labelOf,
  type Member,
  nodeNameOf,
  type Placement,
  type Probe,
} from './view.ts';

/** One way to reach one etcd address. */
export interface Route {
  /** Names the way there: a machine that is dialled through, or `direct`. */
  via: string;
  node?: string;
  address: Address;
  dial: Dial;
}

export interface EtcdAccess {
  /** Its name in the config, by which a run's changes are checked. */
  cluster?: string;
  /** Where to start. The members that these list are found from there. */
  seeds: Route[];
  credentials(): Promise<Credentials>;
  serverName: string;
  placement(): Promise<Placement>;
}

/** Leaves a third of Discord's three seconds for the reply. */
const PROBE_TIMEOUT_MS = 2 * SECOND;
/** A member's own machine gets this long before a neighbour is asked to reach it as well. */
const HEAD_START_MS = 500;

const keyOf = ({ via, address }: Route): string => `${via}>${address.host}:${address.port}`;

function closeOnceOpen(client: Promise<MemberClient>): void {
  client.then((opened) => opened.close()).catch(() => undefined);
}

/** The members of one etcd cluster, with a warm connection to each. */
export class EtcdCluster {
  readonly #clients = new Map<string, Promise<MemberClient>>();
  readonly #routes = new Map<string, Route>();
  #credentials?: Promise<Credentials>;

  constructor(private readonly access: EtcdAccess) {}

  get isConfigured(): boolean {
    return this.access.seeds.length > 0;
  }

  /** Asks every member, all at once and under one deadline. Never throws for a member that is away. */
  async observe(): Promise<EtcdView> {
    const deadline = Date.now() + PROBE_TIMEOUT_MS;
    const placement = this.access.placement();
    const further = new Map<string, Promise<Probe | undefined>>();
    const seeds: { route: Route; probe: Promise<Probe> }[] = this.access.seeds.map((route) => ({
      route,
      probe: this.#probe(route, deadline, (members) => {
        for (const member of members) {
          if (!further.has(member.id)) further.set(member.id, reach(member, route));
        }
      }),
    }));

    const reach = async (member: ListedMember, neighbour: Route): Promise<Probe | undefined> => {
      const [url] = member.clientUrls;
      if (!url) return undefined;
      const route = { via: neighbour.via, dial: neighbour.dial, address: parseAddress(url) };
      const own = seeds.find(
        (seed) => seed.route.node === nodeNameOf(member.name) || keyOf(seed.route) === keyOf(route),
      );
      const direct = own && (await Promise.race([own.probe, pause(HEAD_START_MS)]));
      if (direct?.status?.id === member.id) return undefined;
      const isSameWay = own && keyOf(own.route) === keyOf(route);
      return { ...(await (isSameWay ? own.probe : this.#probe(route, deadline))), expectedId: member.id };
    };

    const probes = [
      ...(await Promise.all(seeds.map(({ probe }) => probe))),
      ...(await Promise.all(further.values())),
    ];
    const view = assembleView(
      probes.filter((probe) => probe !== undefined),
      await placement,
    );
    // They may have been rotated.
    if (view.members.length === 0) this.#credentials = undefined;
    return view;
  }

  /** What answers at the first seed, whichever cluster it is of. A second try finds the connection open. */
  async probeSeed(): Promise<Probe> {
    const seed = this.access.seeds[0] ?? raise(new Error('There is no seed to probe'));
    const probe = await this.#probe(seed, Date.now() + PROBE_TIMEOUT_MS);
    return probe.status || probe.refused ? probe : await this.#probe(seed, Date.now() + PROBE_TIMEOUT_MS);
  }

  /** For when the certificates have been replaced. */
  reconnect(): void {
    this.#credentials = undefined;
    for (const [key, client] of this.#clients) this.#retire(key, client);
  }

  /** Works on a member over a connection of its own, which a probe that times out meanwhile can't drop. */
  async using<T>(
    member: Pick<Member, 'id' | 'node' | 'route'>,
    work: (client: MemberClient) => Promise<T>,
  ): Promise<T> {
    const route = this.#routes.get(member.route ?? '');
    const client = await this.#open(route ?? raise(new Unreachable(`${labelOf(member)} does not answer`)));
    try {
      return await work(client);
    } finally {
      client.close();
    }
  }

  close(): void {
    for (const client of this.#clients.values()) closeOnceOpen(client);
    this.#clients.clear();
  }

  async #probe(
    route: Route,
    deadline: number,
    onMembers?: (members: ListedMember[]) => void,
  ): Promise<Probe> {
    const key = keyOf(route);
    const probe: Probe = { route: key, node: route.node, readSucceeded: false, refused: false };
    this.#routes.set(key, route);
    const opening = this.#client(route);
    try {
      const client = await withDeadline(opening, deadline - Date.now(), 'SSH');
      await ownTurn();
      // Sent together, they share one round trip.
      const [status, members, read] = [
        client.status(deadline),
        client.members(deadline).catch(() => undefined),
        client.linearizableRead(deadline).then(
          () => true,
          () => false,
        ),
      ];
      probe.status = await status;
      // A learner refuses the other two.
      if (probe.status.learner) return probe;
      probe.members = await members;
      if (probe.members) onMembers?.(probe.members);
      probe.readSucceeded = await read;
    } catch (error) {
      probe.problem = messageOf(error);
      probe.refused = error instanceof ConnectionRefused;
      if (this.#clients.get(key) === opening) this.#retire(key, opening);
    }
    return probe;
  }

  #client(route: Route): Promise<MemberClient> {
    const key = keyOf(route);
    const client = this.#clients.get(key) ?? this.#open(route);
    this.#clients.set(key, client);
    return client;
  }

  async #open(route: Route): Promise<MemberClient> {
    this.#credentials ??= this.access.credentials();
    return await MemberClient.open(route, await this.#credentials, this.access);
  }

  /** The next probe gets a fresh client, not one that is backing off. Those under way keep this one to their deadline. */
  #retire(key: string, client: Promise<MemberClient>): void {
    this.#clients.delete(key);
    setTimeout(() => closeOnceOpen(client), PROBE_TIMEOUT_MS).unref();
  }
}
