import { OutcomeUnknown } from '../common/errors.ts';
import type { ProgramResult } from '../common/program.ts';
import type { SshClient } from './client.ts';
import { type Script, sh } from './shell.ts';

export interface Change {
  /** A change with this id happens at most once on a machine. */
  id: string;
  /** A machine that has seen a higher number refuses the change. */
  fence: number;
  script: Script;
  timeoutMs: number;
  signal?: AbortSignal;
}

export type ChangeTarget = Pick<SshClient, 'name' | 'output'> & {
  paths: Pick<SshClient['paths'], 'slipway'>;
};

const MARKERS_KEPT_DAYS = 90;
const MOST_OUTPUT_BYTES = 65536;

/** Holds the machine's lock while it runs, and leaves `<marker>.begun`, `.log` and `.exit`. */
function underLock({ id, fence, script }: Change): Script {
  return sh`
    marker=${`markers/${id}`}
    if [ ${fence} -lt "$(cat fence 2>/dev/null || echo 0)" ]; then : > "$marker".fenced-${fence}; exit; fi
    echo ${fence} > fence.new && mv fence.new fence || exit
    [ -e "$marker.begun" ] && exit
    : > "$marker.begun" && sync fence "$marker.begun" markers || exit
    sh -ec ${script.text} > "$marker.log" 2>&1
    echo $? > "$marker.new" && sync "$marker.new" && mv "$marker.new" "$marker.exit"`;
}

/**
 * Carries out a change so that it survives the SSH connection and the bot. Calling it again with the same id
 * is safe: that waits for the first to finish and reads its outcome. A non-zero exit is returned, not thrown.
 */
export async function applyChange(machine: ChangeTarget, change: Change): Promise<ProgramResult> {
  const marker = `markers/${change.id}`;
  const output = await machine.output(
    'Starting a change',
    sh`
      set -e
      mkdir -p ${machine.paths.slipway}/markers
      chmod 700 ${machine.paths.slipway}
      cd ${machine.paths.slipway}
      find markers -type f -mtime +${MARKERS_KEPT_DAYS} -exec rm -f {} +
      setsid -w flock -o lock sh -c ${underLock(change).text} > /dev/null 2> last-error.log || true
      if [ -e ${marker}.fenced-${change.fence} ]; then echo fenced
      elif [ -e ${marker}.exit ]; then cat ${marker}.exit; tail -c ${MOST_OUTPUT_BYTES} ${marker}.log
      elif [ -e ${marker}.begun ]; then echo interrupted
      else cat last-error.log >&2; exit 1
      fi`,
    { ...change, change: change.script },
  );
  const [status = '', ...log] = output.split('\n');
  if (/^\d+$/.test(status)) return { code: Number(status), stdout: log.join('\n'), stderr: '' };
  throw new OutcomeUnknown(
    status === 'fenced'
      ? `${machine.name} has taken a newer change than this one, from another worker or another Slipway.`
      : `A change began on ${machine.name} and never finished. The machine may have restarted in the middle of it.`,
  );
}

export async function hasChangeBegun(machine: ChangeTarget, id: string): Promise<boolean> {
  const marker = `${machine.paths.slipway}/markers/${id}.begun`;
  return (await machine.output('Reading a marker', sh`if [ -e ${marker} ]; then echo yes; fi`)) !== '';
}

export const logOfChange = (machine: ChangeTarget, id: string): string =>
  `${machine.paths.slipway}/markers/${id}.log`;
