import type { Metadata, Node } from '../cluster/resources.ts';

export const HARVESTER = '/apis/harvesterhci.io/v1beta1';

/** `namespace/name`, as controllers key their queues. */
export const keyOf = ({ metadata: { namespace, name } }: { metadata: Metadata }): string =>
  `${namespace}/${name}`;

export const podPath = ({ namespace, name }: Pick<Metadata, 'namespace' | 'name'>): string =>
  `/api/v1/namespaces/${namespace}/pods/${name}`;

export const isWitness = ({ metadata }: Node): boolean =>
  'node-role.harvesterhci.io/witness' in metadata.labels;
