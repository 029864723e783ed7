import { z } from 'zod';
import { pause, SECOND, withTimeLimit } from '../common/time.ts';
import type { KubeApi } from './api.ts';

const event = z.object({ type: z.string(), object: z.unknown() });

/** Short, so that a watch on a server that died without a word is soon replaced. */
const WATCH_SECONDS = 20;
const RELIST_AFTER_MS = 500;

type Followed = { metadata: { uid: string; resourceVersion?: string } };

export interface Following<T> {
  path: string;
  schema: z.ZodType<T>;
  query?: Record<string, string>;
  signal: AbortSignal;
  /** Called after each change with everything that exists, by UID, and with those that are new or different. */
  onChange(items: ReadonlyMap<string, T>, changed: T[]): void;
}

/** Applies one watch's events. Returns the version to go on from, or nothing if only a new list will do. */
async function watchOnce<T extends Followed>(
  api: KubeApi,
  { path, schema, query, signal, onChange }: Following<T>,
  known: Map<string, T>,
  from: string,
): Promise<string | undefined> {
  const startedAt = Date.now();
  const watch = { ...query, watch: 'true', resourceVersion: from, timeoutSeconds: String(WATCH_SECONDS) };
  return await withTimeLimit((WATCH_SECONDS + 5) * SECOND, signal, async (limit) => {
    let version = from;
    for await (const line of api.stream(path, watch, limit)) {
      const { type, object } = event.parse(JSON.parse(line));
      if (type === 'ERROR') return undefined;
      const item = schema.parse(object);
      if (type === 'DELETED') known.delete(item.metadata.uid);
      else known.set(item.metadata.uid, item);
      version = item.metadata.resourceVersion ?? version;
      onChange(known, type === 'DELETED' ? [] : [item]);
    }
    const hasRunItsTime = !limit.aborted && Date.now() - startedAt >= (WATCH_SECONDS - 1) * SECOND;
    return hasRunItsTime ? version : undefined;
  });
}

/** Lists and watches until the signal aborts, and lists again whenever a watch breaks. Never throws. */
export async function follow<T extends Followed>(api: KubeApi, following: Following<T>): Promise<void> {
  const { path, schema, query, signal, onChange } = following;
  while (!signal.aborted) {
    try {
      const { items, version } = await api.snapshot(path, schema, { query, signal });
      const known = new Map(items.map((item) => [item.metadata.uid, item]));
      onChange(known, items);
      for (let from: string | undefined = version; from; )
        from = await watchOnce(api, following, known, from);
    } catch {
      // The API is away or the version has expired. The caller's own deadline decides when to give up.
    }
    await pause(RELIST_AFTER_MS, signal);
  }
}
