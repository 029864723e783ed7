import { MessageFlags, type REST, type RepliableInteraction, Routes } from 'discord.js';
import type { Attachment } from './attachments.ts';
import type { Row } from './buttons.ts';

/** An answer that takes longer is acknowledged first, and filled in afterwards. */
const ANSWER_AT_ONCE_MS = 50;

/** The one reply to an interaction. Whether others see it is fixed by whatever reaches Discord first. */
export class Reply {
  #timer?: NodeJS.Timeout;
  #deferral?: Promise<unknown>;

  /** `rest` is for uploads. discord.js's own client would repeat one that was too slow, three times over. */
  constructor(
    private readonly interaction: RepliableInteraction,
    private readonly rest: REST,
  ) {}

  /** Shows that the bot is thinking, unless the answer comes first. */
  promise(isPrivate: boolean, { atOnce = false } = {}): void {
    if (atOnce) this.#defer(isPrivate);
    else this.#timer = setTimeout(() => this.#defer(isPrivate), ANSWER_AT_ONCE_MS);
  }

  #defer(isPrivate: boolean): void {
    this.#deferral ??= this.interaction.deferReply(isPrivate ? { flags: MessageFlags.Ephemeral } : {});
    // `send` reports it.
    this.#deferral.catch(() => undefined);
  }

  /** False if it is too late: the person has been shown that an answer is coming. */
  async withdraw(): Promise<boolean> {
    clearTimeout(this.#timer);
    return await (this.#deferral?.then(
      () => false,
      () => true,
    ) ?? true);
  }

  async send(
    content: string,
    isPrivate: boolean,
    { files = [], components = [] }: { files?: Attachment[]; components?: Row[] } = {},
  ): Promise<void> {
    const { interaction } = this;
    clearTimeout(this.#timer);
    // An upload could miss the three seconds that a first answer has.
    if (files.length > 0) this.#defer(isPrivate);
    if (this.#deferral) {
      await this.#deferral;
      const body = { content, components, flags: MessageFlags.SuppressEmbeds } as const;
      await (files.length === 0
        ? interaction.editReply(body)
        : this.rest.patch(Routes.webhookMessage(interaction.applicationId, interaction.token, '@original'), {
            body: { ...body, allowed_mentions: { parse: [] } },
            files,
            auth: false,
          }));
    } else if (!interaction.replied && !interaction.deferred) {
      await interaction.reply({
        content,
        components,
        flags: isPrivate ? MessageFlags.Ephemeral : MessageFlags.SuppressEmbeds,
      });
    }
  }
}
