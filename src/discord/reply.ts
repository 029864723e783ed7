import { type InteractionReplyOptions, MessageFlags, type RepliableInteraction } from 'discord.js';

/** An answer that takes longer is acknowledged first, and filled in afterwards. */
const ANSWER_AT_ONCE_MS = 50;

export type ReplyBody = Pick<InteractionReplyOptions, 'content' | 'files'>;

/** The one reply to an interaction. Whether others see it is fixed by whatever reaches Discord first. */
export class Reply {
  #timer?: NodeJS.Timeout;
  #deferral?: Promise<unknown>;

  constructor(private readonly interaction: RepliableInteraction) {}

  /** Shows that the bot is thinking, unless the answer comes first. */
  promise(isPrivate: boolean): void {
    this.#timer = setTimeout(() => {
      this.#deferral = this.interaction.deferReply(isPrivate ? { flags: MessageFlags.Ephemeral } : {});
      // `send` reports it.
      this.#deferral.catch(() => undefined);
    }, ANSWER_AT_ONCE_MS);
  }

  /** False if it is too late: the person has been shown that an answer is coming. */
  async withdraw(): Promise<boolean> {
    clearTimeout(this.#timer);
    return await (this.#deferral?.then(
      () => false,
      () => true,
    ) ?? true);
  }

  async send(body: ReplyBody, isPrivate: boolean): Promise<void> {
    clearTimeout(this.#timer);
    if (this.#deferral) {
      await this.#deferral;
      await this.interaction.editReply({ ...body, flags: MessageFlags.SuppressEmbeds });
    } else if (!this.interaction.replied && !this.interaction.deferred) {
      await this.interaction.reply({
        ...body,
        flags: isPrivate ? MessageFlags.Ephemeral : MessageFlags.SuppressEmbeds,
      });
    }
  }
}
