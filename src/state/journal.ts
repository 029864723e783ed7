import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { codeOf } from '../common/errors.ts';
import { MOST_BYTES, OverLimit, requireModest, tooLarge } from '../common/file-limits.ts';
import type { Log } from '../common/log.ts';
import { type Redact, redactDeep } from '../common/redact.ts';
import type { Actor } from '../policy/roles.ts';
import { linesOf } from './journal-file.ts';
import { JournalWriter } from './journal-writer.ts';
import { causeOf } from './writable.ts';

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
  /** Of the run's record in Redis, once this had happened. */
  revision?: number;
}

const storedEntry = z.looseObject({
  format: z.number(),
  at: z.string(),
  type: z.string(),
  text: z.string().default(''),
  run: z.string().optional(),
  cluster: z.string().optional(),
  by: z.looseObject({ name: z.string() }).optional(),
  revision: z.number().optional(),
});
export type StoredEntry = z.output<typeof storedEntry>;

export const positionSchema = z.object({ file: z.string(), offset: z.number(), line: z.number() });
/** How far the journal has been read. */
export type Position = z.output<typeof positionSchema>;

export interface Filter {
  run?: string;
  since?: Date;
  /** Reading starts here, and moves it on past each whole line. */
  position?: Position;
}

/** JSON Lines in the state folder, a file for each month. Slipway only ever appends, and deletes nothing. */
export class Journal {
  readonly #folder: string;
  readonly #writer: JournalWriter;

  constructor(
    stateDir: string,
    private readonly redact: Redact,
    private readonly log: Log,
  ) {
    this.#folder = join(stateDir, 'journal');
    this.#writer = new JournalWriter(this.#folder);
  }

  /** Never fails, since a full disk must not stop a rollback. The entries then go to the log, and are written later. */
  async record(...entries: Entry[]): Promise<void> {
    if (entries.length === 0) return;
    const at = new Date().toISOString();
    const lines = entries.map(({ by, ...entry }) => {
      const stored = { format: FORMAT, at, ...entry, by: by && { via: by.via, id: by.id, name: by.name } };
      return JSON.stringify(redactDeep(stored, this.redact));
    });
    const mustSync = entries.some(
      ({ type }) => type === 'approval' || type === 'intent' || type === 'outcome',
    );
    const problem = await this.#writer.append(lines, mustSync);
    if (problem) this.log.error({ entries }, problem);
  }

  /** Writes whatever is overdue. Returns why not, if the journal takes no entries. */
  flush(): Promise<string | undefined> {
    return this.#writer.append([]);
  }

  get isBehind(): boolean {
    return this.#writer.isBehind;
  }

  /** Oldest first. What can't be read is skipped, and `onDamage` gets a sentence that names it. */
  async *read(filter: Filter = {}, onDamage?: (problem: string) => void): AsyncGenerator<StoredEntry> {
    const from = filter.since?.toISOString() ?? '';
    const position = filter.position ?? { file: '', offset: 0, line: 0 };
    const names = await readdir(this.#folder).catch((error) => {
      if (codeOf(error) !== 'ENOENT') onDamage?.(`Can't read ${this.#folder}: ${causeOf(error)}.`);
      return [];
    });
    const isWanted = (name: string): boolean =>
      /^\d{4}-\d\d.*\.jsonl$/.test(name) && name >= from.slice(0, 7) && name >= position.file;
    for (const file of names.filter(isWanted).sort()) {
      const path = join(this.#folder, file);
      try {
        const isCut = file === position.file && (await stat(path)).size < position.offset;
        if (file !== position.file || isCut) Object.assign(position, { file, offset: 0, line: 0 });
        for await (const { bytes, end } of linesOf(path, position.offset)) {
          if (end === undefined && filter.position) break;
          Object.assign(position, { offset: end, line: position.line + 1 });
          if (bytes?.length === 0 || (filter.run && bytes && !bytes.includes(filter.run))) continue;
          const entry = parse(bytes);
          if (typeof entry === 'string') onDamage?.(`${path}:${position.line}: ${entry}`);
          else if ((!filter.run || entry.run === filter.run) && entry.at >= from) yield entry;
        }
      } catch (error) {
        onDamage?.(`Can't read ${path}: ${causeOf(error)}.`);
      }
    }
  }
}

/** The entry, or why the line is skipped. */
function parse(bytes: Buffer | undefined): StoredEntry | string {
  try {
    if (!bytes) throw tooLarge(MOST_BYTES.journalLine);
    const stored = JSON.parse(bytes.toString());
    requireModest(stored);
    return storedEntry.parse(stored);
  } catch (error) {
    return `skipped a damaged line${error instanceof OverLimit ? `: ${error.message}` : ''}`;
  }
}
