import { existsSync, rmSync } from 'node:fs';
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { parse, stringify } from 'yaml';
import { codeOf, raise, UsageError } from '../common/errors.ts';
import { discordId } from '../config/values.ts';
import { sh } from '../ssh/shell.ts';
import { Dialogue } from './init/dialogue.ts';
import { type DiscordOutcome, discoverDiscord } from './init/discord.ts';
import { Draft, definedIn } from './init/draft.ts';
import { chooseFlake, hostsInFlake } from './init/flake.ts';
import { chooseKubeconfig, discoverNodes } from './init/kubernetes.ts';
import { parseDestination } from './init/logins.ts';
import { discoverEtcd, discoverMachines } from './init/machines.ts';
import type { InitOptions } from './init/options.ts';
import { render } from './init/render.ts';

function checkOptions({ config, force, guild, channel, admin = [], applicationId }: InitOptions): void {
  if (existsSync(config) && !force)
    throw new UsageError(`${config} exists. Name another file with --config, or replace it with --force.`);
  for (const id of [guild, channel, applicationId, ...admin]) {
    if (id !== undefined && !discordId.safeParse(id).success)
      throw new UsageError(`"${id}" is not a Discord ID, which has 15 to 20 digits.`);
  }
}

function takeSshOptions(draft: Draft, { sshConfig, sshUser, identityFile, knownHosts }: InitOptions): void {
  const path = (typed?: string): string | undefined => typed && draft.pathTo(typed);
  const configFile = sshConfig === 'none' ? sshConfig : path(sshConfig);
  Object.assign(
    draft.ssh,
    definedIn({ configFile, user: sshUser, identityFile: path(identityFile), knownHosts: path(knownHosts) }),
  );
}

async function chooseHosts(
  draft: Draft,
  dialogue: Dialogue,
  options: InitOptions,
  signal: AbortSignal,
): Promise<void> {
  let typed = options.host;
  if (!typed && Object.keys(draft.hosts).length === 0 && draft.cluster.distribution !== 'harvester') {
    const suggested = (await hostsInFlake(draft, dialogue, signal)).join(' ') || 'none';
    const answer = await dialogue.ask('The hosts of microVMs, as you name them to ssh', suggested);
    typed = answer === 'none' ? [] : [answer];
  }
  for (const destination of typed?.flatMap((list) => list.split(/[\s,]+/)).filter(Boolean) ?? []) {
    const [name, keys] = parseDestination(destination);
    draft.hosts[name] = { ...draft.hosts[name], ...keys };
  }
}

async function write(draft: Draft, { typed }: DiscordOutcome, { force, base }: InitOptions): Promise<void> {
  const text = render(draft);
  // What is about to be written must load. A typed token has no file yet.
  const values = parse(text);
  draft.check(
    typed && values.discord
      ? stringify({ ...values, discord: { ...values.discord, token: typed.token } })
      : text,
  );
  try {
    await mkdir(dirname(draft.file), { recursive: true });
    // A base may hold secrets as text.
    await writeFile(draft.file, text, { flag: force ? 'w' : 'wx', mode: base ? 0o600 : 0o644 });
    if (!typed) return;
    const folder = dirname(typed.file);
    const isNew = await mkdir(folder, { recursive: true, mode: 0o700 });
    if (isNew) await writeFile(join(folder, '.gitignore'), '*\n');
    await writeFile(typed.file, `${typed.token}\n`, { mode: 0o600 });
  } catch (error) {
    raise(new UsageError(`Can't write ${(error as NodeJS.ErrnoException).path} (${codeOf(error)})`));
  }
}

function nextSteps({ file, discord }: Draft, { invite, typed }: DiscordOutcome): string {
  const flag = sh`--config ${file}`.text;
  const isBotReady = discord?.token && discord.guild;
  return [
    `\nWrote ${file}, which is read-only${typed ? `, and saved the token in ${typed.file}` : ''}.`,
    invite
      ? `Invite the bot, with the least permissions that it needs:\n  ${invite}`
      : 'For an invite link, set DISCORD_TOKEN or give --application-id. See docs/setup.md.',
    'Next:',
    `  slipway doctor ${flag}`,
    `  slipway run ${flag} "/etcd status"`,
    `  slipway start ${flag}${isBotReady ? '' : '   # once discord is filled in'}`,
  ].join('\n');
}

/** Looks at a cluster, its hosts and the bot's application, and writes a config. It changes none of them. */
export async function init(options: InitOptions): Promise<void> {
  checkOptions(options);
  const dialogue = new Dialogue(!options.yes && process.stdin.isTTY === true);
  const scratch = await mkdtemp(join(tmpdir(), 'slipway-init-'));
  const interruption = new AbortController();
  process.once('exit', () => rmSync(scratch, { recursive: true, force: true }));
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.once(signal, () => {
      interruption.abort();
      process.exit(130);
    });
  }
  const draft = new Draft(options.config, scratch, options.base);
  try {
    takeSshOptions(draft, options);
    await chooseKubeconfig(draft, dialogue, options);
    const { nodes, logins } = await discoverNodes(draft, dialogue, options);
    await chooseFlake(draft, dialogue, options);
    await chooseHosts(draft, dialogue, options, interruption.signal);
    await discoverMachines(draft, dialogue, nodes, logins);
    await discoverEtcd(draft, dialogue);
    const discord = await discoverDiscord(draft, dialogue, options);
    await write(draft, discord, options);
    dialogue.tell(nextSteps(draft, discord));
  } finally {
    dialogue.close();
    draft.close();
  }
}
