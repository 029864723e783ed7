import type { Config } from '../../config/schema.ts';
import {
  type Application,
  ApplicationReader,
  type Guild,
  type GuildMember,
  inviteLink,
  isThread,
  missingPermissions,
  takesMessages,
} from '../../discord/application.ts';
import { examine, type Finding, failed, ok, skipAll, type Verdict, warning } from './finding.ts';

const SUBJECT = 'discord';
const NETWORK = 'Check that this machine can reach Discord, and try again.';

function token(application: Application | undefined): Verdict {
  if (!application)
    return failed(
      'Discord rejected the token',
      "Reset it on the application's Bot page in the developer portal, and put it where discord.token points.",
    );
  if (application.interactions_endpoint_url)
    return failed(
      `Discord sends the commands of ${application.name} to ${application.interactions_endpoint_url}, not to the bot`,
      "Clear the Interactions Endpoint URL on the application's General Information page.",
    );
  return ok(application.name);
}

async function channel(
  reader: ApplicationReader,
  guild: Guild,
  bot: GuildMember,
  id: string,
): Promise<Verdict> {
  const found = await reader.channel(id);
  if (found?.guild_id !== guild.id)
    return failed(
      `The bot sees no channel ${id} in ${guild.name}`,
      "Copy the channel's ID again. If the channel is private, add the bot to it.",
    );
  if (!takesMessages(found) && !isThread(found))
    return failed(`#${found.name} is not a text channel`, 'Name a text channel.');
  // A thread has its channel's permissions.
  const governing = (isThread(found) && found.parent_id && (await reader.channel(found.parent_id))) || found;
  const missing = missingPermissions(guild, bot, governing);
  return missing.length === 0
    ? ok(`#${found.name}`)
    : failed(
        `In #${governing.name} the bot lacks ${missing.join(', ')}`,
        `Allow that for the bot, under Edit Channel, Permissions.`,
      );
}

function access(grants: Config['access'], guild: Guild): Verdict {
  const all = Object.values(grants).flat();
  const unknown = all
    .flatMap(({ roles }) => roles)
    .filter((role) => !guild.roles.some(({ id }) => id === role));
  if (unknown.length > 0)
    return failed(
      `${guild.name} has no role ${unknown.join(', ')}`,
      "Copy the role's ID again. A person's ID goes under users.",
    );
  return grants.admin.some(({ users, roles }) => users.length + roles.length > 0)
    ? ok('there is an admin')
    : warning('Nobody is an admin', 'Add your Discord user ID to access.admin.users.');
}

/** Discord drops the ping of a role that is not mentionable, and says nothing. */
function pings({ alerts, access: grants }: Config, guild: Guild): Verdict {
  const targets = alerts.ping ? [alerts.ping] : grants.admin;
  const silent = targets
    .flatMap(({ roles }) => roles)
    .filter((role) => !guild.roles.some(({ id, mentionable }) => id === role && mentionable));
  if (silent.length > 0)
    return warning(
      `An alert can't ping the role ${silent.join(', ')}`,
      'Check the ID, and in the role\'s settings turn on "Allow anyone to @mention this role".',
    );
  return targets.some(({ roles, users }) => roles.length + users.length > 0)
    ? ok('they ping someone')
    : warning('Alerts ping nobody', 'Set alerts.ping.');
}

export async function checkDiscord(config: Config): Promise<Finding[]> {
  const { discord, access: grants } = config;
  if (!discord) {
    const fix = 'Add discord.token and discord.guild, as docs/setup.md describes.';
    return [{ subject: SUBJECT, check: 'token', ...warning('Not set up, so only slipway run works', fix) }];
  }
  const reader = new ApplicationReader(discord.token, discord.api);
  const asking = reader.application();
  const first = await examine(SUBJECT, 'token', NETWORK, async () => token(await asking));
  const application = await asking.catch(() => undefined);
  if (!application) return [first, ...skipAll(SUBJECT, ['server', 'channel'], 'no token')];

  const membership = Promise.all([reader.guild(discord.guild), reader.member(discord.guild, application)]);
  const server = await examine(SUBJECT, 'server', NETWORK, async () => {
    const [guild] = await membership;
    const invite = `Invite it: ${inviteLink(application.id, discord.guild)}`;
    if (!guild)
      return failed(`The bot is not in the server ${discord.guild}`, `Check discord.guild. ${invite}`);
    return (await reader.mayAddCommands(guild.id, application))
      ? ok(guild.name)
      : failed(`The bot may not add commands to ${guild.name}`, invite);
  });
  const [guild, bot] = await membership.catch(() => []);
  if (!guild || !bot) return [first, server, ...skipAll(SUBJECT, ['channel'], 'no server')];

  const granted = Object.values(grants).flatMap((list) => list.flatMap(({ channels = [] }) => channels));
  const channels = [...new Set([...(discord.channel ? [discord.channel] : []), ...granted])];
  const silent = warning(
    'With no channel, the watch is off and terminal runs are not announced',
    'Set discord.channel.',
  );
  return [
    first,
    server,
    ...(discord.channel ? [] : [{ subject: SUBJECT, check: 'channel', ...silent }]),
    ...(await Promise.all(
      channels.map((id) => examine(SUBJECT, 'channel', NETWORK, () => channel(reader, guild, bot, id))),
    )),
    { subject: SUBJECT, check: 'access', ...access(grants, guild) },
    ...(discord.channel ? [{ subject: SUBJECT, check: 'alerts', ...pings(config, guild) }] : []),
  ];
}
