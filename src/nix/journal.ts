import { z } from 'zod';
import { printable } from '../common/format.ts';
import { SECOND } from '../common/time.ts';
import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';

// A guest's console, as its host's journal has it: all of its boots in a row, with a terminal's codes.

/** The moment before a restart. The unit's run of that time goes on logging for a while after it. */
export interface JournalMark {
  at: number;
  invocationId: string;
}

const MOST_ENTRIES = 1500;
const MOST_ERRORS = 8;
const LAST_LINES = 12;

const entrySchema = z.object({
  // Bytes if it has a control code, and null if it is very long.
  MESSAGE: z
    .union([z.string(), z.array(z.number()).transform((bytes) => Buffer.from(bytes).toString())])
    .catch(''),
  _SYSTEMD_INVOCATION_ID: z.string().optional(),
  INVOCATION_ID: z.string().optional(),
});

/** With no mark, it is the unit's latest run. systemd's own lines name a run in another field than the guest's do. */
export function linesOfBoot(json: string, mark?: Pick<JournalMark, 'invocationId'>): string[] {
  const entries = json
    .split('\n')
    .filter(Boolean)
    .map((line) => entrySchema.parse(JSON.parse(line)))
    .map(({ MESSAGE, INVOCATION_ID, _SYSTEMD_INVOCATION_ID }) => ({
      text: MESSAGE,
      run: INVOCATION_ID ?? _SYSTEMD_INVOCATION_ID,
    }));
  const latest = entries.findLast(({ run }) => run)?.run;
  const lastOfEarlier = entries.findLastIndex(
    ({ run }) => run && (mark ? run === mark.invocationId : run !== latest),
  );
  return entries
    .slice(lastOfEarlier + 1)
    .flatMap(({ text }) => text.split('\n'))
    .flatMap(
      (line) =>
        line
          .split('\r')
          .map((drawn) => printable(drawn).trim())
          .findLast(Boolean) ?? [],
    );
}

export async function readBootLog(host: SshClient, unit: string, mark?: JournalMark): Promise<string[]> {
  const since = mark ? [`--since=@${Math.floor(mark.at / SECOND)}`] : [];
  const fields = '--output-fields=MESSAGE,INVOCATION_ID,_SYSTEMD_INVOCATION_ID';
  const script = sh`journalctl --unit=${unit} --lines=${MOST_ENTRIES} --no-pager --output=json ${[fields, ...since]}`;
  return linesOfBoot(await host.output('Reading the journal', script), mark);
}

const ERROR = /\b(error|errors|failed|failure|fatal|panic|cannot|could not|unable to|masked)\b|\b[EF]\d{4} /i;
/** The kernel and the firmware report harmless failures at every boot. */
const ROUTINE =
  /^\[\s*\d+\.\d+\] (?!\S+\[\d+\]: |.*(panic|Out of memory|I\/O error))|level=(info|debug)|\bI\d{4} /;

/** What to quote of a boot that failed: its latest errors, each once. A login prompt or a retry loop would bury them. */
export function excerptOf(lines: string[]): { kind: 'errors' | 'end'; lines: string[] } {
  const errors = new Map(
    lines
      .filter((line) => ERROR.test(line) && !ROUTINE.test(line))
      .map((line) => [line.replace(/[\d\s]+/g, ''), line]),
  );
  return errors.size > 0
    ? { kind: 'errors', lines: [...errors.values()].slice(-MOST_ERRORS) }
    : { kind: 'end', lines: lines.slice(-LAST_LINES) };
}

/** systemd's own reports say that something failed, and never why. */
const AFTERMATH =
  /Failed to start|Failed with result|Main process exited|Dependency failed|Scheduled restart/;

/** Of an excerpt's errors, the one to quote, without its time, process and level. */
export function tellingLine(errors: string[]): string {
  const line = errors.findLast((one) => !AFTERMATH.test(one)) ?? errors.at(-1) ?? '';
  const message = /\bmsg="((?:\\.|[^"\\])+)"/.exec(line)?.[1]?.replace(/\\(.)/g, '$1');
  return message ?? line.replace(/^(\[\s*\d+\.\d+\] )?(\S+\[\d+\]: )?/, '');
}
