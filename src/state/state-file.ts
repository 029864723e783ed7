import { randomUUID } from 'node:crypto';
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { z } from 'zod';
import { codeOf, Refusal, raise } from '../common/errors.ts';

const FORMAT = 1;

export interface StateFolder {
  stateDir: string;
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
    const text = await readFile(this.path, 'utf8').catch((error) =>
      codeOf(error) === 'ENOENT' ? undefined : raise(error),
    );
    if (text === undefined) return undefined;
    try {
      const stored = JSON.parse(text);
      if (stored.format === FORMAT) return this.schema.parse(stored);
    } catch {
      throw new Refusal(`${this.path} is damaged. Repair or delete it.`);
    }
    throw new Refusal(`${this.path} is in a format that this release doesn't read. Upgrade Slipway.`);
  }

  async write(value: T): Promise<void> {
    const draft = `${this.path}.${randomUUID()}`;
    await mkdir(dirname(this.path), { recursive: true });
    await writeFile(draft, JSON.stringify({ format: FORMAT, ...value }), { flush: true });
    await rename(draft, this.path);
  }

  remove(): Promise<void> {
    return rm(this.path, { force: true });
  }
}
