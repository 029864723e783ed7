import {
  type APIInteraction,
  type AutocompleteInteraction,
  type ButtonInteraction,
  ChannelType,
  type ChatInputCommandInteraction,
  ComponentType,
  type Interaction,
  MessageFlags,
  type ModalSubmitInteraction,
  type REST,
  Routes,
  TextInputStyle,
} from 'discord.js';
import { isButton, unfolded } from '../common/blocks.ts';
import { messageOf, Refusal, raise, Unreachable, UsageError } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import type { Log } from '../common/log.ts';
import { correctionsOf } from '../common/names.ts';
import type { Redact } from '../common/redact.ts';
import { HOUR, MINUTE, SECOND, withTimeLimit } from '../common/time.ts';
import type { Values } from '../dispatch/command.ts';
import type { CommandDispatcher } from '../dispatch/dispatcher.ts';
import {
  AccessDenied,
  type Actor,
  type Grants,
  holds,
  requireRole,
  requireRoleOnAll,
  rightsOf,
} from '../policy/roles.ts';
import type { Run } from '../runs/api/record.ts';
import type { RunClient } from '../runs/client.ts';
import { type Actions, isAction } from './actions.ts';
import { missingToPost } from './application.ts';
import { NOT_ATTACHED, sendWithAttachments } from './attachments.ts';
import { ON_CARD, parseCustomId, type Row } from './buttons.ts';
import { escapeText, render } from './markdown.ts';
import { Reply } from './reply.ts';
import { fitScreen, takeApart } from './screen.ts';

export interface InteractionParts<W> {
  guild: string;
  grants: Grants;
  stateDir: string;
  clusters: string[];
  actions: Actions;
  dispatcher: CommandDispatcher<W>;
  client: RunClient;
  rest: REST;
  log: Log;
  redact: Redact;
}

type WithOptions = ChatInputCommandInteraction | AutocompleteInteraction;

const LONGEST_READ_MS = 5 * MINUTE;
const KEEP_READS_MS = 24 * HOUR;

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
  readonly #underWay = new Set<string>();

  constructor(private readonly parts: InteractionParts<W>) {}

  /** discord.js knows a channel only from its cache, but every interaction says for itself where it was typed. */
  notePlace({ id, channel }: APIInteraction): void {
    const isThread = THREAD_TYPES.includes(channel?.type);
    const parent = isThread && channel && 'parent_id' in channel ? channel.parent_id : undefined;
    this.#places.set(id, { isThread, parentId: parent ?? undefined });
    setTimeout(() => this.#places.delete(id), 10 * SECOND).unref();
  }

  async handle(interaction: Interaction): Promise<void> {
    // The gateway replays events after a resume. The copy would race the original for its one reply.
    if (this.#underWay.has(interaction.id)) return;
    const actor = this.#actorOf(interaction);
    const reply = interaction.isRepliable() ? new Reply(interaction, this.parts.rest) : undefined;
    this.#underWay.add(interaction.id);
    try {
      if (interaction.isAutocomplete()) await this.#autocomplete(interaction, actor);
      else if (interaction.isChatInputCommand() && reply)
        await this.#command(interaction, commandIn(interaction), actor, reply);
      else if (interaction.isButton() && reply && isAction(interaction.customId))
        await this.#act(interaction, actor, reply);
      else if (interaction.isButton() || interaction.isModalSubmit()) await this.#click(interaction, actor);
    } catch (error) {
      const isExpected =
        error instanceof UsageError || error instanceof Unreachable || error instanceof Refusal;
      // The dispatcher has recorded a command that it refused.
      if ((interaction.isButton() || interaction.isModalSubmit()) && !interaction.customId.startsWith('/')) {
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
      const next = error instanceof Refusal ? (error.explanation.details ?? []).filter(isButton) : [];
      await this.parts.actions
        .rowsFor(next, { clusters: [] })
        .then((components) => reply?.send(render([this.parts.redact(text)]).content, true, { components }))
        .catch(() => undefined);
    } finally {
      this.#underWay.delete(interaction.id);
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

  /** Starts a command, typed or pressed, and answers it. True if that began a changing run. */
  async #command(
    interaction: ChatInputCommandInteraction | ButtonInteraction,
    { name, values }: { name: string; values: Values },
    actor: Actor,
    reply: Reply,
  ): Promise<boolean> {
    const { dispatcher, client, redact } = this.parts;
    const isPrivate = dispatcher.commands.find((command) => command.name === name)?.isPrivate ?? false;
    const { isThread = false, parentId } = this.#places.get(interaction.id) ?? {};
    const missing = missingToPost(interaction.appPermissions.bitfield, isThread);
    const cannotPost = missing.length > 0 && `Slipway can't post here, as it lacks ${missing.join(' and ')}.`;
    // A button in one run's thread starts another run, which gets a card and a thread of its own.
    const channel =
      interaction.isButton() && parentId
        ? { id: parentId, isThread: false }
        : { id: interaction.channelId, isThread };
    // With another in hand, this one is unlikely to be answered soon, so it is acknowledged first.
    const isBusy = this.#underWay.size > 1;
    const submitted = await dispatcher
      .submit(name, values, actor, {
        requestId: interaction.id,
        channel: cannotPost ? undefined : channel,
        onAccepted(accepted) {
          // A read is answered through its interaction, which takes no permission. A freeze must get through.
          if (cannotPost && accepted === 'change' && name !== 'freeze')
            throw new Refusal(`Nothing was started. ${cannotPost} Allow that, or use another channel.`);
          reply.promise(isPrivate || accepted === 'change', { atOnce: isBusy });
        },
      })
      .catch((error) => {
        const corrections = correctionsOf(dispatcher.format(name, values), error);
        throw corrections.length > 0 ? new Refusal(messageOf(error), { details: corrections }) : error;
      });
    const { id, isRepeat, kind, title } = submitted;
    if (isRepeat && (await reply.withdraw())) return false;
    if (kind === 'change') {
      const unseen = cannotPost ? `\n${cannotPost} For the outcome, type /runs show ${id}` : '';
      await reply.send(escapeText(redact(`Started run ${id}: ${title}.${unseen}`)), true);
      return true;
    }

    const run = await withTimeLimit(LONGEST_READ_MS, undefined, (signal) => client.untilStopped(id, signal));
    if (run) await this.#answer(run, reply, isPrivate || run.state === 'refused');
    else await reply.send('No worker answered in time. Try again.', isPrivate);
    return false;
  }

  async #answer({ id, report, cluster, requester }: Run, reply: Reply, isPrivate: boolean): Promise<void> {
    const { stateDir, actions } = this.parts;
    // A read of several clusters holds what its requester may see, which others may not.
    const clusters = cluster
      ? [cluster]
      : this.parts.clusters.filter((name) => holds(requester, 'viewer', name));
    const audience = { clusters, user: isPrivate ? requester.id : undefined };
    await sendWithAttachments(stateDir, id, { attachment: report?.attachment }, async (files, areLeftOut) => {
      const screen = fitScreen(report?.blocks ?? [], areLeftOut ? `-# ${NOT_ATTACHED}` : '');
      const components = await actions.rowsFor(screen.actions, audience, { keepMs: KEEP_READS_MS });
      await reply.send(screen.content, isPrivate, { files, components });
    });
  }

  async #act(interaction: ButtonInteraction, actor: Actor, reply: Reply): Promise<void> {
    const { actions, dispatcher } = this.parts;
    requireRole(actor, 'viewer', 'This button');
    const payload = await actions.payloadOf(interaction.customId);
    if ('command' in payload) {
      if (await this.#command(interaction, dispatcher.parse(payload.command), actor, reply))
        await this.#disable(interaction);
      return;
    }
    const { page, ...audience } = payload;
    requireRoleOnAll(actor, 'viewer', 'This button', audience.clusters);
    if (audience.user && audience.user !== actor.id)
      throw new AccessDenied('That is shown only to whoever asked.');
    const { text, actions: more } = takeApart(unfolded(page));
    const { content, overflow } = render(text);
    const components = await actions.rowsFor(more, audience);
    await sendWithAttachments(this.parts.stateDir, '', { overflow }, (files) =>
      reply.send(content, true, { files, components }),
    );
  }

  /** So that a second person doesn't start the same change. A private message takes no such edit. */
  async #disable({ message, customId, channelId }: ButtonInteraction): Promise<void> {
    if (message.flags.has(MessageFlags.Ephemeral)) return;
    const components = (message.components.map((row) => row.toJSON()) as Row[]).map((row) => ({
      ...row,
      components: row.components.map((one) =>
        'custom_id' in one && one.custom_id === customId ? { ...one, disabled: true } : one,
      ),
    }));
    await this.parts.rest
      .patch(Routes.channelMessage(channelId, message.id), { body: { components } })
      .catch(() => undefined);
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
