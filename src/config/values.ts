import { homedir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';
import { CronExpressionParser } from 'cron-parser';
import { IANAZone } from 'luxon';
import parseDuration from 'parse-duration';
import { z } from 'zod';
import { MOST_BYTES, whyUnreadable } from '../common/file-limits.ts';
import { readText } from '../common/text-file.ts';

/** What a value in the file is resolved against. */
export interface Surroundings {
  folder: string;
  env: NodeJS.ProcessEnv;
  /** Collects every secret that was read, for the redactor. */
  secrets: string[];
}

export const name = z
  .string()
  .regex(
    /^[A-Za-z0-9][\w.-]{0,62}$/,
    'must be letters, digits, ".", "_" and "-", starting with a letter or digit',
  );

export const discordId = z.string().regex(/^\d{15,20}$/, 'must be a Discord ID (15 to 20 digits)');

export const remotePath = z.string().refine(isAbsolute, 'must be an absolute path');

export const hostAndPort = z.string().regex(/^(\[[\da-f:]+\]|[\w.-]+):\d{1,5}$/i, 'must be host:port');

const DURATION_HELP = 'must be a duration with a unit, such as 90s or 1h30m';
// Node's timers overflow a little beyond this.
const LONGEST_DURATION_MS = 24 * 24 * 3600 * 1000;

export const duration = z
  .string(DURATION_HELP)
  .regex(/^(\d+(\.\d+)?\s*(ms|s|m|h|d)\s*)+$/, DURATION_HELP)
  .transform((text) => parseDuration(text) ?? 0)
  .pipe(z.number().positive('must be longer than zero').max(LONGEST_DURATION_MS, 'must be 24d at most'));

export const cron = z.string().refine((pattern) => {
  try {
    return pattern.trim().split(/\s+/).length >= 5 && CronExpressionParser.parse(pattern).hasNext();
  } catch {
    return false;
  }
}, 'must be a cron pattern, such as "0 */6 * * *"');

export const timeZone = z
  .string()
  .refine(IANAZone.isValidZone, 'must be a time zone, such as Europe/Berlin or UTC');

const SIZE_HELP = 'must be a size in MiB or GiB, such as 2GiB';

export const size = z
  .string(SIZE_HELP)
  .regex(/^\d+(\.\d+)?\s*[MG]iB$/, SIZE_HELP)
  .transform((text) => Math.round(Number.parseFloat(text) * 1024 ** (text.endsWith('GiB') ? 3 : 2)));

type Fail = (message: string) => never;

function failIn(context: z.RefinementCtx): Fail {
  return (message) => {
    context.addIssue({ code: 'custom', message });
    return z.NEVER;
  };
}

const unset = (variable: string): string => `the environment variable ${variable} is not set`;

function resolvePath(path: string, { folder, env }: Surroundings, fail: Fail): string {
  if (path === '~' || path.startsWith('~/')) return join(homedir(), path.slice(1));
  const [start, bare, braced] = /^\$(?:(\w+)|\{(\w+)\})(?=\/|$)/.exec(path) ?? [];
  const variable = bare ?? braced;
  if (!start || !variable) return resolve(folder, path);
  const value = env[variable];
  return value ? resolve(folder, value + path.slice(start.length)) : fail(unset(variable));
}

/** A path on the bot's machine. It may start with `~` or `$NAME`, and a relative one starts at the config's folder. */
export function localPath(around: Surroundings): z.ZodType<string, string> {
  return z
    .string()
    .min(1)
    .transform((path, context) => resolvePath(path, around, failIn(context)));
}

/** One path or several. A union of two `localPath`s would hide why a path is wrong. */
export function localPaths(around: Surroundings): z.ZodType<string | string[], string | string[]> {
  return z
    .union([z.string().min(1), z.array(z.string().min(1)).min(1)], {
      error: ({ input }) => (input === undefined ? undefined : 'must be a path, or a list of paths'),
    })
    .transform((given, context) => {
      const one = (path: string): string => resolvePath(path, around, failIn(context));
      return typeof given === 'string' ? one(given) : given.map(one);
    });
}

/** A path, or the word `none`. */
export function localPathOrNone(around: Surroundings): z.ZodType<string, string> {
  return z
    .string()
    .min(1)
    .transform((path, context) => (path === 'none' ? path : resolvePath(path, around, failIn(context))));
}

const references = [
  z.strictObject({ env: z.string() }),
  z.strictObject({ file: z.string() }),
  z.strictObject({ credential: z.string() }),
] as const;
type Reference = z.output<(typeof references)[number]>;

const SECRET_HELP = 'must be text, { env: NAME }, { file: PATH } or { credential: NAME }';

function readSecret(source: string | Reference, around: Surroundings, fail: Fail): string {
  const keep = (value: string): string => {
    around.secrets.push(value);
    return value;
  };
  if (typeof source === 'string') return keep(source);
  if ('env' in source) {
    const value = around.env[source.env]?.trim();
    return value ? keep(value) : fail(unset(source.env));
  }
  // systemd's LoadCredential= puts it there.
  const path = resolvePath(
    'file' in source ? source.file : `$CREDENTIALS_DIRECTORY/${source.credential}`,
    around,
    fail,
  );
  if (path === z.NEVER) return path;
  try {
    const value = readText(path, MOST_BYTES.secret).trim();
    return value ? keep(value) : fail(`${path} is empty`);
  } catch (error) {
    return fail(`can't read ${path} (${whyUnreadable(error)})`);
  }
}

export function secret(around: Surroundings): z.ZodType<string, string | Reference> {
  return z
    .union([z.string().min(1), ...references], SECRET_HELP)
    .transform((source, context) => readSecret(source, around, failIn(context)));
}

/** Plain text, which is not hidden from logs, or a secret from elsewhere, which is. */
export function textOrSecret(around: Surroundings): z.ZodType<string, string | Reference> {
  return z
    .union([z.string(), ...references], SECRET_HELP)
    .transform((source, context) =>
      typeof source === 'string' ? source : readSecret(source, around, failIn(context)),
    );
}
