import { createHash } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { minimatch } from 'minimatch';
import { UsageError } from '../common/errors.ts';
import { findName, normalise, unknownName } from '../common/names.ts';
import { outputOf, type ProgramResult, runProgram } from '../common/program.ts';
import { MINUTE } from '../common/time.ts';
import type { FlakeConfig } from '../config/schema.ts';

export interface PinnedFlake {
  /** A flake reference that names one commit. */
  url: string;
  commit: string;
  ref: string;
  subject: string;
}

const FORGES: Record<string, string> = { github: 'github.com', gitlab: 'gitlab.com', sourcehut: 'git.sr.ht' };
const COMMIT = /^[0-9a-f]{7,40}$/i;
const GIT_TIMEOUT_MS = 10 * MINUTE;

function split(url: string): { base: string; query: URLSearchParams; forge?: string } {
  const [base = '', query] = url.split('?');
  return { base, query: new URLSearchParams(query), forge: FORGES[base.split(':')[0] ?? ''] };
}

export function gitUrlOf(url: string): string {
  const { base, query, forge } = split(url);
  if (!forge) return base.slice('git+'.length);
  return `https://${query.get('host') ?? forge}/${decodeURIComponent(base.slice(base.indexOf(':') + 1))}`;
}

export function pinUrl(url: string, fullRef: string, commit: string): string {
  const { base, query, forge } = split(url);
  if (forge) return `${base}/${commit}${query.size > 0 ? `?${query}` : ''}`;
  query.set('ref', fullRef);
  query.set('rev', commit);
  return `${base}?${query}`;
}

function isAllowedRef(flake: FlakeConfig, name: string): boolean {
  return name === flake.ref || flake.allowedRefs.some((pattern) => minimatch(name, pattern));
}

/** Git's names have case, so a phone's capital is undone only where the name as typed is not allowed. */
export function refMeantBy(flake: FlakeConfig, typed: string): string {
  const listed = findName(typed, [flake.ref, ...flake.allowedRefs]);
  const spellings = [typed, listed ?? typed, typed.replace(/^./, normalise), normalise(typed)];
  return spellings.find((name) => isAllowedRef(flake, name)) ?? typed;
}

/** Turns away what can't be an allowed ref, before anything is fetched. */
export function checkRef(flake: FlakeConfig, ref: string): void {
  if (!/^\w[\w./+-]{0,199}$/.test(ref) || ref.includes('..')) {
    throw new UsageError('ref must be the name of a branch or a tag, or a commit.');
  }
  if (!COMMIT.test(ref) && !isAllowedRef(flake, ref))
    throw notAllowed(flake, `"${ref}" is not an allowed ref`);
}

function notAllowed(flake: FlakeConfig, what: string): UsageError {
  const allowed = [flake.ref, ...flake.allowedRefs].join(', ');
  return new UsageError(`${what}. The config allows ${allowed}, and their commits.`);
}

/** The access tokens, for git and for Nix. In the environment, where other users can't read them. */
export function tokenEnvironment({ accessTokens }: FlakeConfig): NodeJS.ProcessEnv {
  const tokens = Object.entries(accessTokens);
  const env: NodeJS.ProcessEnv = { GIT_TERMINAL_PROMPT: '0' };
  if (tokens.length === 0) return env;
  env.GIT_CONFIG_COUNT = String(tokens.length);
  tokens.forEach(([host, token], index) => {
    const login = Buffer.from(`oauth2:${token.replace(/^(PAT|OAuth2):/, '')}`).toString('base64');
    env[`GIT_CONFIG_KEY_${index}`] = `http.https://${host}/.extraHeader`;
    env[`GIT_CONFIG_VALUE_${index}`] = `Authorization: Basic ${login}`;
  });
  const forNix = tokens.map(([host, token]) => `${host}=${token}`).join(' ');
  env.NIX_CONFIG = `${process.env.NIX_CONFIG ?? ''}\nextra-access-tokens = ${forNix}`;
  return env;
}

const mirrorOf = ({ url }: FlakeConfig, stateDir: string): string =>
  join(stateDir, 'flakes', createHash('sha256').update(url).digest('hex').slice(0, 16));

/** Whether `commit` comes before `other` in the history that was last fetched. */
export async function isAncestor(
  flake: FlakeConfig,
  stateDir: string,
  commit: string,
  other: string,
): Promise<boolean> {
  if (commit === other || !COMMIT.test(other)) return false;
  const argv = [
    'git',
    `--git-dir=${mirrorOf(flake, stateDir)}`,
    'merge-base',
    '--is-ancestor',
    commit,
    other,
  ];
  return (await runProgram(argv, { timeoutMs: MINUTE })).code === 0;
}

/**
 * Resolves a ref in a mirror of the repository. A commit counts only if an allowed branch or tag contains it:
 * a forge will also serve, under the owner's name, a commit that a stranger pushed to a fork.
 */
export async function pinFlake(
  flake: FlakeConfig,
  ref: string,
  stateDir: string,
  signal: AbortSignal,
): Promise<PinnedFlake> {
  checkRef(flake, ref);
  const mirror = mirrorOf(flake, stateDir);
  await mkdir(mirror, { recursive: true });
  const options = { cwd: mirror, env: tokenEnvironment(flake), timeoutMs: GIT_TIMEOUT_MS, signal };
  const git = (...args: string[]): Promise<ProgramResult> =>
    runProgram(['flock', '.', 'git', '--git-dir=.', ...args], options);
  const read = async (...args: string[]): Promise<string> =>
    outputOf(await git(...args), 'Reading the flake').trim();
  const refs = async (...filter: string[]): Promise<{ full: string; name: string }[]> =>
    (await read('for-each-ref', '--format=%(refname)', ...filter))
      .split('\n')
      .filter(Boolean)
      .map((full) => ({ full, name: full.replace(/^refs\/(heads|tags)\//, '') }))
      .filter(({ name }) => isAllowedRef(flake, name));

  await read('init', '--quiet', '--bare');
  const everything = ['+refs/heads/*:refs/heads/*', '+refs/tags/*:refs/tags/*'];
  outputOf(
    await git('fetch', '--quiet', '--prune', '--', gitUrlOf(flake.url), ...everything),
    'Fetching the flake',
  );

  const allowed = await refs();
  const alike = allowed.filter(({ name }) => normalise(name) === normalise(ref));
  const named = alike.length === 1 ? alike[0] : alike.find(({ name }) => name === ref);
  if (!named && !COMMIT.test(ref)) {
    throw unknownName(
      'branch or tag',
      ref,
      allowed.map(({ name }) => name),
    );
  }
  const parsed = await git('rev-parse', '--verify', '--quiet', `${named?.full ?? ref}^{commit}`);
  const commit = parsed.stdout.trim();
  const source =
    named ?? (commit.startsWith(ref.toLowerCase()) ? (await refs('--contains', commit))[0] : undefined);
  if (!source) throw notAllowed(flake, `No allowed branch or tag has the commit ${ref}`);
  const subject = await read('log', '-1', '--format=%s', commit);
  return { url: pinUrl(flake.url, source.full, commit), commit, ref: named?.name ?? ref, subject };
}
