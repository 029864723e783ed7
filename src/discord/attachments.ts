import { open } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { RESTJSONErrorCodes as Code, DiscordAPIError, HTTPError, RateLimitError } from 'discord.js';
import { runFolder } from '../state/run-folders.ts';

export interface Attachment {
  name: string;
  data: Buffer;
}

interface Wanted {
  overflow?: string;
  attachment?: string;
}

/** Discord takes 10 MiB in all. */
const MOST_FILE_BYTES = 8 * 1024 * 1024;
const MOST_OVERFLOW_BYTES = 1024 * 1024;
/** A request has 15 s, in which even a poor uplink carries this much. */
const SMALL_BYTES = 64 * 1024;

export const NOT_ATTACHED = 'A file could not be attached.';

/** The end of a long log is the part that says what went wrong. */
async function readEnd(path: string, mostBytes: number): Promise<Buffer> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const length = Math.min(size, mostBytes);
    const { buffer } = await file.read(Buffer.alloc(length), 0, length, size - length);
    return length < size
      ? Buffer.concat([Buffer.from(`[The start is cut. All of it is in ${path}]\n`), buffer])
      : buffer;
  } finally {
    await file.close();
  }
}

function startOf(text: string, mostBytes: number): Buffer {
  const whole = Buffer.from(text);
  return whole.length > mostBytes
    ? Buffer.concat([whole.subarray(0, mostBytes), Buffer.from('\n[The rest is cut]\n')])
    : whole;
}

async function filesFor(
  folder: string,
  { overflow, attachment }: Wanted,
  mostBytes: number,
): Promise<Attachment[]> {
  const files = overflow
    ? [{ name: 'full-text.txt', data: startOf(overflow, Math.min(mostBytes, MOST_OVERFLOW_BYTES)) }]
    : [];
  const name = attachment && basename(attachment);
  const data = name && (await readEnd(join(folder, name), mostBytes).catch(() => undefined));
  return name && data ? [{ name, data }, ...files] : files;
}

/** A time-out and a broken connection count. An error of Discord's own servers says nothing about the files. */
function mayBeDueToFiles(error: unknown): boolean {
  if (error instanceof DiscordAPIError) return error.status === 413 || error.code === Code.MissingPermissions;
  return !(error instanceof HTTPError || error instanceof RateLimitError);
}

/** Sends a message with its files. If they stand in its way, it goes with a little of each, and then with none. */
export async function sendWithAttachments(
  stateDir: string,
  runId: string,
  wanted: Wanted,
  send: (files: Attachment[], areLeftOut: boolean) => Promise<void>,
): Promise<void> {
  for (const mostBytes of [MOST_FILE_BYTES, SMALL_BYTES]) {
    const files = await filesFor(runFolder(stateDir, runId), wanted, mostBytes);
    if (files.length === 0) return await send([], false);
    try {
      return await send(files, false);
    } catch (error) {
      if (!mayBeDueToFiles(error)) throw error;
      const isForbidden = error instanceof DiscordAPIError && error.status === 403;
      if (isForbidden || files.every(({ data }) => data.length <= SMALL_BYTES)) break;
    }
  }
  await send([], true);
}
