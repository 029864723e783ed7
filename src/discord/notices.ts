import { type APIMessage, RESTJSONErrorCodes as Code, MessageFlags, Routes } from 'discord.js';
import { raise } from '../common/errors.ts';
import type { Notice, Notices } from '../runs/store/notices.ts';
import type { DrawingParts } from './drawing.ts';
import { editDelayAfter } from './edits.ts';
import { hasCode, UNEDITABLE } from './errors.ts';
import { fitScreen } from './screen.ts';

/** Sends the messages that belong to no run: alerts, their edits and their answers. */
export class NoticeSender {
  #editsFrom = 0;

  constructor(
    private readonly parts: DrawingParts,
    private readonly notices: Notices,
  ) {}

  /** False if there is nothing to send now. */
  async sendNext(): Promise<boolean> {
    const notice =
      (await this.notices.oldest()) ??
      (Date.now() < this.#editsFrom ? undefined : await this.notices.oldestEdit());
    if (!notice) return false;
    const messageId = await (notice.isEdit ? this.#edit(notice) : this.#post(notice));
    if (messageId) await this.notices.markSent(notice, messageId);
    return true;
  }

  async #bodyOf({ blocks, cluster, ping, pings }: Notice): Promise<object> {
    const { users = [], roles = [] } = pings ?? { users: ping ? [ping] : [] };
    const mentions = [...roles.map((id) => `<@&${id}>`), ...users.map((id) => `<@${id}>`)];
    const { content, actions } = fitScreen(blocks, mentions.join(' '));
    return {
      content,
      components: await this.parts.actions.rowsFor(actions, { clusters: cluster ? [cluster] : [] }),
      allowed_mentions: { parse: [], users, roles },
    };
  }

  async #post(notice: Notice, { nonce = notice.id } = {}): Promise<string> {
    const answered = notice.replyTo && (await this.notices.messageOf(notice.replyTo));
    const send = async (reference: object | undefined): Promise<string> => {
      const body = {
        ...(await this.#bodyOf(notice)),
        nonce,
        enforce_nonce: true,
        flags: MessageFlags.SuppressEmbeds | (notice.isEdit ? MessageFlags.SuppressNotifications : 0),
        message_reference: reference,
      };
      return ((await this.parts.rest.post(Routes.channelMessages(notice.channel), { body })) as APIMessage)
        .id;
    };
    if (!answered) return await send(undefined);
    // A reply takes Read Message History, and a plain message doesn't.
    return await send({ message_id: answered, fail_if_not_exists: false }).catch((error) =>
      hasCode(error, Code.CannotReplyWithoutPermissionToReadMessageHistory)
        ? send(undefined)
        : Promise.reject(error),
    );
  }

  /** A message that is gone is posted again. Nothing if Discord takes no edit for now. */
  async #edit(notice: Notice): Promise<string | undefined> {
    const id = await this.notices.messageOf(notice.id);
    const postAgain = (): Promise<string> =>
      this.#post(notice, { nonce: `e${notice.id}-${Number(notice.at) % 1e5}` });
    if (!id) return await postAgain();
    try {
      await this.parts.rest.patch(Routes.channelMessage(notice.channel, id), {
        body: await this.#bodyOf(notice),
      });
      return id;
    } catch (error) {
      if (hasCode(error, ...UNEDITABLE)) return await postAgain();
      this.#editsFrom = Date.now() + (editDelayAfter(error) ?? raise(error as Error));
      return undefined;
    }
  }
}
