import { type Stamp, stampSchema } from './stamp.ts';
import { StateFile, type StateFolder } from './state-file.ts';

/** Exists from `/node remove` until the node is brought back on purpose. */
export function removalOf(folder: StateFolder, cluster: string, node: string): StateFile<Stamp> {
  return new StateFile(folder, `removed/${cluster}/${node}`, stampSchema);
}

/** One whose record is damaged stays in, so that it is still watched, and still stopped for a reset. */
export async function withoutRemoved<T extends { node: string }>(
  folder: StateFolder,
  cluster: string,
  machines: T[],
): Promise<T[]> {
  const removals = await Promise.all(
    machines.map(({ node }) => removalOf(folder, cluster, node).readIfIntact()),
  );
  return machines.filter((_, index) => !removals[index]);
}
