import type { IncomingMessage } from 'node:http';
import { Agent, type RequestOptions, request } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { type ConnectionOptions, connect as connectTls } from 'node:tls';
import { z } from 'zod';
import { type Address, type Dial, parseAddress } from '../common/dial.ts';
import { codeOf, Failure, messageOf, raise, Unreachable } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import { auditCall } from '../common/remote-calls.ts';
import { SECOND, withDeadline, withTimeLimit } from '../common/time.ts';
import { ownTurn } from '../common/turns.ts';
import type { KubeLogin } from './login.ts';
import { isLocalhost, ServerAgent, type ServerRoute } from './server-agent.ts';

export { loadKubeconfig } from './kubeconfig.ts';

/** The API answered, and said no. */
export class KubeError extends Failure {
  constructor(
    readonly status: number,
    message: string,
    readonly causes: { reason?: string; message?: string }[] = [],
  ) {
    super(message);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is KubeError {
  return error instanceof KubeError && statuses.includes(error.status);
}

/** For something that is worth knowing, and that an older set of rights doesn't cover. */
export const unlessForbidden = <T>(read: Promise<T>): Promise<T | undefined> =>
  read.catch((error) => (hasStatus(error, 403) ? undefined : raise(error)));

export interface Call {
  query?: Record<string, string>;
  body?: unknown;
  contentType?: string;
  /** What the journal gets in place of a body that may hold secrets. */
  summary?: string;
  /** It only asks, although it is no GET: a dry run, or a request for an address. */
  changesNothing?: boolean;
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface Routing {
  /** Its name in the config, by which a run's changes are checked. */
  cluster?: string;
  /** Where to look as well, if the kubeconfig points at localhost or at Rancher. */
  servers?: () => ServerRoute[];
  /** What the servers themselves take, in place of a login that only Rancher knows. */
  serversLogin?: KubeLogin;
  /** The one server that requests go to. */
  detour?: { dial: Dial; address: Address };
}

type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

const DEFAULT_TIMEOUT_MS = 10 * SECOND;
const PAGE_SIZE = '250';
const MOST_CONNECTIONS = 32;
/** How long requests go to the servers after Rancher has failed one. */
const BYPASS_RANCHER_MS = 30 * SECOND;

const statusBody = z.object({
  message: z.string(),
  details: z
    .object({
      causes: z.array(z.object({ reason: z.string().optional(), message: z.string().optional() })).optional(),
    })
    .optional(),
});

const page = z.object({
  metadata: z.object({ continue: z.string().optional(), resourceVersion: z.string() }),
  items: z.array(z.unknown()).nullable(),
});

function errorFor(status: number, body: string, method: Method): Error {
  let parsed: z.output<typeof statusBody> = { message: body.trim() };
  try {
    parsed = statusBody.parse(JSON.parse(body));
  } catch {
    // A missing CRD and a failing /readyz answer in plain text.
  }
  const isPassing =
    status > 500 ||
    (status === 429 && method !== 'POST') ||
    (status === 500 &&
      /etcdserver|rpc error|timed? ?out|deadline|connection|disconnect|failed calling webhook/i.test(
        parsed.message,
      ));
  if (isPassing) return new Unreachable(`Kubernetes API: ${truncate(parsed.message, 200)}`);
  return new KubeError(status, parsed.message, parsed.details?.causes);
}

/**
 * The Kubernetes API. The requests are made here, because the client library's own have no deadline and open a
 * new connection each.
 */
export class KubeApi {
  readonly #agent: Agent;
  readonly #server: URL;
  /** The servers' own API, if the kubeconfig goes through Rancher. That needs an agent which runs in the cluster. */
  readonly aroundRancher?: KubeApi;
  #bypassesUntil = 0;

  constructor(
    private readonly login: KubeLogin,
    private readonly routing: Routing = {},
  ) {
    const { cluster, servers, serversLogin } = routing;
    this.#server = login.server;
    const address = parseAddress(this.#server.href);
    const isThroughRancher = this.#server.pathname.startsWith('/k8s/clusters/');
    if (isThroughRancher && serversLogin)
      this.aroundRancher = new KubeApi(serversLogin, { cluster, servers, serversLogin });
    this.#agent =
      servers && isLocalhost(address) && !isThroughRancher
        ? new ServerAgent(login === serversLogin ? undefined : address, servers, MOST_CONNECTIONS)
        : new Agent({ keepAlive: true, maxSockets: MOST_CONNECTIONS });
  }

  /** What its login holds, for the redactor. */
  get secrets(): string[] {
    return this.login.secrets;
  }

  /** Where requests go at present. */
  get address(): Address {
    const route = this.#agent instanceof ServerAgent ? this.#agent.current : undefined;
    return route ? { host: route.host, port: route.address.port } : parseAddress(this.#server.href);
  }

  /** One server's own API, instead of the kubeconfig's address. */
  through(dial: Dial, address: Address): KubeApi {
    return new KubeApi((this.aroundRancher ?? this).login, {
      cluster: this.routing.cluster,
      detour: { dial, address },
    });
  }

  /** Sent once. If it throws `Unreachable`, a change may or may not have been applied. */
  async send(method: Method, path: string, call: Call = {}): Promise<string> {
    await ownTurn();
    if (method !== 'GET') {
      await auditCall({
        system: 'kubernetes',
        target: this.#server.host,
        command: `${method} ${path} ${call.summary ?? JSON.stringify(call.body)}`,
        cluster: this.routing.cluster,
        changes: !call.changesNothing,
        // k3s and RKE2 remove a deleted Node's etcd member.
        disrupts: (method === 'DELETE' && path.startsWith('/api/v1/nodes/')) || path.endsWith('/restart'),
      });
    }
    return await withTimeLimit(call.timeoutMs ?? DEFAULT_TIMEOUT_MS, call.signal, async (signal) => {
      try {
        const body = await text(await this.#open(method, path, call, signal));
        await ownTurn();
        return body;
      } catch (error) {
        call.signal?.throwIfAborted();
        if (error instanceof Failure || error instanceof Unreachable) throw error;
        throw new Unreachable(`Kubernetes API: ${messageOf(signal.aborted ? signal.reason : error)}`);
      }
    });
  }

  /** Nothing if it doesn't exist. */
  async get<T>(path: string, schema: z.ZodType<T>, call?: Call): Promise<T | undefined> {
    try {
      return schema.parse(JSON.parse(await this.send('GET', path, call)));
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    }
  }

  async list<T>(path: string, schema: z.ZodType<T>, call?: Call): Promise<T[]> {
    return (await this.snapshot(path, schema, call)).items;
  }

  /** Nothing if the cluster has no such kind. A lack of rights is answered first, even for a group that isn't there. */
  async listIfServed<T>(path: string, schema: z.ZodType<T>, call?: Call): Promise<T[] | undefined> {
    try {
      return await this.list(path, schema, call);
    } catch (error) {
      const group = /^\/apis\/[^/]+/.exec(path)?.[0];
      if (hasStatus(error, 404) || (hasStatus(error, 403) && group && !(await this.get(group, z.object({})))))
        return undefined;
      throw error;
    }
  }

  /** For a name that only this run uses, so that one which exists is the work of an earlier try. */
  async create(path: string, body: object, call?: Call): Promise<void> {
    await this.send('POST', path, { ...call, body }).catch((error) => hasStatus(error, 409) || raise(error));
  }

  /** Why the API would turn this object down, if it would. */
  async whyNotAdmitted(path: string, body: object): Promise<string | undefined> {
    return await this.send('POST', path, { body, query: { dryRun: 'All' }, changesNothing: true }).then(
      () => undefined,
      (error) => (error instanceof KubeError ? error.message : raise(error)),
    );
  }

  /** Deletes this very object, never a namesake. One that is gone already is no error. */
  async remove(path: string, uid: string, propagationPolicy?: 'Orphan'): Promise<void> {
    await this.send('DELETE', path, { body: { preconditions: { uid }, propagationPolicy } }).catch(
      (error) => hasStatus(error, 404) || raise(error),
    );
  }

  /** Page by page, keeping only what the schema names. */
  async snapshot<T>(
    path: string,
    schema: z.ZodType<T>,
    call: Call = {},
  ): Promise<{ items: T[]; version: string }> {
    const items: T[] = [];
    for (let next = ''; ; ) {
      const query = { ...call.query, limit: PAGE_SIZE, ...(next && { continue: next }) };
      const { metadata, items: raw } = page.parse(
        JSON.parse(await this.send('GET', path, { ...call, query })),
      );
      items.push(...(raw ?? []).map((item) => schema.parse(item)));
      if (!metadata.continue) return { items, version: metadata.resourceVersion };
      next = metadata.continue;
    }
  }

  async merge(path: string, body: unknown, call?: Call): Promise<void> {
    await this.send('PATCH', path, { ...call, body, contentType: 'application/merge-patch+json' });
  }

  /** A merge would keep the keys that the new spec lacks. */
  async replaceSpec(path: string, uid: string, spec: unknown): Promise<void> {
    const body = [
      { op: 'test', path: '/metadata/uid', value: uid },
      { op: 'replace', path: '/spec', value: spec },
    ];
    await this.send('PATCH', path, { body, contentType: 'application/json-patch+json' });
  }

  /** The lines of a watch, until the server or the signal ends it. */
  async *stream(path: string, query: Record<string, string>, signal: AbortSignal): AsyncGenerator<string> {
    const response = await this.#open('GET', path, { query }, signal);
    const lines = createInterface({ input: response });
    response.on('close', () => lines.close());
    try {
      yield* lines;
    } finally {
      response.destroy();
    }
  }

  close(): void {
    this.#agent.destroy();
    this.aroundRancher?.close();
  }

  /** While Rancher is away, requests go around it. A change that it may have passed on is not sent again. */
  async #open(method: Method, path: string, call: Call, signal: AbortSignal): Promise<IncomingMessage> {
    const { aroundRancher } = this;
    if (!aroundRancher) return await this.#request(method, path, call, signal);
    const bypass = (ofRancher?: unknown): Promise<IncomingMessage> =>
      aroundRancher.#request(method, path, call, signal).catch((error) => {
        if (error instanceof KubeError) throw error;
        this.#bypassesUntil = 0;
        throw ofRancher ?? new Unreachable(`Kubernetes API: ${messageOf(error)}`);
      });
    if (Date.now() < this.#bypassesUntil) return await bypass();
    return await this.#request(method, path, call, signal).catch((error) => {
      if (error instanceof Failure || call.signal?.aborted) throw error;
      this.#bypassesUntil = Date.now() + BYPASS_RANCHER_MS;
      return method === 'GET' && !signal.aborted ? bypass(error) : raise(error);
    });
  }

  async #request(
    method: Method,
    path: string,
    call: Call,
    signal: AbortSignal,
    isRenewed = false,
  ): Promise<IncomingMessage> {
    const ofLogin = await withDeadline(
      this.login.requestOptions(),
      DEFAULT_TIMEOUT_MS,
      "The kubeconfig's login",
    );
    const options: RequestOptions = { ...ofLogin, method, signal, agent: ofLogin.agent ?? this.#agent };
    const { detour } = this.routing;
    if (detour) await this.#divert(options, detour.dial, detour.address);
    const body = call.body === undefined ? undefined : JSON.stringify(call.body);
    options.headers = {
      ...options.headers,
      'user-agent': 'slipway',
      ...(body && {
        'content-type': call.contentType ?? 'application/json',
        'content-length': Buffer.byteLength(body),
      }),
    };
    const url = `${this.#server.href.replace(/\/$/, '')}${path}?${new URLSearchParams(call.query)}`;
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const outgoing = request(url, options, resolve).on('error', (error) => {
        // An idle connection that the server has closed says nothing about the server.
        const isStale = method === 'GET' && outgoing.reusedSocket && codeOf(error) === 'ECONNRESET';
        if (isStale) this.#request(method, path, call, signal).then(resolve, reject);
        else reject(error);
      });
      // A request that is still waiting for its socket reports an abort only once it has one.
      const giveUp = (): void => reject(signal.reason);
      signal.addEventListener('abort', giveUp);
      outgoing.on('close', () => signal.removeEventListener('abort', giveUp));
      outgoing.end(body);
    });
    const status = response.statusCode ?? 0;
    // A refused login did nothing, so even a change can be sent again.
    if (status === 401 && !isRenewed) {
      response.resume();
      this.login.forget();
      return await this.#request(method, path, call, signal, true);
    }
    if (status >= 300) throw errorFor(status, await text(response), method);
    return response;
  }

  /** Every server's certificate names `localhost`; not every one names the VIP. */
  async #divert(options: RequestOptions, dial: Dial, address: Address): Promise<void> {
    const socket = await dial(address);
    if (options.signal?.aborted) socket.destroy();
    options.agent = undefined;
    options.createConnection = () =>
      connectTls({ ...(options as ConnectionOptions), socket, servername: 'localhost' }).on('close', () =>
        socket.destroy(),
      );
  }
}
