import { z } from 'zod';
import { printable } from '../../src/common/format.ts';
import { MINUTE } from '../../src/common/time.ts';
import type { StoredEntry } from '../../src/state/journal.ts';
import { saveAttachment } from '../../src/state/run-folders.ts';
import type { Context, World } from '../world.ts';

const remoteCall = z.object({ system: z.string(), target: z.string(), changes: z.boolean() });

/** A run's journal entries, less the commands that only looked: `slipway audit` has those. */
export async function timelineOf(
  world: World,
  { id, createdAt }: { id: string; createdAt?: number },
  onDamage?: (problem: string) => void,
): Promise<StoredEntry[]> {
  const entries: StoredEntry[] = [];
  for await (const entry of world.journal.read(
    {
      run: id,
      since: createdAt ? new Date(createdAt - MINUTE) : undefined,
    },
    onDamage,
  )) {
    const call = remoteCall.safeParse(entry.details).data;
    if (call?.system !== 'ssh' || call.changes) entries.push(entry);
  }
  return entries;
}

function describe({ at, type, text, by, details }: StoredEntry): string {
  const call = remoteCall.safeParse(details).data;
  const head = [
    at.replace('T', ' ').slice(0, 19),
    type,
    by && `by ${by.name}`,
    call && `${call.system} ${call.target}`,
  ]
    .filter(Boolean)
    .join(' ');
  const body = typeof details === 'string' ? `${text}\n${details}` : text;
  return `${head}\n${printable(body).replace(/^[ \t]*/gm, '  ')}\n`;
}

/** Returns the name of the file, to attach. */
export async function saveTimeline({ folder }: Context, entries: StoredEntry[]): Promise<string> {
  await saveAttachment(folder(), 'timeline.txt', `Times are UTC.\n\n${entries.map(describe).join('\n')}`);
  return 'timeline.txt';
}
