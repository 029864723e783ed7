import { createReadStream } from 'node:fs';
import { type FileHandle, mkdir, open, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { codeOf, Refusal } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { type Redact, redactDeep } from '../common/redact.ts';
import type { Actor } from '../policy/roles.ts';

const FORMAT = 1;

export interface Entry {
  type:
    | 'request'
    | 'refusal'
    | 'question'
    | 'approval'
    | 'decision'
    | 'intent'
    | 'remote'
    | 'step'
    | 'outcome';
  text: string;
  run?: string;
  cluster?: string;
  by?: Actor;
  /** The UIDs, member IDs, store paths and commits that a question or an approval is bound to. */
  identities?: unknown;
  details?: unknown;
}

const storedEntry = z.looseObject({
  format: z.number(),
  at: z.string(),
  type: z.string(),
  text: z.string().default(''),
  run: z.string().optional(),
  by: z.looseObject({ name: z.string() }).optional(),
});
export type StoredEntry = z.output<typeof storedEntry>;

export interface Filter {
  run?: string;
  since?: Date;
}

interface Batch {
  month: string;
  text: string;
  mustSync: boolean;
}

/** JSON Lines in the state folder, a file for each month. Slipway only ever appends, and deletes nothing. */
export class Journal {
  readonly #folder: string;
  /** What has come in during the write under way. It goes out together, under one sync. */
  #waiting?: { batch: Batch; written: Promise<void> };
  #lastWrite: Promise<unknown> = Promise.resolve();

  constructor(
    stateDir: string,
    private readonly redact: Redact,
    private readonly log: Log,
  ) {
    this.#folder = join(stateDir, 'journal');
  }

  /** For what must not go ahead unrecorded. */
  async require(...entries: Entry[]): Promise<void> {
    try {
      await this.#append(entries);
    } catch (error) {
      throw new Refusal(
        `Can't write the audit journal in ${this.#folder} (${codeOf(error)}), so nothing was started.`,
      );
    }
  }

  /** For a run under way: a full disk must not stop a rollback. The entry goes to the log instead. */
  async record(...entries: Entry[]): Promise<void> {
    await this.#append(entries).catch((error) =>
      this.log.error({ err: error, entries }, "Can't write the audit journal"),
    );
  }

  /** Oldest first. `onDamage` hears of a line that a crash or a full disk cut short. */
  async *read({ run, since }: Filter = {}, onDamage?: (place: string) => void): AsyncGenerator<StoredEntry> {
    const from = since?.toISOString() ?? '';
    const files = (await readdir(this.#folder).catch(() => [])).filter(
      (name) => name.endsWith('.jsonl') && name >= from.slice(0, 7),
    );
    for (const file of files.sort()) {
      let number = 0;
      for await (const line of createInterface({ input: createReadStream(join(this.#folder, file)) })) {
        number += 1;
        if (!line || (run && !line.includes(run))) continue;
        const entry = parse(line);
        if (!entry) onDamage?.(`${join(this.#folder, file)}:${number}`);
        else if ((!run || entry.run === run) && entry.at >= from) yield entry;
      }
    }
  }

  async #append(entries: Entry[]): Promise<void> {
    if (entries.length === 0) return;
    const at = new Date().toISOString();
    const lines = entries.map(({ by, ...entry }) => {
      const stored = { format: FORMAT, at, ...entry, by: by && { via: by.via, id: by.id, name: by.name } };
      return `${JSON.stringify(redactDeep(stored, this.redact))}\n`;
    });
    this.#waiting ??= this.#nextWrite();
    const { batch, written } = this.#waiting;
    batch.month = at.slice(0, 7);
    batch.text += lines.join('');
    batch.mustSync ||= entries.some(
      ({ type }) => type === 'approval' || type === 'intent' || type === 'outcome',
    );
    await written;
  }

  #nextWrite(): { batch: Batch; written: Promise<void> } {
    const batch = { month: '', text: '', mustSync: false };
    const written = this.#lastWrite.then(() => {
      this.#waiting = undefined;
      return this.#write(batch);
    });
    this.#lastWrite = written.catch(() => undefined);
    return { batch, written };
  }

  async #write({ month, text, mustSync }: Batch): Promise<void> {
    const file = await this.#open(`${month}.jsonl`);
    try {
      const { size } = await file.stat();
      const { buffer } = await file.read(Buffer.from('\n'), 0, 1, Math.max(0, size - 1));
      // One write, so that workers don't interleave; and on a fresh line, so that a torn one spoils no other.
      const bytes = Buffer.from((String(buffer) === '\n' ? '' : '\n') + text);
      const { bytesWritten } = await file.write(bytes);
      if (bytesWritten < bytes.length) throw Object.assign(new Error('short write'), { code: 'ENOSPC' });
      if (mustSync) await file.datasync();
    } finally {
      await file.close();
    }
  }

  #open(name: string): Promise<FileHandle> {
    const openFile = (): Promise<FileHandle> => open(join(this.#folder, name), 'a+', 0o600);
    return openFile().catch(() => mkdir(this.#folder, { recursive: true, mode: 0o700 }).then(openFile));
  }
}

function parse(line: string): StoredEntry | undefined {
  try {
    return storedEntry.parse(JSON.parse(line));
  } catch {
    return undefined;
  }
}
