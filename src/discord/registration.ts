import { ApplicationCommandOptionType as OptionType, type REST, Routes } from 'discord.js';
import { z } from 'zod';
import type { Command } from '../dispatch/command.ts';

interface Definition {
  name: string;
  description: string;
  type: number;
  required: boolean;
  autocomplete: boolean;
  options: Definition[];
}

/** Discord leaves out what is false or empty, and adds fields of its own. */
const definition: z.ZodType<Definition> = z.lazy(() =>
  z.object({
    name: z.string(),
    description: z.string(),
    type: z.number(),
    required: z.boolean().default(false),
    autocomplete: z.boolean().default(false),
    options: z.array(definition).default([]),
  }),
);

const CHAT_INPUT = 1;

function definitionsOf<W>(commands: readonly Command<W>[]): object[] {
  const optionsOf = (command: Command<W>): object[] =>
    command.options.map(({ name, description, isFlag, required, suggest }) => ({
      type: isFlag ? OptionType.Boolean : OptionType.String,
      name,
      description,
      ...(required && { required }),
      ...(suggest && { autocomplete: true }),
    }));
  return [...new Set(commands.map(({ name }) => name.split(' ')[0]))].map((name) => {
    const single = commands.find((command) => command.name === name);
    if (single)
      return { type: CHAT_INPUT, name, description: single.description, options: optionsOf(single) };
    const options = commands
      .filter((command) => command.name.startsWith(`${name} `))
      .map((command) => ({
        type: OptionType.Subcommand,
        name: command.name.split(' ')[1],
        description: command.description,
        options: optionsOf(command),
      }));
    return { type: CHAT_INPUT, name, description: `Slipway's ${name} commands`, options };
  });
}

/** Only on a change: a guild gets 200 command creations a day. */
export async function registerCommands<W>(
  rest: REST,
  application: string,
  guild: string,
  commands: readonly Command<W>[],
): Promise<void> {
  const route = Routes.applicationGuildCommands(application, guild);
  const canonical = (all: unknown): string =>
    JSON.stringify(
      z
        .array(definition)
        .parse(all)
        .sort((a, b) => a.name.localeCompare(b.name)),
    );
  const body = definitionsOf(commands);
  if (canonical(await rest.get(route)) !== canonical(body)) await rest.put(route, { body });
}
