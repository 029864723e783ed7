import { readFile } from 'node:fs/promises';
import pLimit from 'p-limit';
import { parseAllDocuments } from 'yaml';
import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { listOf } from './objects.ts';

const words = listOf(z.string());
const roleSchema = z.object({
  kind: z.enum(['ClusterRole', 'Role']),
  metadata: z.object({ name: z.string(), namespace: z.string().optional() }),
  rules: listOf(
    z.object({
      verbs: words,
      apiGroups: words,
      resources: words,
      resourceNames: words,
      nonResourceURLs: words,
    }),
  ),
});

/** One verb on one thing. It has a `path` or a `resource`. */
export interface Right {
  role: string;
  verb: string;
  path?: string;
  group?: string;
  resource?: string;
  subresource?: string;
  namespace?: string;
  name?: string;
}

/** Every right that the roles in a manifest grant. */
export async function rightsIn(manifest: string): Promise<Right[]> {
  const documents = parseAllDocuments(await readFile(manifest, 'utf8'));
  const roles = documents.flatMap((document) => roleSchema.safeParse(document.toJS()).data ?? []);
  return roles.flatMap(({ metadata: { name: role, namespace }, rules }) =>
    rules.flatMap(({ verbs, apiGroups, resources, resourceNames, nonResourceURLs }) => {
      const names = resourceNames.length > 0 ? resourceNames : [undefined];
      const objects = apiGroups.flatMap((group) =>
        resources.flatMap((path) => {
          const [resource, subresource] = path.split('/');
          return names.map((name) => ({ group, resource, subresource, namespace, name }));
        }),
      );
      const things = [...nonResourceURLs.map((path) => ({ path })), ...objects];
      return things.flatMap((thing) => verbs.map((verb) => ({ role, verb, ...thing })));
    }),
  );
}

/** As `kubectl auth can-i` takes it. */
export function describeRight({ verb, path, group, resource, subresource }: Right): string {
  return `${verb} ${path ?? [resource, group && `.${group}`, subresource && `/${subresource}`].join('')}`;
}

/** The core group is the empty string. */
export async function servedGroups(api: KubeApi): Promise<string[]> {
  const served = await api.get('/apis', z.object({ groups: listOf(z.object({ name: z.string() })) }));
  return ['', ...(served?.groups ?? []).map(({ name }) => name)];
}

/** Asks the API itself, so a right counts however it was granted. */
export async function deniedAmong(api: KubeApi, rights: Right[]): Promise<Right[]> {
  const review = z.object({ status: z.object({ allowed: z.boolean() }) });
  const isAllowed = async ({ role: _, ...attributes }: Right): Promise<boolean> => {
    const spec = { [attributes.path ? 'nonResourceAttributes' : 'resourceAttributes']: attributes };
    const answer = await api.send('POST', '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', {
      body: { apiVersion: 'authorization.k8s.io/v1', kind: 'SelfSubjectAccessReview', spec },
    });
    return review.parse(JSON.parse(answer)).status.allowed;
  };
  const limit = pLimit(4);
  const allowed = await Promise.all(rights.map((right) => limit(() => isAllowed(right))));
  return rights.filter((_, index) => !allowed[index]);
}
