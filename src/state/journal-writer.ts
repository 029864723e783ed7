import { type FileHandle, mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { causeOf } from './writable.ts';

/** Of what could not be written. Past this the oldest is dropped, and only the log has it. */
const MOST_HELD_BYTES = 8 * 1024 * 1024;
const NEWLINE = Buffer.from('\n');

/** Appends lines to this month's file. What the disk refuses is held, and goes first in the next write. */
export class JournalWriter {
  #unwritten: Buffer[] = [];
  #mustSync = false;
  /** The first unwritten line was cut short after `written` bytes, and the file then had this size. */
  #torn?: { path: string; size: number; written: number };
  /** What comes in during the write under way goes out together, under one sync. */
  #nextWrite?: Promise<string | undefined>;
  #lastWrite: Promise<unknown> = Promise.resolve();

  constructor(private readonly folder: string) {}

  /** Returns why not, if the lines are not in the file. With none, it only tries the file. */
  append(lines: string[], mustSync = false): Promise<string | undefined> {
    this.#unwritten.push(...lines.map((line) => Buffer.from(`${line}\n`)));
    this.#mustSync ||= mustSync;
    this.#nextWrite ??= this.#lastWrite.then(async () => {
      this.#nextWrite = undefined;
      const path = join(this.folder, `${new Date().toISOString().slice(0, 7)}.jsonl`);
      try {
        await this.#write(path);
        return undefined;
      } catch (error) {
        this.#dropOldest();
        return `Can't write the audit journal ${path}: ${causeOf(error)}.`;
      }
    });
    this.#lastWrite = this.#nextWrite;
    return this.#nextWrite;
  }

  get isBehind(): boolean {
    return this.#unwritten.length > 0;
  }

  async #write(path: string): Promise<void> {
    const file = await this.#open(path);
    try {
      if (!this.isBehind) return;
      const { size } = await file.stat();
      const { buffer: last } = await file.read(Buffer.from(NEWLINE), 0, 1, Math.max(0, size - 1));
      const skipped = this.#torn?.path === path && this.#torn.size === size ? this.#torn.written : 0;
      // One write, so that workers don't interleave; and on a fresh line, so that a torn one spoils no other.
      const lead = skipped > 0 || last.equals(NEWLINE) ? Buffer.alloc(0) : NEWLINE;
      const bytes = Buffer.concat([lead, ...this.#unwritten]).subarray(skipped);
      const mustSync = this.#mustSync;
      const { bytesWritten } = await file.write(bytes);
      const written = this.#forget(skipped + bytesWritten - lead.length);
      this.#torn = { path, size: size + bytesWritten, written };
      if (bytesWritten < bytes.length) throw Object.assign(new Error('short write'), { code: 'ENOSPC' });
      this.#mustSync &&= this.isBehind;
      if (mustSync) await file.datasync();
    } finally {
      await file.close();
    }
  }

  /** Forgets the lines that lie whole within these bytes, and returns how many bytes are left over. */
  #forget(bytes: number): number {
    let left = bytes;
    for (let [line] = this.#unwritten; line && line.length <= left; [line] = this.#unwritten) {
      left -= line.length;
      this.#unwritten.shift();
    }
    return left;
  }

  #dropOldest(): void {
    const excess = this.#unwritten.reduce((sum, { length }) => sum + length, -MOST_HELD_BYTES);
    if (excess <= 0) return;
    this.#forget(excess);
    this.#torn = undefined;
  }

  #open(path: string): Promise<FileHandle> {
    const openFile = (): Promise<FileHandle> => open(path, 'a+', 0o600);
    return openFile().catch(() => mkdir(this.folder, { recursive: true, mode: 0o700 }).then(openFile));
  }
}
