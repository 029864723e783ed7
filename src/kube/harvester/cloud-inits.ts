import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { conditionOf, conditions, metadata, strings } from '../objects.ts';

export const CLOUD_INITS = '/apis/node.harvesterhci.io/v1beta1/cloudinits';

const cloudInitSchema = z.object({
  metadata,
  spec: z.object({
    matchSelector: strings,
    filename: z.string(),
    contents: z.string(),
    paused: z.boolean().default(false),
  }),
  status: z.object({ rollouts: z.record(z.string(), z.object({ conditions })).default({}) }).prefault({}),
});
export type CloudInit = z.output<typeof cloudInitSchema>;

/** Nothing if the cluster has no such kind. */
export const listCloudInits = (api: KubeApi): Promise<CloudInit[] | undefined> =>
  api.listIfServed(CLOUD_INITS, cloudInitSchema);

export const getCloudInit = (api: KubeApi, name: string): Promise<CloudInit | undefined> =>
  api.get(`${CLOUD_INITS}/${name}`, cloudInitSchema);

export const createCloudInit = (api: KubeApi, name: string, spec: CloudInit['spec']): Promise<void> =>
  api.create(CLOUD_INITS, {
    apiVersion: 'node.harvesterhci.io/v1beta1',
    kind: 'CloudInit',
    metadata: { name },
    spec,
  });

/** What the node last reported. After an edit, that can still be about the old contents. */
export function rolloutOn({ status }: CloudInit, node: string): 'written' | 'absent' | 'pending' {
  const of = (type: string): string | undefined =>
    conditionOf({ status: status.rollouts[node] ?? { conditions: [] } }, type)?.status;
  if (of('Present') === 'False') return 'absent';
  return of('Applicable') === 'True' && of('Present') === 'True' && of('OutOfSync') === 'False'
    ? 'written'
    : 'pending';
}
