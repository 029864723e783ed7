import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { codeOf, Failure, messageOf } from './errors.ts';
import { formatBytes, MIB } from './format.ts';

/** As stated in docs/configuration.md. */
export const MOST_BYTES = {
  config: MIB,
  kubeconfig: 4 * MIB,
  sshConfig: MIB,
  /** A key, a certificate, a token or any other secret. */
  secret: MIB,
  hostKeys: 16 * MIB,
  /** cryptsetup's own limit. */
  diskKey: 8 * MIB,
  stateFile: 4 * MIB,
  journalLine: 4 * MIB,
};
export const MOST_LEVELS = 32;
export const MOST_VALUES = 50_000;
/** A few aliases of one long text would otherwise stand for gigabytes. */
const MOST_EXPANDED_BYTES = 16 * MIB;
const CHUNK_BYTES = 64 * 1024;

/** Its message follows the file's name. */
export class OverLimit extends Failure {}

export const tooLarge = (mostBytes: number): OverLimit =>
  new OverLimit(`it is over the limit of ${formatBytes(mostBytes)}`);

export const tooDeep = (): OverLimit =>
  new OverLimit(`it nests deeper than the limit of ${MOST_LEVELS} levels`);

export const tooManyValues = (): OverLimit =>
  new OverLimit(`it has more values than the limit of ${MOST_VALUES}, with any aliases written out`);

/** The system's code, such as `ENOENT`, or the limit. */
export const whyUnreadable = (error: unknown): string => String(codeOf(error) ?? messageOf(error));

/** It counts as it reads, since a pipe or a device has no size. */
export function readBytes(file: string, mostBytes: number): Buffer {
  const descriptor = openSync(file, 'r');
  try {
    const chunks: Buffer[] = [];
    for (let total = 0; total <= mostBytes; ) {
      const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
      const length = readSync(descriptor, chunk);
      if (length === 0) return Buffer.concat(chunks);
      chunks.push(chunk.subarray(0, length));
      total += length;
    }
    throw tooLarge(mostBytes);
  } finally {
    closeSync(descriptor);
  }
}

/** For a file that a library or another program reads. One that is missing is for that reader to report. */
export function requireSize(file: string, mostBytes: number): void {
  let size: number;
  try {
    ({ size } = statSync(file));
  } catch {
    return;
  }
  if (size > mostBytes) throw new Failure(`Can't read ${file}: ${tooLarge(mostBytes).message}.`);
}

/** A text, or a collection's keys and values. */
type Contents = string | { keys: unknown[]; values: unknown[] } | undefined;

function plainContents(value: unknown): Contents {
  if (typeof value === 'string') return value;
  if (Array.isArray(value)) return { keys: [], values: value };
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return undefined;
  return { keys: Object.keys(value), values: Object.values(value) };
}

/** Walks a parsed file as if its aliases were written out, and gives up at the first limit. */
export function requireModest(root: unknown, contentsOf: (node: unknown) => Contents = plainContents): void {
  let [values, bytes] = [0, 0];
  const walk = (node: unknown, level: number): void => {
    const contents = contentsOf(node);
    if (typeof contents === 'string') bytes += contents.length;
    if (bytes > MOST_EXPANDED_BYTES)
      throw new OverLimit(`${tooLarge(MOST_EXPANDED_BYTES).message}, with its aliases written out`);
    if (typeof contents !== 'object') return;
    if (level > MOST_LEVELS) throw tooDeep();
    values += contents.values.length;
    if (values > MOST_VALUES) throw tooManyValues();
    for (const child of [...contents.keys, ...contents.values]) walk(child, level + 1);
  };
  walk(root, 1);
}
