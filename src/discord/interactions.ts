import {
  type APIInteraction,
  type AutocompleteInteraction,
  type ButtonInteraction,
  ChannelType,
  type ChatInputCommandInteraction,
  ComponentType,
  type Interaction,
  type ModalSubmitInteraction,
  type REST,
  TextInputStyle,
} from 'discord.js';
import { messageOf, Refusal, raise, Unreachable, UsageError } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import type { Log } from '../common/log.ts';
import type { Redact } from '../common/redact.ts';
import { MINUTE, SECOND, withTimeLimit } from '../common/time.ts';
import type { Values } from '../dispatch/command.ts';
import type { CommandDispatcher } from '../dispatch/dispatcher.ts';
import { type Actor, type Grants, requireRole, rightsOf } from '../policy/roles.ts';
import type { Run } from '../runs/api/record.ts';
import type { RunClient } from '../runs/client.ts';
import { missingToPost } from './application.ts';
import { NOT_ATTACHED, sendWithAttachments } from './attachments.ts';
import { ON_CARD, parseCustomId } from './buttons.ts';
import { CONTENT_LIMIT, escapeText, render } from './markdown.ts';
import { Reply } from './reply.ts';

export interface InteractionParts<W> {
  guild: string;
  grants: Grants;
  stateDir: string;
  dispatcher: CommandDispatcher<W>;
  client: RunClient;
  rest: REST;
  log: Log;
  redact: Redact;
}

type WithOptions = ChatInputCommandInteraction | AutocompleteInteraction;

const LONGEST_READ_MS = 5 * MINUTE;
const TYPED_FIELD = 'name';
const THREAD_TYPES: unknown[] = [
  ChannelType.PublicThread,
  ChannelType.PrivateThread,
  ChannelType.AnnouncementThread,
];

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
  readonly #places = new Map<string, { isThread: boolean; parentId?: string }>();

  constructor(private readonly parts: InteractionParts<W>) {}

  /** discord.js knows a channel only from its cache, but every interaction says for itself where it was typed. */
  notePlace({ id, channel }: APIInteraction): void {
    const isThread = THREAD_TYPES.includes(channel?.type);
    const parent = isThread && channel && 'parent_id' in channel ? channel.parent_id : undefined;
    this.#places.set(id, { isThread, parentId: parent ?? undefined });
    setTimeout(() => this.#places.delete(id), 10 * SECOND).unref();
  }

  async handle(interaction: Interaction): Promise<void> {
    const actor = this.#actorOf(interaction);
    const reply = interaction.isRepliable() ? new Reply(interaction, this.parts.rest) : undefined;
    try {
      if (interaction.isAutocomplete()) await this.#autocomplete(interaction, actor);
      else if (interaction.isChatInputCommand() && reply) await this.#command(interaction, actor, reply);
      else if (interaction.isButton() || interaction.isModalSubmit()) await this.#click(interaction, actor);
    } catch (error) {
      const isExpected =
        error instanceof UsageError || error instanceof Unreachable || error instanceof Refusal;
      if (interaction.isButton() || interaction.isModalSubmit()) {
        await this.parts.dispatcher.recordRefusal(
          actor,
          `Pressing ${interaction.customId}`,
          error,
          parseCustomId(interaction.customId)?.run,
        );
      }
      if (!isExpected)
        this.parts.log.error({ reason: String(error), user: actor.id }, 'Could not handle an interaction');
      const text = isExpected ? messageOf(error) : `That did not go through: ${messageOf(error)}`;
      await reply?.send(render([this.parts.redact(text)]).content, true).catch(() => undefined);
    }
  }

  #actorOf({ id, user, member, guildId, channelId }: Interaction): Actor {
    const roles = Array.isArray(member?.roles) ? member.roles : [...(member?.roles.cache.keys() ?? [])];
    const channelIds = [channelId, this.#places.get(id)?.parentId].filter(
      (known) => typeof known === 'string',
    );
    const rights =
      guildId === this.parts.guild
        ? rightsOf(this.parts.grants, { userId: user.id, roleIds: roles, channelIds })
        : [];
    return { via: 'discord', id: user.id, name: user.username, rights };
  }

  async #autocomplete(interaction: AutocompleteInteraction, actor: Actor): Promise<void> {
    const { name, values } = commandIn(interaction);
    const suggestions = await this.parts.dispatcher.suggest(
      name,
      interaction.options.getFocused(true).name,
      values,
      actor,
    );
    await interaction.respond(
      suggestions.map(({ value, label = value }) => ({ name: truncate(label, 100), value })),
    );
  }

  async #command(interaction: ChatInputCommandInteraction, actor: Actor, reply: Reply): Promise<void> {
    const { dispatcher, client } = this.parts;
    const { name, values } = commandIn(interaction);
    const isPrivate = dispatcher.commands.find((command) => command.name === name)?.isPrivate ?? false;
    const isThread = this.#places.get(interaction.id)?.isThread ?? false;
    const missing = missingToPost(interaction.appPermissions.bitfield, isThread);
    const cannotPost = missing.length > 0 && `Slipway can't post here, as it lacks ${missing.join(' and ')}.`;
    const { id, isRepeat, kind, title } = await dispatcher.submit(name, values, actor, {
      requestId: interaction.id,
      channel: cannotPost ? undefined : { id: interaction.channelId, isThread },
      onAccepted(accepted) {
        // A read is answered through its interaction, which takes no permission. A freeze must get through.
        if (cannotPost && accepted === 'change' && name !== 'freeze')
          throw new Refusal(`Nothing was started. ${cannotPost} Allow that, or use another channel.`);
        reply.promise(isPrivate || accepted === 'change');
      },
    });
    if (isRepeat && (await reply.withdraw())) return;
    if (kind === 'change') {
      const unseen = cannotPost ? `\n${cannotPost} For the outcome, type /runs show ${id}` : '';
      return await reply.send(escapeText(this.parts.redact(`Started run ${id}: ${title}.${unseen}`)), true);
    }

    const run = await withTimeLimit(LONGEST_READ_MS, undefined, (signal) => client.untilStopped(id, signal));
    if (run) await this.#answer(run, reply, isPrivate || run.state === 'refused');
    else await reply.send('No worker answered in time. Try again.', isPrivate);
  }

  async #answer({ id, report }: Run, reply: Reply, isPrivate: boolean): Promise<void> {
    const blocks = report?.blocks ?? [];
    const { content, overflow } = render(blocks);
    const wanted = { overflow, attachment: report?.attachment };
    await sendWithAttachments(this.parts.stateDir, id, wanted, (files, areLeftOut) => {
      const note = `\n-# ${NOT_ATTACHED}`;
      const text = areLeftOut ? render(blocks, CONTENT_LIMIT - note.length).content + note : content;
      return reply.send(text, isPrivate, files);
    });
  }

  async #click(interaction: ButtonInteraction | ModalSubmitInteraction, actor: Actor): Promise<void> {
    const { client } = this.parts;
    requireRole(actor, 'viewer', 'This button');
    const { run, ...target } =
      parseCustomId(interaction.customId) ??
      raise(new UsageError("That button isn't one of this release's."));
    if (target.prompt === ON_CARD) {
      await (target.choice === 'resume'
        ? client.resume(run, actor)
        : client.pause(run, target.choice === 'stop' ? 'stop' : 'pause', actor));
      await interaction.deferUpdate();
      return;
    }
    if (interaction.isModalSubmit()) {
      await client.answer(run, {
        ...target,
        actor,
        typed: interaction.fields.getTextInputValue(TYPED_FIELD),
      });
      if (interaction.isFromMessage()) await interaction.update({ components: [] });
      return;
    }
    const { label, typed } = await client.choiceFor(run, { ...target, actor });
    if (typed === undefined) {
      await client.answer(run, { ...target, actor });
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
