import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { stringify } from 'yaml';
import { messageOf, UsageError } from '../../common/errors.ts';
import { type Application, ApplicationReader, inviteLink, takesMessages } from '../../discord/application.ts';
import type { Dialogue } from './dialogue.ts';
import { type Draft, definedIn } from './draft.ts';
import type { InitOptions } from './options.ts';

const TOKEN_FILE = 'secrets/discord-token';
const ANY_ID = '0'.repeat(15);

export interface DiscordOutcome {
  invite?: string;
  /** Typed at the prompt, and still to be saved. */
  typed?: { file: string; token: string };
}

interface Place {
  guild?: string;
  channel?: string;
}

function tokenSource(draft: Draft, { tokenFile }: InitOptions, saved: string): unknown {
  if (tokenFile) return { file: draft.pathTo(tokenFile) };
  if (draft.discord?.token) return draft.discord.token;
  if (process.env.DISCORD_TOKEN) return { env: 'DISCORD_TOKEN' };
  return existsSync(saved) ? { file: TOKEN_FILE } : undefined;
}

async function choosePlace(
  reader: ApplicationReader,
  application: Application,
  dialogue: Dialogue,
  given: Place,
): Promise<Place> {
  let guilds = given.guild ? [] : await reader.guilds();
  if (!given.guild && guilds.length === 0 && dialogue.isAttended) {
    dialogue.tell(`Invite the bot to your server: ${inviteLink(application.id)}`);
    await dialogue.ask('Press Enter when that is done');
    guilds = await reader.guilds();
  }
  const guild = given.guild ?? (await dialogue.choose('Discord server', guilds))?.id;
  if (!guild || given.channel) return { ...given, guild };
  const channels = (await reader.channels(guild)).filter(takesMessages);
  return { guild, channel: (await dialogue.choose('Channel for announcements', channels))?.id };
}

/** Discord can wait: without it, the config still serves `slipway run`. */
export async function discoverDiscord(
  draft: Draft,
  dialogue: Dialogue,
  options: InitOptions,
): Promise<DiscordOutcome> {
  const file = resolve(dirname(draft.file), TOKEN_FILE);
  const source = tokenSource(draft, options, file);
  const typed = source ? '' : await dialogue.askSecret("The bot's token (hidden; Enter to skip Discord)");
  const keys = { ...draft.discord, ...definedIn({ guild: options.guild, channel: options.channel }) };
  let place: Place = { guild: keys.guild?.toString(), channel: keys.channel?.toString() };
  let application: Application | undefined;
  if (source || typed) {
    const probe = {
      discord: { guild: ANY_ID, ...keys, token: source ?? typed },
      clusters: { any: { kubeconfig: 'any' } },
    };
    const { token = '', api } = draft.check(stringify(probe)).config.discord ?? {};
    const reader = new ApplicationReader(token, api);
    try {
      application = await reader.application();
      if (!application)
        throw new UsageError(
          "Discord rejected the token. Reset it on the application's Bot page, and try again.",
        );
      place = await choosePlace(reader, application, dialogue, place);
    } catch (error) {
      if (error instanceof UsageError) throw error;
      dialogue.tell(`! ${messageOf(error)}`);
    }
  }
  const token = source ?? (typed ? { file: TOKEN_FILE } : undefined);
  draft.discord = definedIn({ token, ...place, api: keys.api });

  const owner = application?.team?.owner_user_id ?? application?.owner?.id;
  const question = "The admin's Discord user ID (the application's owner by default)";
  const asked =
    options.admin || draft.top.access || !owner ? undefined : [await dialogue.ask(question, owner)];
  const users = options.admin ?? asked;
  if (users) draft.top.access = { ...(draft.top.access as object), admin: { users } };

  const id = application?.id ?? options.applicationId;
  return { invite: id && inviteLink(id, place.guild), typed: typed ? { file, token: typed } : undefined };
}
