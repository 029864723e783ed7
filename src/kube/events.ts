import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { metadata } from './objects.ts';

const eventSchema = z
  .object({
    metadata,
    reason: z.string().default(''),
    message: z.string().default(''),
    involvedObject: z.object({
      kind: z.string().default(''),
      name: z.string().default(''),
      uid: z.string().optional(),
    }),
    type: z.string().default('Normal'),
    source: z.object({ host: z.string().optional() }).prefault({}),
    lastTimestamp: z.string().nullish(),
    series: z.object({ lastObservedTime: z.string() }).nullish(),
  })
  .transform(({ metadata: own, type, reason, message, involvedObject, source, series, lastTimestamp }) => ({
    ...involvedObject,
    namespace: own.namespace,
    isWarning: type === 'Warning',
    reason,
    message,
    host: source.host,
    at: Date.parse(series?.lastObservedTime ?? lastTimestamp ?? own.creationTimestamp ?? ''),
  }));

/** `kind`, `name` and `uid` are those of the object that it is about. */
export type KubeEvent = z.output<typeof eventSchema>;

/** The latest first. An event that names no object tells nobody what to look at, and is left out. */
export async function listEvents(api: KubeApi, namespace?: string, fieldSelector = ''): Promise<KubeEvent[]> {
  const path = namespace ? `/api/v1/namespaces/${namespace}/events` : '/api/v1/events';
  const events = await api.list(path, eventSchema, { query: { fieldSelector } });
  return events.filter(({ name }) => name).sort((a, b) => b.at - a.at);
}

export const listWarnings = (api: KubeApi, namespace?: string): Promise<KubeEvent[]> =>
  listEvents(api, namespace, 'type=Warning');
