import { PermissionFlagsBits as Bits, ChannelType, DiscordAPIError, REST, Routes } from 'discord.js';
import { z } from 'zod';
import { messageOf, Unreachable } from '../common/errors.ts';
import { SECOND, withDeadline } from '../common/time.ts';

/** The least with which a run can be drawn, as Discord's settings name them. */
const NEEDED = {
  'View Channel': Bits.ViewChannel,
  'Send Messages': Bits.SendMessages,
  'Create Public Threads': Bits.CreatePublicThreads,
  'Send Messages in Threads': Bits.SendMessagesInThreads,
  'Embed Links': Bits.EmbedLinks,
  'Attach Files': Bits.AttachFiles,
  'Read Message History': Bits.ReadMessageHistory,
};

const bits = z.coerce.bigint();
const named = z.object({ id: z.string(), name: z.string() });

const applicationSchema = named.extend({
  bot: z.object({ id: z.string() }).optional(),
  owner: z.object({ id: z.string() }).optional(),
  team: z.object({ owner_user_id: z.string() }).nullish(),
  interactions_endpoint_url: z.string().nullish(),
});
const guildSchema = named.extend({
  roles: z.array(z.object({ id: z.string(), permissions: bits, mentionable: z.boolean().optional() })),
});
const channelSchema = named.extend({
  type: z.number(),
  guild_id: z.string().optional(),
  parent_id: z.string().nullish(),
  permission_overwrites: z.array(z.object({ id: z.string(), allow: bits, deny: bits })).default([]),
});
const memberSchema = z.object({ user: z.object({ id: z.string() }), roles: z.array(z.string()) });

export type Application = z.output<typeof applicationSchema>;
export type Guild = z.output<typeof guildSchema>;
export type Channel = z.output<typeof channelSchema>;
export type GuildMember = z.output<typeof memberSchema>;

export function inviteLink(application: string, guild?: string): string {
  const permissions = Object.values(NEEDED).reduce((all, bit) => all | bit);
  const link = `https://discord.com/oauth2/authorize?client_id=${application}&scope=bot+applications.commands&permissions=${permissions}`;
  return guild ? `${link}&guild_id=${guild}` : link;
}

export const takesMessages = ({ type }: Channel): boolean =>
  [ChannelType.GuildText, ChannelType.GuildAnnouncement].includes(type);

export const isThread = ({ type }: Channel): boolean =>
  [ChannelType.PublicThread, ChannelType.PrivateThread, ChannelType.AnnouncementThread].includes(type);

/** Discord's order: the roles together, then the channel's overwrites for everyone, for the roles and for the member. */
export function missingPermissions(guild: Guild, member: GuildMember, channel?: Channel): string[] {
  let held = guild.roles
    .filter(({ id }) => id === guild.id || member.roles.includes(id))
    .reduce((all, { permissions }) => all | permissions, 0n);
  if (held & Bits.Administrator) return [];
  for (const ids of [[guild.id], member.roles, [member.user.id]]) {
    const overwrites = channel?.permission_overwrites.filter(({ id }) => ids.includes(id)) ?? [];
    for (const { deny } of overwrites) held &= ~deny;
    for (const { allow } of overwrites) held |= allow;
  }
  return Object.entries(NEEDED).flatMap(([name, bit]) => (held & bit ? [] : name));
}

/** What the bot lacks for posting at all. Without any of the others, a run is still shown. */
export function missingToPost(held: bigint, inThread: boolean): string[] {
  const needed = ['View Channel', inThread ? 'Send Messages in Threads' : 'Send Messages'] as const;
  return held & Bits.Administrator ? [] : needed.filter((name) => !(held & NEEDED[name]));
}

/** What Discord says about a bot. It only reads, and gives nothing where Discord refuses or finds nothing. */
export class ApplicationReader {
  readonly #rest: REST;

  constructor(token: string, api?: string) {
    this.#rest = new REST({ retries: 1, timeout: 10 * SECOND, ...(api && { api }) }).setToken(token);
  }

  application(): Promise<Application | undefined> {
    return this.#get(Routes.currentApplication(), applicationSchema);
  }

  async guilds(): Promise<z.output<typeof named>[]> {
    return (await this.#get(Routes.userGuilds(), z.array(named).nullable())) ?? [];
  }

  guild(id: string): Promise<Guild | undefined> {
    return this.#get(Routes.guild(id), guildSchema);
  }

  member(guild: string, { id, bot }: Application): Promise<GuildMember | undefined> {
    return this.#get(Routes.guildMember(guild, bot?.id ?? id), memberSchema);
  }

  async channels(guild: string): Promise<Channel[]> {
    return (await this.#get(Routes.guildChannels(guild), z.array(channelSchema).nullable())) ?? [];
  }

  channel(id: string): Promise<Channel | undefined> {
    return this.#get(Routes.channel(id), channelSchema);
  }

  async mayAddCommands(guild: string, { id }: Application): Promise<boolean> {
    return (await this.#get(Routes.applicationGuildCommands(id, guild), z.array(z.unknown()))) !== undefined;
  }

  async #get<T>(route: `/${string}`, schema: z.ZodType<T>): Promise<T | undefined> {
    try {
      return schema.parse(await withDeadline(this.#rest.get(route), 30 * SECOND, 'it'));
    } catch (error) {
      if (error instanceof DiscordAPIError && [401, 403, 404].includes(error.status)) return undefined;
      throw new Unreachable(`Discord: ${messageOf(error)}`);
    }
  }
}
