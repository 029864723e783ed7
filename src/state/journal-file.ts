import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { MOST_BYTES } from '../common/file-limits.ts';

const NEWLINE = 0x0a;

export interface Line {
  /** Absent if it is over the limit. */
  bytes?: Buffer;
  /** The offset after its line break. Absent if it has none: it is torn, or is being written. */
  end?: number;
}

/** The lines that a file has now, from an offset on, in flat memory however long one is. */
export async function* linesOf(path: string, start: number): AsyncGenerator<Line> {
  const found = await stat(path);
  if (found.isDirectory()) throw new Error('it is a folder');
  if (found.size <= start) return;
  let [parts, length, offset] = [[] as Buffer[], 0, start];
  const add = (part: Buffer): void => {
    length += part.length;
    if (length <= MOST_BYTES.journalLine) parts.push(part);
  };
  const take = (): Buffer | undefined => {
    const bytes = length <= MOST_BYTES.journalLine ? Buffer.concat(parts) : undefined;
    [parts, length] = [[], 0];
    return bytes;
  };
  for await (const chunk of createReadStream(path, { start, end: found.size - 1 }) as AsyncIterable<Buffer>) {
    let from = 0;
    for (let at = chunk.indexOf(NEWLINE); at >= 0; at = chunk.indexOf(NEWLINE, from)) {
      add(chunk.subarray(from, at));
      from = at + 1;
      yield { bytes: take(), end: offset + from };
    }
    add(chunk.subarray(from));
    offset += chunk.length;
  }
  if (length > 0) yield { bytes: take() };
}
