import type { IncomingMessage } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { z } from 'zod';
import { HOUR, pause, SECOND } from '../../src/common/time.ts';
import { findRoute, HttpError, type HttpReply, type Routes, urlOf } from '../http.ts';
import type { Gateway } from './gateway.ts';
import {
  APPLICATION_ID,
  BOT_ROLE_ID,
  BOT_TOKEN,
  BOT_USER,
  CHANNEL,
  GUILD,
  GUILD_ID,
  snowflake,
  USERS,
} from './guild.ts';
import type { Interactions } from './interactions.ts';
import { type Definition, definition, messageBody, RateLimits, threadBody, validate } from './limits.ts';
import type { Messages, Upload } from './messages.ts';
import type { Permission, Permissions } from './permissions.ts';

export interface LoggedRequest {
  method: string;
  path: string;
  body: unknown;
  status?: number;
}

interface Call {
  body: unknown;
  uploads: Upload[];
  query: URLSearchParams;
}

/** `lost-reply` carries the request out, and then answers 502. */
export type Fault = 429 | 500 | 502 | 503 | 'lost-reply';

function requireGuild(id: string | undefined): void {
  if (id !== GUILD_ID) throw new HttpError(404, 'Unknown Guild', 10004);
}

async function readBody(request: IncomingMessage): Promise<Pick<Call, 'body' | 'uploads'>> {
  const raw = await buffer(request);
  const contentType = request.headers['content-type'] ?? '';
  if (!contentType.startsWith('multipart/'))
    return { body: raw.length > 0 ? JSON.parse(String(raw)) : null, uploads: [] };
  const form = await new Response(raw, { headers: { 'content-type': contentType } }).formData();
  const uploads: Upload[] = [];
  for (const [, value] of form) {
    if (typeof value !== 'string')
      uploads.push({ name: value.name, data: Buffer.from(await value.arrayBuffer()) });
  }
  return { body: JSON.parse(String(form.get('payload_json') ?? '{}')), uploads };
}

function tooMany(seconds: number, headers: Record<string, string>): HttpReply {
  return {
    status: 429,
    body: {
      message: 'You are being rate limited.',
      retry_after: seconds,
      global: 'x-ratelimit-global' in headers,
    },
    headers: { ...headers, 'retry-after': String(Math.ceil(seconds)) },
  };
}

/** The part of Discord's REST API that a bot like this one uses. Any other call is a 404. */
export class Rest {
  readonly requests: LoggedRequest[] = [];
  readonly denied: Set<Permission>;
  /** For messages over an hour old, in each channel. Discord does not publish the figures. */
  oldMessageLimit = { edits: 3, perMs: 20 * SECOND };
  uplinkBytesPerSecond = Number.POSITIVE_INFINITY;
  commands: (Definition & { id: string })[] = [];
  /** Lets a test make Discord misbehave. */
  fault?: (request: LoggedRequest) => Fault | undefined;
  readonly #limits = new RateLimits();
  readonly #routes: Routes<Call>;

  constructor(
    gateway: Gateway,
    private readonly messages: Messages,
    interactions: Interactions,
    private readonly permissions: Permissions,
  ) {
    this.denied = permissions.denied;
    const commandsPath = `/applications/${APPLICATION_ID}/guilds/${GUILD_ID}/commands`;
    this.#routes = {
      'GET /gateway/bot': () => ({
        url: gateway.url,
        shards: 1,
        session_start_limit: { total: 1000, remaining: 999, reset_after: 1000, max_concurrency: 1 },
      }),
      'GET /applications/@me': () => ({
        id: APPLICATION_ID,
        name: 'Slipway',
        bot: BOT_USER,
        owner: USERS.admin,
        team: null,
        interactions_endpoint_url: null,
      }),
      'GET /users/@me/guilds': () => [{ id: GUILD.id, name: GUILD.name, owner: false }],
      'GET /guilds/:': (_, guild) => {
        requireGuild(guild);
        return { id: GUILD.id, name: GUILD.name, owner_id: GUILD.owner_id, roles: GUILD.roles };
      },
      'GET /guilds/:/channels': (_, guild) => {
        requireGuild(guild);
        return [this.#channel];
      },
      'GET /guilds/:/members/:': (_, guild, user) => {
        requireGuild(guild);
        if (user !== BOT_USER.id) throw new HttpError(404, 'Unknown Member', 10007);
        return { user: BOT_USER, roles: [BOT_ROLE_ID] };
      },
      'GET /channels/:': (_, channel = '') => messages.requireChannel(channel) ?? this.#channel,
      [`GET ${commandsPath}`]: () => this.commands,
      [`PUT ${commandsPath}`]: ({ body }) => {
        this.commands = validate(z.array(definition).max(100), body).map((command) => ({
          ...command,
          id: snowflake(),
        }));
        return this.commands;
      },
      'POST /interactions/:/:/callback': ({ body, uploads }, _, token = '') =>
        interactions.callback(token, body, uploads),
      'PATCH /webhooks/:/:/messages/%40original': ({ body, uploads }, _, token = '') =>
        interactions.editOriginal(token, body, uploads),
      'GET /channels/:/messages': ({ query }, channel = '') => {
        messages.requireChannel(channel);
        const [after, limit] = [query.get('after'), Number(query.get('limit') ?? 50)];
        const all = messages.visibleIn(channel);
        return (
          after ? all.filter(({ id }) => BigInt(id) > BigInt(after)).slice(0, limit) : all.slice(-limit)
        ).reverse();
      },
      'POST /channels/:/messages': ({ body, uploads }, channel = '') => {
        permissions.require(messages.requireChannel(channel) ? 'send-in-threads' : 'send-messages');
        if (uploads.length > 0) permissions.require('attach-files');
        return messages.create(channel, validate(messageBody, body), uploads);
      },
      'PATCH /channels/:/messages/:': ({ body, uploads }, channel = '', id = '') =>
        messages.edit(messages.find(channel, id), validate(messageBody, body), uploads),
      'POST /channels/:/messages/:/threads': ({ body }, channel = '', id = '') => {
        permissions.require('create-threads');
        const thread = messages.startThread(messages.find(channel, id), validate(threadBody, body).name);
        gateway.dispatch('THREAD_CREATE', thread);
        return thread;
      },
      'PUT /channels/:/thread-members/:': (_, channel = '', user = '') => {
        messages.requireChannel(channel)?.member_ids.push(user);
      },
    };
  }

  async handle(request: IncomingMessage): Promise<HttpReply> {
    const { pathname, searchParams: query } = urlOf(request);
    const { body, uploads } = await readBody(request);
    if (!(await this.#arrives(request, uploads))) return { status: 408 };
    const logged: LoggedRequest = {
      method: request.method ?? '',
      path: pathname.replace(/^\/api\/v10/, ''),
      body,
    };
    this.requests.push(logged);
    const fault = this.fault?.(logged);
    let reply: HttpReply;
    if (fault === 429) reply = tooMany(1, { 'x-ratelimit-scope': 'shared' });
    else if (typeof fault === 'number') reply = { status: fault };
    else reply = this.#answer(logged, { body, uploads, query }, request.headers.authorization);
    if (fault === 'lost-reply') reply = { status: 502 };
    logged.status = reply.status;
    return reply;
  }

  /** A request that its sender gives up on halfway is not carried out. */
  async #arrives({ socket }: IncomingMessage, uploads: Upload[]): Promise<boolean> {
    const seconds = uploads.reduce((sum, { data }) => sum + data.length, 0) / this.uplinkBytesPerSecond;
    if (seconds === 0) return true;
    const closed = new AbortController();
    socket.once('close', () => closed.abort());
    await pause(seconds * SECOND, closed.signal);
    return !closed.signal.aborted;
  }

  #answer({ method, path }: LoggedRequest, call: Call, authorization: string | undefined): HttpReply {
    const route = findRoute(this.#routes, method, path);
    let headers: Record<string, string> = {};
    try {
      if (!route) throw new HttpError(404, '404: Not Found');
      // An interaction's token is its own authority, and outside the bot's rate limits.
      if (!/^\/(interactions|webhooks)\//.test(path)) {
        if (authorization !== `Bot ${BOT_TOKEN}`) throw new HttpError(401, '401: Unauthorized');
        const overall = this.#limits.take('global', 50, SECOND);
        if (overall.isOver)
          return tooMany(overall.resetSeconds, {
            'x-ratelimit-global': 'true',
            'x-ratelimit-scope': 'global',
          });
        const { remaining, resetSeconds, isOver } = this.#limits.take(
          `${route.key} ${path.split('/')[2]}`,
          5,
          5 * SECOND,
        );
        headers = {
          'x-ratelimit-limit': '5',
          'x-ratelimit-remaining': String(remaining),
          'x-ratelimit-reset-after': String(resetSeconds),
          'x-ratelimit-bucket': Buffer.from(route.key).toString('hex'),
        };
        if (isOver) return tooMany(resetSeconds, headers);
        const refusal = method === 'PATCH' && this.#limitOldEdits(path);
        if (refusal) return { ...refusal, headers: { ...headers, ...refusal.headers } };
      }
      const body = route.handle(call);
      return { status: body === undefined ? 204 : 200, body, headers };
    } catch (error) {
      if (!(error instanceof HttpError)) throw error;
      return { status: error.status, body: { message: error.message, code: error.code }, headers };
    }
  }

  /** What is denied shows as the channel's overwrite for the bot. */
  get #channel(): object {
    const deny = this.permissions.deniedBits;
    const overwrite = { id: BOT_USER.id, type: 1, allow: '0', deny: String(deny) };
    return { ...CHANNEL, permission_overwrites: deny ? [overwrite] : [] };
  }

  /** The limit is not in the headers, which go on describing the route's own. */
  #limitOldEdits(path: string): HttpReply | undefined {
    const [, channel, id] = /^\/channels\/(\d+)\/messages\/(\d+)$/.exec(path) ?? [];
    const message = this.messages.all.find((candidate) => candidate.id === id);
    if (!message || Date.now() - Date.parse(message.timestamp) < HOUR) return undefined;
    const { edits, perMs } = this.oldMessageLimit;
    const { isOver, resetSeconds } = this.#limits.take(`old edits ${channel}`, edits, perMs);
    if (!isOver) return undefined;
    return {
      status: 429,
      body: {
        message: 'Maximum number of edits to messages older than 1 hour reached.',
        code: 30046,
        retry_after: resetSeconds,
        global: false,
      },
      headers: { 'retry-after': String(Math.ceil(resetSeconds)), 'x-ratelimit-scope': 'shared' },
    };
  }
}
