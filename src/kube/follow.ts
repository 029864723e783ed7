import { z } from 'zod';
import { pause, SECOND, withTimeLimit } from '../common/time.ts';
import type { KubeApi } from './api.ts';

const event = z.object({ type: z.string(), object: z.unknown() });

/** Short, so that a watch on a server that died without a word is soon replaced. */
const WATCH_SECONDS = 20;
const RELIST_AFTER_MS = 500;

export interface Following<T> {
  path: string;
  schema: z.ZodType<T>;
  query?: Record<string, string>;
  signal: AbortSignal;
  /** Called with everything that exists, by UID, after each change. */
  onChange(items: ReadonlyMap<string, T>): void;
}

/** Lists, watches, and lists again whenever the watch ends, until the signal aborts. Never throws. */
export async function follow<T extends { metadata: { uid: string } }>(
  api: KubeApi,
  { path, schema, query, signal, onChange }: Following<T>,
): Promise<void> {
  while (!signal.aborted) {
    try {
      const { items, version } = await api.snapshot(path, schema, { query, signal });
      const known = new Map(items.map((item) => [item.metadata.uid, item]));
      onChange(known);
      const watch = {
        ...query,
        watch: 'true',
        resourceVersion: version,
        timeoutSeconds: String(WATCH_SECONDS),
      };
      await withTimeLimit((WATCH_SECONDS + 5) * SECOND, signal, async (limit) => {
        for await (const line of api.stream(path, watch, limit)) {
          const { type, object } = event.parse(JSON.parse(line));
          if (type === 'ERROR') return;
          const item = schema.parse(object);
          if (type === 'DELETED') known.delete(item.metadata.uid);
          else known.set(item.metadata.uid, item);
          onChange(known);
        }
      });
    } catch {
      // The API is away or the version has expired. The caller's own deadline decides when to give up.
    }
    await pause(RELIST_AFTER_MS, signal);
  }
}
