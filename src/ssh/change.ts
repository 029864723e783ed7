import { OutcomeUnknown, Unreachable } from '../common/errors.ts';
import { formatDuration, lastLines } from '../common/format.ts';
import type { ProgramResult } from '../common/program.ts';
import { SECOND } from '../common/time.ts';
import type { SshClient } from './client.ts';
import { type Script, sh } from './shell.ts';

export interface Change {
  /**
   * A change with the ticket's id happens at most once on a machine, and a machine that has seen a higher fencing
   * number refuses it. Called once the machine's clock has been read, with the number that it has.
   */
  ticket(above: number): Promise<{ id: string; fence: number }>;
  /** The machine refuses the change if it could not begin this soon after the ticket. */
  startWithinMs: number;
  script: Script;
  /** The script's standard input. Unlike the script, it shows in no process list and no journal. */
  input?: string;
  /** The machine ends the change after this long. */
  timeoutMs: number;
  signal?: AbortSignal;
}

export type ChangeTarget = Pick<SshClient, 'name' | 'output'> & {
  paths: Pick<SshClient['paths'], 'slipway'>;
};

const MARKERS_KEPT_DAYS = 90;
const MOST_OUTPUT_BYTES = 65536;
const LOCK_WAIT_S = 2;
const KILL_AFTER_S = 10;
const REPLY_WITHIN_MS = 30 * SECOND;

const seconds = (ms: number): number => Math.ceil(ms / SECOND);

/** Holds the machine's lock while it runs, and leaves `<marker>.begun`, `.log` and `.exit`. */
function underLock({ script, timeoutMs }: Change, marker: string, fence: number, notAfter: number): Script {
  return sh`
    marker=${marker}
    if [ ${fence} -lt "$(cat fence 2>/dev/null || echo 0)" ]; then : > "$marker".fenced-${fence}; exit; fi
    echo ${fence} > fence.new && mv fence.new fence || exit
    [ -e "$marker.begun" ] && exit
    began=$(date +%s)
    [ "$began" -lt ${notAfter} ] || exit
    : > "$marker.begun" && sync fence "$marker.begun" markers || exit
    timeout -k ${KILL_AFTER_S} ${seconds(timeoutMs)} sh -ec ${script.text} > "$marker.log" 2>&1
    code=$?
    [ $code = 0 ] || [ $(($(date +%s) - began)) -lt ${seconds(timeoutMs)} ] || code=overdue
    echo $code > "$marker.new" && sync "$marker.new" && mv "$marker.new" "$marker.exit"`;
}

/**
 * Carries out a change so that it survives the SSH connection and the bot. Calling it again with the same id
 * is safe: that waits for the first to finish and reads its outcome. A non-zero exit is returned, not thrown.
 * It never queues behind another change, since by its turn its checks would be stale, or its run over.
 */
export async function applyChange(machine: ChangeTarget, change: Change): Promise<ProgramResult> {
  const { signal, timeoutMs } = change;
  const read = sh`date +%s; cat ${machine.paths.slipway}/fence 2> /dev/null || true`;
  const [now = 0, seen] = (await machine.output('Reading the clock', read, { signal }))
    .split('\n')
    .map(Number);
  const { id, fence } = await change.ticket(seen && Number.isSafeInteger(seen) ? seen : 0);
  const marker = `markers/${id}`;
  const locked = underLock(change, marker, fence, now + Math.floor(change.startWithinMs / SECOND));
  const output = await machine.output(
    'Starting a change',
    sh`
      set -e
      mkdir -p ${machine.paths.slipway}/markers
      chmod 700 ${machine.paths.slipway}
      cd ${machine.paths.slipway}
      find markers -type f -mtime +${MARKERS_KEPT_DAYS} -exec rm -f {} +
      printf %s ${change.input ?? ''} | setsid -w flock -w ${LOCK_WAIT_S} -o lock sh -c ${locked.text} > /dev/null 2> last-error.log || true
      if [ -e ${marker}.begun ] && [ ! -e ${marker}.exit ]; then flock lock true; fi
      if [ -e ${marker}.fenced-${fence} ]; then echo fenced
      elif [ -e ${marker}.exit ]; then cat ${marker}.exit; tail -c ${MOST_OUTPUT_BYTES} ${marker}.log
      elif [ -e ${marker}.begun ]; then echo interrupted
      elif [ -s last-error.log ]; then cat last-error.log >&2; exit 1
      else echo busy
      fi`,
    { signal, timeoutMs: timeoutMs + REPLY_WITHIN_MS, change: change.script },
  );
  const [status = '', ...log] = output.split('\n');
  if (/^\d+$/.test(status)) return { code: Number(status), stdout: log.join('\n'), stderr: '' };
  if (status === 'busy')
    throw new Unreachable(`${machine.name} did not start the change in time: another may hold its lock`);
  if (status === 'overdue') {
    throw new OutcomeUnknown(
      `A change on ${machine.name} was still running after ${formatDuration(timeoutMs)}, and was ended halfway.`,
      { details: [{ code: lastLines(log.join('\n'), 8) || '(no output)' }] },
    );
  }
  throw new OutcomeUnknown(
    status === 'fenced'
      ? `${machine.name} has taken a newer change than this one, from another worker or another Slipway.`
      : `A change began on ${machine.name} and never finished. The machine may have restarted in the middle of it.`,
  );
}

export async function hasChangeBegun(machine: ChangeTarget, id: string): Promise<boolean> {
  const marker = `${machine.paths.slipway}/markers/${id}.begun`;
  return (await machine.output('Reading a marker', sh`if [ -e ${marker} ]; then echo yes; fi`)) === 'yes\n';
}

export const logOfChange = (machine: ChangeTarget, id: string): string =>
  `${machine.paths.slipway}/markers/${id}.log`;
