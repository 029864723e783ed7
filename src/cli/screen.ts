import { formatDuration, printable, progressBar, truncate } from '../common/format.ts';
import { SECOND } from '../common/time.ts';
import type { Run } from '../runs/api/record.ts';
import { isSettled } from '../runs/api/status.ts';

const CLEAR_LINE = '\r\x1b[2K';
const WRAP = { off: '\x1b[?7l', on: '\x1b[?7h' };

/** How far a run has come and what it is doing, as on its card in Discord. */
export function statusLine(run: Run, now: number): string {
  const phase = run.phases.at(-1);
  const steps = (phase?.trouble ? phase.recovery : phase?.steps) ?? [];
  const rowsDone = run.board?.filter((row) =>
    run.phases.some(({ id, status }) => id === row.phase && status === 'finished'),
  );
  const total = run.board?.length ?? steps.length;
  const bar = total > 0 && progressBar((rowsDone ?? steps.filter(isSettled)).length, total);
  const doing = run.activity ?? steps.find(({ status }) => status === 'started')?.title ?? run.title;
  return [bar, formatDuration(Math.max(SECOND, now - run.createdAt)), doing].filter(Boolean).join(' · ');
}

/** Standard error: lines that stay, and on a terminal, a last line that is redrawn. */
export class Screen {
  readonly #canRedraw = process.stderr.isTTY && process.env.TERM !== 'dumb';
  #hasStatus = false;

  constructor() {
    // The terminal has closed, and the run must still be cancelled and put back.
    process.stderr.on('error', () => undefined);
  }

  tell(text: string): void {
    this.clearStatus();
    process.stderr.write(`${printable(text)}\n`);
  }

  showStatus(text: string): void {
    if (!this.#canRedraw) return;
    const line = truncate(printable(text).replace(/\s+/g, ' '), (process.stderr.columns || 80) - 1);
    // Wide characters could still make it wrap, and then it couldn't be wiped.
    process.stderr.write(`${CLEAR_LINE}${WRAP.off}${line}${WRAP.on}`);
    this.#hasStatus = true;
  }

  clearStatus(): void {
    if (this.#hasStatus) process.stderr.write(CLEAR_LINE);
    this.#hasStatus = false;
  }
}
