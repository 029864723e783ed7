import type { Server } from 'node:http';
import { raise, UsageError } from '../../src/common/errors.ts';
import type { Values } from '../../src/dispatch/command.ts';
import { type KnownNames, parseCommand, type Syntax } from '../../src/dispatch/command-text.ts';
import { Gateway } from './gateway.ts';
import { CHANNEL_ID, type UserName } from './guild.ts';
import { type Acknowledgement, type Action, Interactions, KIND } from './interactions.ts';
import { type Modal, SUBCOMMAND } from './limits.ts';
import { type Message, Messages } from './messages.ts';
import { Permissions } from './permissions.ts';
import { Rest } from './rest.ts';

const OPTION = { text: 3, flag: 5 };

export interface RegisteredCommand extends Syntax {
  id: string;
  description: string;
  options: (Syntax['options'][number] & { description: string; autocomplete?: boolean })[];
}

type Place = Partial<Pick<Action, 'channel' | 'guild'>>;

/** A stand-in for Discord's servers, and for the people who use its app. */
export class Discord {
  readonly messages: Messages;
  readonly gateway: Gateway;
  readonly interactions: Interactions;
  readonly rest: Rest;

  /** Discord's app has a field for each option. The page has one line, so it needs `knownNames` to split it. */
  constructor(
    http: Server,
    url: string,
    private readonly knownNames = (): KnownNames => ({ clusters: [], guests: [] }),
  ) {
    this.messages = new Messages(url);
    this.gateway = new Gateway(http, url.replace('http', 'ws'), () => [...this.messages.threads.values()]);
    const permissions = new Permissions();
    this.interactions = new Interactions(this.gateway, this.messages, permissions);
    this.rest = new Rest(this.gateway, this.messages, this.interactions, permissions);
  }

  /** What the bot has registered, with subcommands spelt out. */
  get commands(): RegisteredCommand[] {
    return this.rest.commands.flatMap((command) => {
      const subcommands = command.options?.filter(({ type }) => type === SUBCOMMAND) ?? [];
      const leaves =
        subcommands.length > 0
          ? subcommands.map((sub) => ({ ...sub, name: `${command.name} ${sub.name}` }))
          : [command];
      return leaves.map(({ name, description, options = [] }) => ({
        id: command.id,
        name,
        description,
        options: options.map((option) => ({ ...option, isFlag: option.type === OPTION.flag })),
      }));
    });
  }

  async command(
    user: UserName,
    text: string,
    { channel = CHANNEL_ID, guild }: Place = {},
  ): Promise<Acknowledgement> {
    const { command, values } = parseCommand(text, this.commands, this.knownNames());
    this.messages.requireChannel(channel);
    return await this.interactions.send({
      kind: KIND.command,
      user,
      channel,
      guild,
      text,
      data: commandData(command, values),
    });
  }

  async autocomplete(
    user: UserName,
    name: string,
    values: Values,
    focused: string,
  ): Promise<Acknowledgement> {
    const command =
      this.commands.find((known) => known.name === name) ??
      raise(new UsageError(`There is no command /${name}.`));
    const data = commandData(command, { [focused]: '', ...values }, focused);
    return await this.interactions.send({ kind: KIND.autocomplete, user, channel: CHANNEL_ID, data });
  }

  /** A button that has since been removed can be pressed too, as on a phone that hasn't caught up. */
  async press(user: UserName, messageId: string, label: string, typed?: string): Promise<Acknowledgement> {
    const message = this.#message(messageId);
    const button =
      this.messages.buttonsEver.get(messageId)?.find((candidate) => candidate.label === label) ??
      raise(new UsageError(`That message never had a button labelled "${label}".`));
    const data = { component_type: 2, custom_id: button.custom_id };
    const answer = await this.interactions.send({
      kind: KIND.button,
      user,
      channel: message.channel_id,
      message,
      data,
    });
    return answer.modal && typed !== undefined
      ? await this.submit(user, messageId, answer.modal, typed)
      : answer;
  }

  async submit(user: UserName, messageId: string, modal: Modal, typed: string): Promise<Acknowledgement> {
    const message = this.#message(messageId);
    const components = modal.components.map(({ components: [{ custom_id }] }) => ({
      type: 1,
      components: [{ type: 4, custom_id, value: typed }],
    }));
    return await this.interactions.send({
      kind: KIND.modal,
      user,
      channel: message.channel_id,
      message,
      data: { custom_id: modal.custom_id, components },
    });
  }

  #message(id: string): Message {
    return (
      this.messages.all.find((message) => message.id === id) ??
      raise(new UsageError(`There is no message ${id}.`))
    );
  }
}

function commandData(command: RegisteredCommand, values: Values, focused?: string): object {
  const [name, subcommand] = command.name.split(' ');
  const options = Object.entries(values).map(([option, value]) => ({
    name: option,
    value,
    type: typeof value === 'boolean' ? OPTION.flag : OPTION.text,
    ...(option === focused && { focused: true }),
  }));
  return {
    id: command.id,
    type: 1,
    name,
    options: subcommand ? [{ type: SUBCOMMAND, name: subcommand, options }] : options,
  };
}
