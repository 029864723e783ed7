import { open } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { runFolder } from '../runs/engine/advance.ts';

export interface Attachment {
  name: string;
  data: Buffer;
}

/** Discord takes 10 MiB in all. */
const MOST_FILE_BYTES = 8 * 1024 * 1024;
const MOST_OVERFLOW_BYTES = 1024 * 1024;

/** The end of a long log is the part that says what went wrong. */
async function readEnd(path: string): Promise<Buffer> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const length = Math.min(size, MOST_FILE_BYTES);
    const { buffer } = await file.read(Buffer.alloc(length), 0, length, size - length);
    return length < size
      ? Buffer.concat([Buffer.from(`[The start is cut. All of it is in ${path}]\n`), buffer])
      : buffer;
  } finally {
    await file.close();
  }
}

export async function attachmentsFor(
  stateDir: string,
  runId: string,
  { overflow, attachment }: { overflow?: string; attachment?: string },
): Promise<Attachment[]> {
  const files = overflow
    ? [{ name: 'full-text.txt', data: Buffer.from(overflow).subarray(0, MOST_OVERFLOW_BYTES) }]
    : [];
  const name = attachment && basename(attachment);
  const data = name && (await readEnd(join(runFolder(stateDir, runId), name)).catch(() => undefined));
  return name && data ? [{ name, data }, ...files] : files;
}
