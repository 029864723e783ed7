import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { type Metadata, metadata } from './objects.ts';

export async function listNamespaces(api: KubeApi): Promise<Metadata[]> {
  return (await api.list('/api/v1/namespaces', z.object({ metadata }))).map((one) => one.metadata);
}
