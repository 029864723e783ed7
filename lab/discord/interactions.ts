import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import { raise } from '../../src/common/errors.ts';
import { MINUTE, withDeadline } from '../../src/common/time.ts';
import { HttpError } from '../http.ts';
import type { Gateway } from './gateway.ts';
import {
  ADMINS_ROLE_ID,
  APPLICATION_ID,
  CHANNEL,
  GUILD_ID,
  OPERATORS_ROLE_ID,
  snowflake,
  USERS,
  type UserName,
} from './guild.ts';
import {
  ACKNOWLEDGE_WITHIN_MS,
  choicesBody,
  EPHEMERAL,
  type Modal,
  messageBody,
  modalBody,
  validate,
} from './limits.ts';
import type { Message, Messages, Upload } from './messages.ts';
import type { Permissions } from './permissions.ts';

export const KIND = { command: 2, button: 3, autocomplete: 4, modal: 5 };
const CALLBACK = { reply: 4, defer: 5, deferUpdate: 6, update: 7, choices: 8, modal: 9 };
const ALLOWED_CALLBACKS = { 2: [4, 5, 9], 3: [4, 5, 6, 7, 9], 4: [8], 5: [4, 5, 6, 7] } as Record<
  number,
  number[]
>;
const LOADING = 1 << 7;

export interface Acknowledgement {
  interactionId: string;
  messageId?: string;
  modal?: Modal;
  choices?: { name: string; value: string }[];
}

export interface Action {
  kind: number;
  user: UserName;
  channel: string;
  data: object;
  /** The command as typed, for the chat page. */
  text?: string;
  message?: Message;
  /** Another guild, or with null, a direct message. */
  guild?: string | null;
}

interface Pending extends Action {
  id: string;
  token: string;
  at: number;
  payload: object;
  isAcknowledged: boolean;
  original?: Message;
  acknowledge(answer: Acknowledgement): void;
}

/** Sends interactions to the bot, and holds its answers to Discord's deadlines. */
export class Interactions {
  tokenLifeMs = 15 * MINUTE;
  /** Each user's Discord roles. */
  readonly roles: Partial<Record<UserName, string[]>> = {
    admin: [ADMINS_ROLE_ID],
    admin2: [ADMINS_ROLE_ID],
    operator: [OPERATORS_ROLE_ID],
  };
  readonly #byToken = new Map<string, Pending>();

  constructor(
    private readonly gateway: Gateway,
    private readonly messages: Messages,
    private readonly permissions: Permissions,
  ) {}

  async send(action: Action): Promise<Acknowledgement> {
    const [id, token, user] = [snowflake(), randomUUID(), USERS[action.user]];
    const { guild = GUILD_ID } = action;
    const member = {
      user,
      roles: this.roles[action.user] ?? [],
      permissions: '0',
      joined_at: new Date(0).toISOString(),
      flags: 0,
    };
    const payload = {
      id,
      token,
      version: 1,
      type: action.kind,
      application_id: APPLICATION_ID,
      ...(guild ? { guild_id: guild, member } : { user }),
      channel_id: action.channel,
      channel: this.messages.threads.get(action.channel) ?? { ...CHANNEL, id: action.channel },
      data: action.data,
      message: action.message,
      app_permissions: String(this.permissions.heldBits),
      locale: 'en-GB',
      entitlements: [],
      authorizing_integration_owners: { 0: GUILD_ID },
    };
    const answer = new Promise<Acknowledgement>((acknowledge) => {
      this.#byToken.set(token, {
        ...action,
        id,
        token,
        payload,
        at: Date.now(),
        isAcknowledged: false,
        acknowledge,
      });
    });
    this.gateway.dispatch('INTERACTION_CREATE', payload);
    return await withDeadline(answer, ACKNOWLEDGE_WITHIN_MS, 'The bot').catch(() =>
      raise(new HttpError(504, 'The application did not respond')),
    );
  }

  /** As the gateway does when it replays events after a resume. */
  redeliver(interactionId: string): void {
    for (const { id, payload } of this.#byToken.values()) {
      if (id === interactionId) this.gateway.dispatch('INTERACTION_CREATE', payload);
    }
  }

  callback(token: string, body: unknown, uploads: Upload[]): void {
    const pending = this.#byToken.get(token);
    if (pending?.isAcknowledged)
      throw new HttpError(400, 'Interaction has already been acknowledged.', 40060);
    if (!pending || Date.now() - pending.at > ACKNOWLEDGE_WITHIN_MS)
      throw new HttpError(404, 'Unknown interaction', 10062);
    const { type, data = {} } = validate(
      z.object({ type: z.literal(ALLOWED_CALLBACKS[pending.kind] ?? []), data: z.unknown().optional() }),
      body,
    );

    const answer: Acknowledgement = { interactionId: pending.id };
    if (type === CALLBACK.choices) answer.choices = validate(choicesBody, data).choices;
    if (type === CALLBACK.modal) answer.modal = validate(modalBody, data);
    if (type === CALLBACK.reply || type === CALLBACK.defer)
      pending.original = this.#reply(pending, data, uploads, type === CALLBACK.defer);
    if (type === CALLBACK.update || type === CALLBACK.deferUpdate) pending.original = pending.message;
    if (type === CALLBACK.update && pending.message)
      this.messages.edit(pending.message, validate(messageBody, data), uploads);
    pending.isAcknowledged = true;
    pending.acknowledge({ ...answer, messageId: pending.original?.id });
  }

  editOriginal(token: string, body: unknown, uploads: Upload[]): Message {
    const pending = this.#byToken.get(token);
    if (!pending?.original) throw new HttpError(404, 'Unknown Webhook', 10015);
    if (Date.now() - pending.at > this.tokenLifeMs) throw new HttpError(401, 'Invalid Webhook Token', 50027);
    const edited = this.messages.edit(pending.original, validate(messageBody, body), uploads);
    edited.flags &= ~LOADING;
    return edited;
  }

  #reply(pending: Pending, data: unknown, uploads: Upload[], isDeferred: boolean): Message {
    const body = validate(messageBody, data);
    return this.messages.create(pending.channel, body, uploads, {
      type: pending.kind === KIND.command ? 20 : 19,
      application_id: APPLICATION_ID,
      interaction_metadata: {
        id: pending.id,
        type: pending.kind,
        user: USERS[pending.user],
        name: pending.text,
        authorizing_integration_owners: {},
      },
      ...(isDeferred && { flags: LOADING | ((body.flags ?? 0) & EPHEMERAL) }),
    });
  }
}
