import { z } from 'zod';
import { StateFile, type StateFolder } from './state-file.ts';

const freezeSchema = z.object({ by: z.string(), at: z.string(), reason: z.string() });

export function freezeOf(folder: StateFolder, cluster: string): StateFile<z.output<typeof freezeSchema>> {
  return new StateFile(folder, `frozen/${cluster}`, freezeSchema);
}
