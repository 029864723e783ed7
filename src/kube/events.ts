import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { metadata } from './objects.ts';

const eventSchema = z
  .object({
    metadata,
    reason: z.string().default(''),
    message: z.string().default(''),
    involvedObject: z.object({ kind: z.string().default(''), name: z.string().default('') }),
    source: z.object({ host: z.string().optional() }).prefault({}),
    lastTimestamp: z.string().nullish(),
    series: z.object({ lastObservedTime: z.string() }).nullish(),
  })
  .transform(({ metadata: own, reason, message, involvedObject, source, series, lastTimestamp }) => ({
    ...involvedObject,
    namespace: own.namespace,
    reason,
    message,
    host: source.host,
    at: Date.parse(series?.lastObservedTime ?? lastTimestamp ?? own.creationTimestamp ?? ''),
  }));

/** `kind` and `name` are those of the object that it is about. */
export type Warning = z.output<typeof eventSchema>;

/** The latest first. An event that names no object tells nobody what to look at, and is left out. */
export async function listWarnings(api: KubeApi, namespace?: string): Promise<Warning[]> {
  const path = namespace ? `/api/v1/namespaces/${namespace}/events` : '/api/v1/events';
  const events = await api.list(path, eventSchema, { query: { fieldSelector: 'type=Warning' } });
  return events.filter(({ name }) => name).sort((a, b) => b.at - a.at);
}
