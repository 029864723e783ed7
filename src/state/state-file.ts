import { randomUUID } from 'node:crypto';
import { mkdir, open, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { codeOf, Failure, Refusal } from '../common/errors.ts';
import { MOST_BYTES, OverLimit, requireModest } from '../common/file-limits.ts';
import { readText } from '../common/text-file.ts';
import { cantWrite, causeOf } from './writable.ts';

const FORMAT = 1;
const header = z.looseObject({ format: z.number() });

export interface StateFolder {
  stateDir: string;
}

/** A state file is there, and what it says can't be known. */
export class UnreadableState extends Refusal {}

const isAbsent = (error: unknown): boolean => codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR';

/** For a folder, that makes a rename in it outlast a power cut. */
export async function syncToDisk(path: string): Promise<void> {
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}

/** A small record in the state folder, for what must outlast both a run and the loss of Redis. */
export class StateFile<T extends object> {
  readonly path: string;

  constructor(
    { stateDir }: StateFolder,
    name: string,
    private readonly schema: z.ZodType<T>,
  ) {
    this.path = join(stateDir, `${name}.json`);
  }

  /** A file that can't be understood is a refusal, never the same as no file. */
  async read(): Promise<T | undefined> {
    const found = await this.inspect();
    if (found instanceof UnreadableState) throw found;
    return found;
  }

  /** For a caller that damage must neither stop nor mislead. The watch and `doctor` report it. */
  async readIfIntact(): Promise<T | undefined> {
    const found = await this.inspect();
    return found instanceof UnreadableState ? undefined : found;
  }

  /** The record, or what is wrong with it. */
  async inspect(): Promise<T | UnreadableState | undefined> {
    try {
      if (!(await stat(this.path)).isFile())
        return new UnreadableState(`${this.path} is no file. Delete it.`);
      const stored = JSON.parse(readText(this.path, MOST_BYTES.stateFile));
      requireModest(stored);
      if (header.parse(stored).format === FORMAT) return this.schema.parse(stored);
      return new UnreadableState(
        `${this.path} is in a format that this release doesn't read. Upgrade Slipway.`,
      );
    } catch (error) {
      if (isAbsent(error)) return undefined;
      if (codeOf(error)) return new UnreadableState(`Can't read ${this.path}: ${causeOf(error)}.`);
      const limit = error instanceof OverLimit ? `: ${error.message}` : '';
      return new UnreadableState(`${this.path} is damaged${limit}. Repair or delete it.`);
    }
  }

  /** Whole or not at all. A file that can't be understood is kept beside it. */
  async write(value: T): Promise<void> {
    const draft = `${this.path}.${randomUUID()}`;
    try {
      await mkdir(dirname(this.path), { recursive: true });
      await writeFile(draft, JSON.stringify({ format: FORMAT, ...value }), { flush: true });
      if ((await this.inspect()) instanceof UnreadableState)
        await rename(this.path, `${this.path}.damaged-${Date.now()}`);
      await rename(draft, this.path);
    } catch (error) {
      await rm(draft, { force: true }).catch(() => undefined);
      throw new Failure(cantWrite(this.path, error));
    }
    // It is in place by now, and some filesystems can't sync a folder.
    await syncToDisk(dirname(this.path)).catch(() => undefined);
  }

  async remove(): Promise<void> {
    await rm(this.path, { force: true, recursive: true }).catch((error) => {
      if (!isAbsent(error)) throw new Failure(`Can't delete ${this.path}: ${causeOf(error)}.`);
    });
  }
}
