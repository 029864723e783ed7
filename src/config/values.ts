import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';
import { CronExpressionParser } from 'cron-parser';
import parseDuration from 'parse-duration';
import { z } from 'zod';
import { codeOf } from '../common/errors.ts';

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

const SIZE_HELP = 'must be a size in MiB or GiB, such as 2GiB';

export const size = z
  .string(SIZE_HELP)
  .regex(/^\d+(\.\d+)?\s*[MG]iB$/, SIZE_HELP)
  .transform((text) => Math.round(Number.parseFloat(text) * 1024 ** (text.endsWith('GiB') ? 3 : 2)));

function resolvePath(path: string, { folder }: Surroundings): string {
  return path === '~' || path.startsWith('~/') ? join(homedir(), path.slice(1)) : resolve(folder, path);
}

/** A path on the bot's machine: `~` is expanded, and a relative one starts at the config's folder. */
export function localPath(around: Surroundings): z.ZodType<string, string> {
  return z
    .string()
    .min(1)
    .transform((path) => resolvePath(path, around));
}

const secretSource = z.union(
  [z.string().min(1), z.strictObject({ env: z.string() }), z.strictObject({ file: z.string() })],
  'must be text, { env: NAME } or { file: PATH }',
);

export function secret(around: Surroundings): z.ZodType<string, z.input<typeof secretSource>> {
  return secretSource.transform((source, context) => {
    const fail = (message: string): never => {
      context.addIssue({ code: 'custom', message });
      return z.NEVER;
    };
    const keep = (value: string): string => {
      around.secrets.push(value);
      return value;
    };
    if (typeof source === 'string') return keep(source);
    if ('env' in source) {
      const value = around.env[source.env]?.trim();
      return value ? keep(value) : fail(`the environment variable ${source.env} is not set`);
    }
    const path = resolvePath(source.file, around);
    try {
      const value = readFileSync(path, 'utf8').trim();
      return value ? keep(value) : fail(`${path} is empty`);
    } catch (error) {
      return fail(`can't read ${path} (${codeOf(error)})`);
    }
  });
}
