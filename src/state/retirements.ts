import { type Stamp, stampSchema } from './stamp.ts';
import { StateFile, type StateFolder } from './state-file.ts';

/** Exists once `/host install` has erased a single-node cluster, until a cluster of that name answers again. */
export function retirementOf(folder: StateFolder, cluster: string): StateFile<Stamp> {
  return new StateFile(folder, `retired/${cluster}`, stampSchema);
}
