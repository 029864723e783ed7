import {
  Client,
  DiscordAPIError,
  DiscordjsErrorCodes,
  Events,
  GatewayCloseCodes,
  GatewayDispatchEvents,
  GatewayIntentBits,
  Options,
  REST,
  Routes,
} from 'discord.js';
import { z } from 'zod';
import { codeOf, messageOf, UsageError } from '../common/errors.ts';
import { formatDuration } from '../common/format.ts';
import type { Log } from '../common/log.ts';
import type { Redact } from '../common/redact.ts';
import { MINUTE, pause, SECOND, sleep } from '../common/time.ts';
import type { Config } from '../config/schema.ts';
import type { CommandDispatcher } from '../dispatch/dispatcher.ts';
import type { RunSystem } from '../runs/run-system.ts';
import { Actions } from './actions.ts';
import { holdsUpEdit } from './edits.ts';
import { Interactions } from './interactions.ts';
import { gatewayInfo, loginDelayMs } from './login-pace.ts';
import { Projector } from './projector.ts';
import { registerCommands } from './registration.ts';

interface BotParts<W> {
  config: Config;
  dispatcher: CommandDispatcher<W>;
  runs: RunSystem;
  log: Log;
  redact: Redact;
}

type Settings = NonNullable<Config['discord']>;

/** Kept up to date for whoever reports the bot's health. */
interface Link {
  isConnected: boolean;
}

/** Discord resets a token after 1,000 logins in a day. */
const LONGEST_BACK_OFF_MS = 2 * MINUTE;
const FINAL_CLOSE_CODES = [
  GatewayCloseCodes.AuthenticationFailed,
  GatewayCloseCodes.InvalidIntents,
  GatewayCloseCodes.DisallowedIntents,
];

function asSettingsError(error: unknown, { guild }: Settings): UsageError | undefined {
  const status = error instanceof DiscordAPIError ? error.status : undefined;
  if (status === 401 || codeOf(error) === DiscordjsErrorCodes.TokenInvalid)
    return new UsageError('Discord rejected discord.token.');
  return status === 403
    ? new UsageError(
        `The bot may not add commands to the guild ${guild}. Invite it with the applications.commands scope.`,
      )
    : undefined;
}

async function waitForTurnToLogIn(rest: REST, log: Log, signal: AbortSignal): Promise<void> {
  const delayMs = loginDelayMs(gatewayInfo.parse(await rest.get(Routes.gatewayBot())));
  if (delayMs === 0) return;
  log.warn(
    { wait: formatDuration(delayMs) },
    "Over half of today's logins to Discord are used, so this one waits. Runs carry on meanwhile",
  );
  await sleep(delayMs, signal);
}

function followConnection(client: Client, link: Link, log: Log): void {
  const set = (isConnected: boolean) => (): void => {
    if (link.isConnected === isConnected) return;
    link.isConnected = isConnected;
    log.info(isConnected ? 'Connected to Discord' : 'Disconnected from Discord');
  };
  client.on(Events.ShardReady, set(true)).on(Events.ShardResume, set(true));
  client.on(Events.ShardReconnecting, set(false)).on(Events.ShardDisconnect, set(false));
}

async function logIn<W>(settings: Settings, rest: REST, parts: BotParts<W>, link: Link): Promise<Client> {
  const { config, dispatcher, runs, log, redact } = parts;
  const { id } = z.object({ id: z.string() }).parse(await rest.get(Routes.currentApplication()));
  await registerCommands(rest, id, settings.guild, dispatcher.commands);

  const interactions = new Interactions({
    guild: settings.guild,
    grants: config.access,
    stateDir: config.stateDir,
    clusters: Object.keys(config.clusters),
    actions: new Actions(runs.buttons, config.runs.keepFor),
    dispatcher,
    client: runs.client,
    rest,
    log,
    redact,
  });
  const client = new Client({
    intents: [GatewayIntentBits.Guilds],
    allowedMentions: { parse: [] },
    makeCache: Options.cacheWithLimits({ MessageManager: 0 }),
    rest: settings.api ? { api: settings.api } : {},
  });
  client.ws.on(GatewayDispatchEvents.InteractionCreate, (raw) => interactions.notePlace(raw));
  client.on(Events.InteractionCreate, (interaction) => void interactions.handle(interaction));
  client.on(Events.Error, (error) => log.warn({ reason: error.message }, 'Discord error'));
  followConnection(client, link, log);
  try {
    await client.login(settings.token);
    return client;
  } catch (error) {
    await client.destroy();
    throw error;
  }
}

/** Serves Discord until the signal aborts. An outage is waited out; only wrong settings make it throw. */
export async function serveDiscord<W>(
  settings: Settings,
  parts: BotParts<W>,
  signal: AbortSignal,
  link: Link = { isConnected: false },
): Promise<void> {
  // The projector decides what to send again, having looked at what arrived.
  const rest = new REST({
    retries: 0,
    rejectOnRateLimit: holdsUpEdit,
    ...(settings.api && { api: settings.api }),
  }).setToken(settings.token);
  const { stateDir, runs } = parts.config;
  const actions = new Actions(parts.runs.buttons, runs.keepFor);
  void new Projector({ rest, actions, stateDir }, parts.runs, parts.log).runUntil(signal);

  for (let failures = 0; !signal.aborted; failures += 1) {
    try {
      await waitForTurnToLogIn(rest, parts.log, signal);
      const client = await logIn(settings, rest, parts, link);
      await new Promise<void>((resolve, reject) => {
        if (signal.aborted) resolve();
        signal.addEventListener('abort', () => resolve());
        client.on(Events.ShardDisconnect, ({ code }) => {
          if (FINAL_CLOSE_CODES.includes(code))
            reject(new UsageError(`Discord closed the connection for good (${code}). Check discord.token.`));
        });
      }).finally(() => client.destroy());
    } catch (error) {
      if (signal.aborted) return;
      const fatal = error instanceof UsageError ? error : asSettingsError(error, settings);
      if (fatal) throw fatal;
      parts.log.warn({ reason: messageOf(error) }, "Can't reach Discord. Runs carry on meanwhile");
      await pause(Math.min(LONGEST_BACK_OFF_MS, SECOND * 2 ** failures), signal);
    }
  }
}
