import { closeSync, mkdirSync, openSync, writeSync } from 'node:fs';
import { dirname } from 'node:path';
import { z } from 'zod';
import { formatBytes, lastLines, printable } from '../common/format.ts';
import type { Redact } from '../common/redact.ts';

// From Nix's `src/libutil/logging.hh`.
const ACTIVITY = { copyPaths: 103, builds: 104, build: 105 };
const RESULT = { buildLogLine: 101, progress: 105 };
const INFO_LEVEL = 3;

const message = z.object({
  action: z.string(),
  id: z.number().optional(),
  type: z.number().optional(),
  level: z.number().optional(),
  msg: z.string().optional(),
  text: z.string().optional(),
  fields: z.array(z.union([z.string(), z.number()])).default([]),
});

const TAIL_LINES = 12;
const MOST_FILE_BYTES = 256 * 1024 * 1024;

function parse(line: string): z.output<typeof message> | undefined {
  try {
    return line.startsWith('@nix ') ? message.parse(JSON.parse(line.slice(5))) : undefined;
  } catch {
    return undefined;
  }
}

/** Turns Nix's `internal-json` log into a file for people and a line of progress, in flat memory. */
export class BuildLog {
  #file?: number;
  #bytes = 0;
  #unwritten = '';
  readonly #tail: string[] = [];
  #building = '';
  readonly #counters = new Map<number | undefined, { verb: string; text?: string }>();

  constructor(
    path: string,
    private readonly redact: Redact,
    private readonly onProgress: (text: string) => void,
  ) {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    this.#file = openSync(path, 'w', 0o600);
  }

  readonly add = (line: string): void => {
    const event = parse(line);
    if (!event) this.#write(line);
    else if (event.action === 'msg' && (event.level ?? 0) <= INFO_LEVEL) this.#write(event.msg ?? '');
    else if (event.action === 'start') this.#start(event);
    else if (event.action === 'result' && event.type === RESULT.buildLogLine)
      this.#write(String(event.fields[0]));
    else if (event.action === 'result' && event.type === RESULT.progress) this.#count(event);
  };

  get tail(): string {
    return lastLines(this.#tail.join('\n'), TAIL_LINES).replace(/\/[\w./-]*\/[a-z0-9]{32}-/g, '');
  }

  close(): void {
    this.#flush();
    if (this.#file !== undefined) closeSync(this.#file);
    this.#file = undefined;
  }

  #start({ id, type, text, level = 0, fields }: z.output<typeof message>): void {
    if (type === ACTIVITY.builds) this.#counters.set(id, { verb: 'built' });
    if (type === ACTIVITY.copyPaths) this.#counters.set(id, { verb: 'fetched' });
    if (type === ACTIVITY.build) this.#building = String(fields[0]).replace(/^.*\/\w{32}-|\.drv$/g, '');
    if (text && level <= INFO_LEVEL) this.#write(text);
    if (type === ACTIVITY.build) this.#report();
  }

  #count({ id, fields: [finished, expected] }: z.output<typeof message>): void {
    const counter = this.#counters.get(id);
    if (!counter || !expected) return;
    counter.text = `${finished}/${expected} ${counter.verb}`;
    this.#report();
  }

  #report(): void {
    const counts = [...this.#counters.values()].map(({ text }) => text);
    this.onProgress([...counts, this.#building].filter(Boolean).join(' · '));
  }

  #write(raw: string): void {
    const text = this.redact(printable(raw));
    // The echo of a failure in everything that depends on it would push the cause off a phone's screen.
    if (!/dependencies of derivation|will be (built|fetched)|^ {2}\/\S+$/.test(text)) {
      this.#tail.push(text);
      if (this.#tail.length > TAIL_LINES) this.#tail.shift();
    }
    // Lines come by the hundred in each read from the pipe, and go to the disk together.
    if (!this.#unwritten) queueMicrotask(() => this.#flush());
    this.#unwritten += `${text}\n`;
  }

  #flush(): void {
    const text = this.#unwritten;
    this.#unwritten = '';
    if (!text || this.#file === undefined || this.#bytes > MOST_FILE_BYTES) return;
    try {
      this.#bytes += writeSync(this.#file, text);
      if (this.#bytes > MOST_FILE_BYTES)
        writeSync(this.#file, `[The log stops here, at its limit of ${formatBytes(MOST_FILE_BYTES)}]\n`);
    } catch {
      // A full disk costs the attachment, not the build: the last lines are in memory.
      this.close();
    }
  }
}
