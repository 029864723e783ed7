import { z } from 'zod';
import { StateFile, type StateFolder } from './state-file.ts';

const approval = z.object({ key: z.string(), replaces: z.array(z.string()) });

/** The host key that an admin approved after an install, and the keys that it takes the place of. */
export function approvedKeyOf(folder: StateFolder, machine: string): StateFile<z.output<typeof approval>> {
  return new StateFile(folder, `host-keys/${encodeURIComponent(machine)}`, approval);
}
