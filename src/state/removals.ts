import { type Stamp, stampSchema } from './stamp.ts';
import { StateFile, type StateFolder } from './state-file.ts';

/** Exists from `/node remove` until the node is brought back on purpose. */
export function removalOf(folder: StateFolder, cluster: string, node: string): StateFile<Stamp> {
  return new StateFile(folder, `removed/${cluster}/${node}`, stampSchema);
}
