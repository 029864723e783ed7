import { z } from 'zod';
import { stampSchema } from './stamp.ts';
import { StateFile, type StateFolder } from './state-file.ts';

const resetSchema = stampSchema.extend({
  /** Of the etcd cluster that the reset made. */
  clusterId: z.string(),
  /** The Nodes of the servers that still hold the old cluster's data. */
  pending: z.array(z.string()),
});
export type Reset = z.output<typeof resetSchema>;

/** Exists from `/etcd recover` or `/etcd restore` until every server has been rejoined. */
export function resetOf(folder: StateFolder, cluster: string): StateFile<Reset> {
  return new StateFile(folder, `resets/${cluster}`, resetSchema);
}
