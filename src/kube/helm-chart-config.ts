import { type Document, isMap, parseDocument } from 'yaml';
import { z } from 'zod';
import { Refusal } from '../common/errors.ts';
import type { KubeApi } from './api.ts';
import { metadata } from './objects.ts';

// The values that k3s and RKE2 lay over a chart of their own. They are one YAML string, which other people write too.

const CHART_CONFIGS = '/apis/helm.cattle.io/v1/namespaces/kube-system/helmchartconfigs';

const chartConfigSchema = z.object({
  metadata,
  spec: z.object({ valuesContent: z.string().default('') }).prefault({}),
});
export type ChartConfig = z.output<typeof chartConfigSchema>;

/** By dotted path. Null stands for a key that is absent. */
export type Values = Record<string, unknown>;

export const getChartConfig = (api: KubeApi, name: string): Promise<ChartConfig | undefined> =>
  api.get(`${CHART_CONFIGS}/${name}`, chartConfigSchema);

function parseValues(text: string): Document {
  const document: Document = parseDocument(text);
  const [error] = document.errors;
  if (error || (document.toJS() !== null && !isMap(document.contents)))
    throw new Refusal(
      `The HelmChartConfig's values are no YAML mapping${error ? `: ${error.message.split('\n')[0]}` : '.'}`,
    );
  if (!isMap(document.contents)) document.contents = document.createNode({});
  return document;
}

export function valuesAt(text: string, paths: string[]): Values {
  const all = parseValues(text).toJS();
  return Object.fromEntries(
    paths.map((path) => [path, path.split('.').reduce((inner, key) => inner?.[key], all) ?? null]),
  );
}

/** Every other key stays, with its comments and its quotes. A mapping that ends up empty goes. */
export function withValues(text: string, values: Values): string {
  const document = parseValues(text);
  for (const [dotted, value] of Object.entries(values)) {
    const path = dotted.split('.');
    const parents = path.slice(1).map((_, index) => path.slice(0, index + 1));
    if (value !== null) {
      // `config:` with nothing under it is null, which takes no keys.
      for (const parent of parents) {
        if (document.getIn(parent) == null) document.setIn(parent, document.createNode({}));
        if (!isMap(document.getIn(parent)))
          throw new Refusal(`In the HelmChartConfig's values, ${parent.join('.')} is no plain mapping.`);
      }
      document.setIn(path, value);
    } else if (document.hasIn(path)) {
      document.deleteIn(path);
      for (const parent of parents.toReversed())
        if (String(document.getIn(parent)) === '{}') document.deleteIn(parent);
    }
  }
  return document.toString({ lineWidth: 0 });
}

/** Merges into what is there now, and fails if that changes meanwhile. Values may hold secrets, so only these are journalled. */
export async function mergeValues(
  api: KubeApi,
  name: string,
  values: Values,
  annotations: Record<string, string | null>,
): Promise<void> {
  const found = await getChartConfig(api, name);
  const spec = { valuesContent: withValues(found?.spec.valuesContent ?? '', values) };
  const call = { summary: JSON.stringify(values) };
  if (!found)
    await api.send('POST', CHART_CONFIGS, {
      ...call,
      body: { apiVersion: 'helm.cattle.io/v1', kind: 'HelmChartConfig', metadata: { name }, spec },
    });
  await api.merge(
    `${CHART_CONFIGS}/${name}`,
    { metadata: { resourceVersion: found?.metadata.resourceVersion, annotations }, spec },
    call,
  );
}
