import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { messageOf, UsageError } from '../../common/errors.ts';
import { runProgram } from '../../common/program.ts';
import { MINUTE } from '../../common/time.ts';
import type { FlakeConfig } from '../../config/schema.ts';
import { gitUrlOf, pinFlake, tokenEnvironment } from '../../nix/flake.ts';
import type { Dialogue } from './dialogue.ts';
import type { Draft, Keys } from './draft.ts';
import type { InitOptions } from './options.ts';

/** Takes what people have at hand: a folder, or the address that they clone from. */
export function flakeUrlOf(typed: string): string {
  if (/^(github:|gitlab:|sourcehut:|git\+)/.test(typed)) return typed;
  if (/^(https?|ssh|file):\/\//.test(typed)) return `git+${typed}`;
  const [, login, path] = /^([\w.-]+@[\w.-]+):\/?(.+)$/.exec(typed) ?? [];
  if (login) return `git+ssh://${login}/${path}`;
  const folder = resolve(typed.replace(/^~(?=\/|$)/, homedir()));
  if (!existsSync(`${folder}/flake.nix`) || !existsSync(`${folder}/.git`))
    throw new UsageError(`${folder} is not a git repository with a flake.nix.`);
  return `git+${pathToFileURL(folder)}`;
}

const flakeIn = (draft: Draft): FlakeConfig | undefined => draft.open({}).config.clusters[draft.name]?.flake;

async function defaultBranch(flake: FlakeConfig): Promise<string | undefined> {
  const result = await runProgram(['git', 'ls-remote', '--symref', '--', gitUrlOf(flake.url), 'HEAD'], {
    timeoutMs: MINUTE,
    env: tokenEnvironment(flake),
  }).catch(() => undefined);
  return /^ref: refs\/heads\/(\S+)/.exec(result?.stdout ?? '')?.[1];
}

export async function chooseFlake(draft: Draft, dialogue: Dialogue, options: InitOptions): Promise<void> {
  const given = (draft.cluster.flake ?? {}) as Keys;
  const here = existsSync('flake.nix') && existsSync('.git') ? '.' : 'none';
  const typed =
    options.flake ?? given.url?.toString() ?? (await dialogue.ask("Your flake's URL or folder", here));
  draft.cluster.flake = undefined;
  if (typed === 'none') return;
  const keys: Keys = { ...given, url: flakeUrlOf(typed) };
  draft.cluster.flake = keys;
  const flake = flakeIn(draft);
  keys.ref = options.ref ?? given.ref ?? (flake && (await defaultBranch(flake)));
}

/** The systems in the flake that declare microVMs. */
export async function hostsInFlake(draft: Draft, dialogue: Dialogue, signal: AbortSignal): Promise<string[]> {
  const flake = flakeIn(draft);
  if (!flake) return [];
  dialogue.tell('Evaluating the flake to find the hosts of microVMs. --host skips this.');
  try {
    const { url } = await pinFlake(flake, flake.ref, draft.scratch, signal);
    return await draft
      .open({})
      .nix.microvmHosts(url, { signal, timeoutMs: 10 * MINUTE, env: tokenEnvironment(flake) });
  } catch (error) {
    signal.throwIfAborted();
    dialogue.tell(`! ${messageOf(error)}`);
    return [];
  }
}
