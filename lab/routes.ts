import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { extname } from 'node:path';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import { messageOf, raise, UsageError } from '../src/common/errors.ts';
import { packageFile } from '../src/common/package-file.ts';
import { crashShop } from './cluster/workloads.ts';
import { CHANNEL_ID, GUILD, USERS, type UserName } from './discord/guild.ts';
import { modalBody } from './discord/limits.ts';
import { releaseKind } from './flake.ts';
import { findRoute, HttpError, type HttpReply, type Routes, urlOf } from './http.ts';
import type { Lab } from './lab.ts';
import type { LabMachine } from './machine/machine.ts';

const CONTENT_TYPES: Record<string, string> = {
  '.html': 'text/html',
  '.js': 'text/javascript',
  '.css': 'text/css',
};

const user = z.enum(Object.keys(USERS) as UserName[]);

class FileReply {
  constructor(
    readonly data: Buffer,
    readonly type: string,
  ) {}
}

async function pageFile(name: string): Promise<FileReply> {
  const type = /^[\w-]+\.\w+$/.test(name) ? CONTENT_TYPES[extname(name)] : undefined;
  const data = type && (await readFile(packageFile(`lab/chat/page/${name}`)).catch(() => undefined));
  return type && data ? new FileReply(data, type) : raise(new HttpError(404, 'Not found'));
}

function withBody<T>(
  schema: z.ZodType<T>,
  handle: (body: T, ...parameters: string[]) => unknown,
): Routes<string>[string] {
  return (body, ...parameters) => handle(schema.parse(JSON.parse(body)), ...parameters);
}

/** For `simulated.bash`: each argument, and each field of the reply, ends in a NUL. */
async function playProgram(machine: LabMachine, request: string): Promise<FileReply> {
  const { code, stdout = '', stderr = '' } = await machine.execute(request.split('\0').slice(0, -1));
  return new FileReply(Buffer.from(`${code}\0${stdout}\0${stderr}\0`), 'text/plain');
}

function labRoutes(lab: Lab): Routes<string> {
  const { discord, fleet, flake } = lab;
  return {
    'GET /': () => pageFile('index.html'),
    'GET /page/:': (_, name = '') => pageFile(name),
    'GET /attachments/:/:': (_, id = '') =>
      new FileReply(
        discord.messages.files.get(id)?.data ?? raise(new HttpError(404, 'Not found')),
        'text/plain',
      ),
    'POST /machines/:': withBody(z.array(z.string()), (argv, name = '') => fleet.machine(name).execute(argv)),
    'POST /machines/:/raw': (body, name = '') => playProgram(fleet.machine(name), body),

    'POST /lab/command': withBody(
      z.object({ user, text: z.string(), channel: z.string().optional() }),
      (body) => discord.command(body.user, body.text, { channel: body.channel }),
    ),
    'POST /lab/press': withBody(
      z.object({ user, messageId: z.string(), label: z.string(), typed: z.string().optional() }),
      (body) => discord.press(body.user, body.messageId, body.label, body.typed),
    ),
    'POST /lab/modal': withBody(
      z.object({ user, messageId: z.string(), modal: modalBody, typed: z.string() }),
      (body) => discord.submit(body.user, body.messageId, body.modal, body.typed),
    ),
    'POST /lab/autocomplete': withBody(
      z.object({ user, command: z.string(), values: z.record(z.string(), z.string()), focused: z.string() }),
      (body) => discord.autocomplete(body.user, body.command, body.values, body.focused),
    ),
    'POST /lab/release': withBody(
      z.object({
        guest: z.string(),
        kind: releaseKind,
        k3s: z
          .string()
          .regex(/^v?\d[\w.+-]{0,40}$/)
          .optional(),
      }),
      async ({ guest, kind, k3s }) => ({
        commit: await flake.release(guest, kind, k3s ? { k3s: k3s.replace(/^v/, '') } : {}),
      }),
    ),
    'POST /lab/power-off': withBody(z.object({ machine: z.string() }), ({ machine }) =>
      fleet.powerOff(machine).then(() => ({})),
    ),
    'POST /lab/crash': withBody(z.object({ what: z.enum(['pods', 'revision']) }), ({ what }) =>
      crashShop(fleet.controlPlane.api, what).then(() => ({})),
    ),
    'GET /lab/messages': () => discord.messages.all,
    'GET /lab/requests': () => discord.rest.requests,
    'GET /lab/pids': () => ({
      bot: lab.bot.process?.pid,
      etcd: Object.fromEntries(fleet.members.map(({ node, process }) => [node, process?.pid])),
    }),
    'GET /lab/about': () => ({
      users: USERS,
      roles: GUILD.roles.map(({ id, name }) => ({
        id,
        name,
        members: Object.keys(USERS).filter((one) =>
          discord.interactions.roles[one as UserName]?.includes(id),
        ),
      })),
      channel: CHANNEL_ID,
      commands: discord.commands,
      guests: flake.guestNames,
      hosts: fleet.physicalNames,
      nodes: lab.site.topology.nodes,
    }),
  };
}

/** Everything at the lab's address: the chat page, the routes that scripts drive, and Discord's API. */
export async function serve(lab: Lab, request: IncomingMessage): Promise<HttpReply> {
  const { pathname } = urlOf(request);
  try {
    // Another site's page must not be able to drive the lab through the user's browser.
    const { host = '', origin = `http://${host}` } = request.headers;
    if (!/^(127\.0\.0\.1|localhost):\d+$/.test(host) || origin !== `http://${host}`)
      throw new HttpError(403, 'The lab answers its own page only');
    if (pathname.startsWith('/api/')) return await lab.discord.rest.handle(request);
    const route =
      findRoute(labRoutes(lab), request.method ?? '', pathname) ?? raise(new HttpError(404, 'Not found'));
    const body = await route.handle(await text(request));
    if (!(body instanceof FileReply)) return { status: 200, body };
    return {
      status: 200,
      body: body.data,
      headers: { 'content-type': `${body.type}; charset=utf-8`, 'x-content-type-options': 'nosniff' },
    };
  } catch (error) {
    if (error instanceof z.ZodError) return { status: 400, body: { error: z.prettifyError(error) } };
    const isBadInput = error instanceof UsageError || error instanceof SyntaxError;
    return {
      status: error instanceof HttpError ? error.status : isBadInput ? 400 : 500,
      body: { error: messageOf(error) },
    };
  }
}
