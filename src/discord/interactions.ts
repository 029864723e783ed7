import {
  type AutocompleteInteraction,
  type ButtonInteraction,
  type ChatInputCommandInteraction,
  ComponentType,
  type Interaction,
  MessageFlags,
  type ModalSubmitInteraction,
  TextInputStyle,
} from 'discord.js';
import { type Actor, type Grants, requireRole, roleOf } from '../access/roles.ts';
import { messageOf, raise, Unreachable, UsageError } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import type { Log } from '../common/log.ts';
import { MINUTE, SECOND, withTimeLimit } from '../common/time.ts';
import type { Values } from '../requests/command.ts';
import type { Reception } from '../requests/reception.ts';
import type { RunDesk } from '../runs/desk.ts';
import type { Run } from '../runs/record.ts';
import { attachmentsFor } from './attachments.ts';
import { parseCustomId } from './buttons.ts';
import { escapeText, render } from './markdown.ts';

export interface InteractionParts<W> {
  guild: string;
  grants: Grants;
  stateDir: string;
  reception: Reception<W>;
  desk: RunDesk;
  log: Log;
}

type WithOptions = ChatInputCommandInteraction | AutocompleteInteraction;

/** A read that takes longer is acknowledged first and filled in afterwards. */
const ANSWER_AT_ONCE_MS = 0.7 * SECOND;
const LONGEST_READ_MS = 5 * MINUTE;
const TYPED_FIELD = 'name';

function commandIn(interaction: WithOptions): { name: string; values: Values } {
  const subcommand = interaction.options.getSubcommand(false);
  const options = subcommand ? (interaction.options.data[0]?.options ?? []) : interaction.options.data;
  return {
    name: subcommand ? `${interaction.commandName} ${subcommand}` : interaction.commandName,
    values: Object.fromEntries(
      options.map(({ name, value }) => [name, typeof value === 'boolean' ? value : String(value ?? '')]),
    ),
  };
}

/** Answers commands, autocomplete, clicks and modals. Rights are worked out afresh for each one. */
export class Interactions<W> {
  constructor(private readonly parts: InteractionParts<W>) {}

  async handle(interaction: Interaction): Promise<void> {
    const actor = this.#actorOf(interaction);
    try {
      if (interaction.isAutocomplete()) await this.#autocomplete(interaction, actor);
      else if (interaction.isChatInputCommand()) await this.#command(interaction, actor);
      else if (interaction.isButton() || interaction.isModalSubmit()) await this.#click(interaction, actor);
    } catch (error) {
      const isExpected = error instanceof UsageError || error instanceof Unreachable;
      if (!isExpected)
        this.parts.log.error({ reason: String(error), user: actor.id }, 'Could not handle an interaction');
      if (!interaction.isRepliable() || interaction.replied || interaction.deferred) return;
      const text = isExpected ? messageOf(error) : `That did not go through: ${messageOf(error)}`;
      await interaction
        .reply({ content: render([text]).content, flags: MessageFlags.Ephemeral })
        .catch(() => undefined);
    }
  }

  #actorOf({ user, member, guildId }: Interaction): Actor {
    const roles = Array.isArray(member?.roles) ? member.roles : [...(member?.roles.cache.keys() ?? [])];
    const role = guildId === this.parts.guild ? roleOf(this.parts.grants, user.id, roles) : undefined;
    return { via: 'discord', id: user.id, name: user.username, role };
  }

  async #autocomplete(interaction: AutocompleteInteraction, actor: Actor): Promise<void> {
    const { name, values } = commandIn(interaction);
    const suggestions = await this.parts.reception.suggest(
      name,
      interaction.options.getFocused(true).name,
      values,
      actor,
    );
    await interaction.respond(
      suggestions.map(({ value, label = value }) => ({ name: truncate(label, 100), value })),
    );
  }

  async #command(interaction: ChatInputCommandInteraction, actor: Actor): Promise<void> {
    const { reception, desk } = this.parts;
    const { name, values } = commandIn(interaction);
    const request = reception.prepare(name, values, actor);
    const channel = { id: interaction.channelId, isThread: interaction.channel?.isThread() ?? false };
    const { id, isRepeat } = await desk.submit(
      request.kind === 'change' ? { ...request, channel } : request,
      interaction.id,
    );
    if (isRepeat) return;
    if (request.kind === 'change') {
      await interaction.reply({
        content: escapeText(`Started run ${id}: ${request.title}.`),
        flags: MessageFlags.Ephemeral,
      });
      return;
    }

    const waitFor = (ms: number): Promise<Run | undefined> =>
      withTimeLimit(ms, undefined, (signal) => desk.untilStopped(id, signal));
    const quick = await waitFor(ANSWER_AT_ONCE_MS);
    if (quick) {
      const isPrivate = quick.state === 'refused';
      await interaction.reply({
        ...(await this.#answerOf(quick)),
        flags: MessageFlags.SuppressEmbeds | (isPrivate ? MessageFlags.Ephemeral : 0),
      });
      return;
    }
    await interaction.deferReply();
    const slow = await waitFor(LONGEST_READ_MS);
    await interaction.editReply(
      slow ? await this.#answerOf(slow) : { content: 'No worker answered in time. Try again.' },
    );
  }

  async #answerOf({
    id,
    report,
  }: Run): Promise<{ content: string; files: { name: string; attachment: Buffer }[] }> {
    const { content, overflow } = render(report?.blocks ?? []);
    const files = await attachmentsFor(this.parts.stateDir, id, { overflow, attachment: report?.attachment });
    return { content, files: files.map(({ name, data }) => ({ name, attachment: data })) };
  }

  async #click(interaction: ButtonInteraction | ModalSubmitInteraction, actor: Actor): Promise<void> {
    const { desk } = this.parts;
    requireRole(actor, 'viewer', 'This button');
    const { run, ...target } =
      parseCustomId(interaction.customId) ??
      raise(new UsageError("That button isn't one of this release's."));
    if (interaction.isModalSubmit()) {
      await desk.answer(run, { ...target, actor, typed: interaction.fields.getTextInputValue(TYPED_FIELD) });
      if (interaction.isFromMessage()) await interaction.update({ components: [] });
      return;
    }
    const { label, typed } = await desk.choiceFor(run, { ...target, actor });
    if (typed === undefined) {
      await desk.answer(run, { ...target, actor });
      await interaction.update({ components: [] });
      return;
    }
    const field = {
      type: ComponentType.TextInput,
      custom_id: TYPED_FIELD,
      label: truncate(`Type ${typed} to confirm`, 45),
      placeholder: truncate(typed, 100),
      style: TextInputStyle.Short,
      required: true,
    } as const;
    await interaction.showModal({
      custom_id: interaction.customId,
      title: truncate(label, 45),
      components: [{ type: ComponentType.ActionRow, components: [field] }],
    });
  }
}
