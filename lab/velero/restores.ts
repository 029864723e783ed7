import { randomUUID } from 'node:crypto';
import { parse } from 'yaml';
import { z } from 'zod';
import { create, timestamp } from '../cluster/objects.ts';
import type { Resource } from '../cluster/resources.ts';
import { provisionClaim } from '../harvester/claims.ts';
import { vmSchema } from '../harvester/kubevirt-api.ts';
import { CLAIM, collectionFor, INSTANCE, POD, VM } from './backups.ts';
import { type Item, listByType, type Parts, resultsOf, transfer, VELERO, withoutZeroes } from './parts.ts';

export type Restore = Resource<
  {
    backupName: string;
    includedNamespaces?: string[];
    namespaceMapping?: Record<string, string>;
    resourceModifier?: { kind: string; name: string };
  },
  { phase?: string }
>;

/** The lab knows only merge patches that remove annotations, and fails the restore on any other rule. */
const removal = z.strictObject({ metadata: z.strictObject({ annotations: z.record(z.string(), z.null()) }) });
const modifierSchema = z.strictObject({
  version: z.literal('v1'),
  resourceModifierRules: z.array(
    z.strictObject({
      conditions: z.strictObject({ groupResource: z.string() }),
      mergePatches: z.array(
        z.strictObject({ patchData: z.string().transform((text) => removal.parse(parse(text))) }),
      ),
    }),
  ),
});
type Rules = z.output<typeof modifierSchema>['resourceModifierRules'];

async function rulesOf({ api }: Parts, { spec: { resourceModifier } }: Restore): Promise<Rules> {
  if (!resourceModifier) return [];
  const found = await api.get(
    `/api/v1/namespaces/velero/configmaps/${resourceModifier.name}`,
    z.object({ data: z.record(z.string(), z.string()) }),
  );
  const [text, ...more] = Object.values(found?.data ?? {});
  if (resourceModifier.kind.toLowerCase() !== 'configmap' || !text || more.length > 0)
    throw new Error('illegal resource modifiers configmap');
  return modifierSchema.parse(parse(text)).resourceModifierRules;
}

function metadataFor(
  { type, object: { metadata } }: Item,
  rules: Rules,
  { metadata: restore, spec }: Restore,
): { name: string; labels: object; annotations: object } {
  const groupResource = [collectionFor(type).replace(/.*\//, ''), ...type.split('/').slice(0, -2)].join('.');
  const removed = rules
    .filter(({ conditions }) => conditions.groupResource === groupResource)
    .flatMap(({ mergePatches }) =>
      mergePatches.flatMap(({ patchData }) => Object.keys(patchData.metadata.annotations)),
    );
  return {
    name: metadata.name,
    labels: {
      ...metadata.labels,
      'velero.io/backup-name': spec.backupName.slice(0, 63),
      'velero.io/restore-name': restore.name,
    },
    annotations: Object.fromEntries(
      Object.entries(metadata.annotations).filter(
        ([key]) => !removed.includes(key) && !key.startsWith('pv.kubernetes.io/'),
      ),
    ),
  };
}

/** The plugin goes by the presence of its labels, whatever they say. It leaves Harvester's annotation alone. */
function afterPlugin({ object }: Item, { metadata: { labels } }: Restore): object {
  const { spec } = vmSchema.parse(structuredClone(object));
  const { domain = {} } = spec.template.spec;
  if ('velero.kubevirt.io/clear-mac-address' in labels)
    for (const one of domain.devices?.interfaces ?? []) delete one.macAddress;
  if ('velero.kubevirt.io/generate-new-firmware-uuid' in labels) domain.firmware = { uuid: randomUUID() };
  return {
    spec: { ...spec, runStrategy: labels['velero.kubevirt.io/restore-run-strategy'] ?? spec.runStrategy },
  };
}

export async function runRestore(parts: Parts, restore: Restore): Promise<void> {
  const { api, contents, files } = parts;
  const {
    metadata: { name },
    spec,
  } = restore;
  const report = (status: object): Promise<void> => api.merge(`${VELERO}/restores/${name}`, { status });
  const [items, rules] = [
    contents.get(spec.backupName),
    await rulesOf(parts, restore).catch((error: Error) => error),
  ];
  if (!items || rules instanceof Error)
    return await report({
      phase: 'FailedValidation',
      validationErrors: [rules instanceof Error ? rules.message : 'Error retrieving backup'],
    });
  await report({ phase: 'InProgress', startTimestamp: timestamp() });

  const [done, warnings, errors]: [[string, string][], string[], string[]] = [[], [], []];
  let namespace = '';
  for (const item of items.filter(
    ({ object }) => spec.includedNamespaces?.includes(object.metadata.namespace) ?? true,
  )) {
    const { type, object, data } = item;
    // Launchers and instances are never restored.
    if (type === POD || type === INSTANCE) continue;
    namespace = spec.namespaceMapping?.[object.metadata.namespace] ?? object.metadata.namespace;
    const [collection, metadata] = [collectionFor(type, namespace), metadataFor(item, rules, restore)];
    await create(api, '/api/v1/namespaces', { metadata: { name: namespace } });
    const exists = (await api.get(`${collection}/${metadata.name}`, z.object({}))) !== undefined;
    done.push([type, `${namespace}/${metadata.name}(${exists ? 'skipped' : 'created'})`]);
    if (exists) {
      warnings.push(
        `could not restore, ${type.replace(/.*\//, '')} "${metadata.name}" already exists. Warning: the in-cluster version is different than the backed-up version`,
      );
    } else if (type === CLAIM) {
      const failure =
        data === undefined
          ? 'no DataUpload result'
          : await transfer(parts, 'restore', name, namespace, metadata.name);
      if (failure) errors.push(`error restoring ${metadata.name}: ${failure}`);
      else await provisionClaim(api, { ...metadata, namespace }, data ?? '');
    } else {
      await create(api, collection, {
        ...object,
        metadata,
        status: undefined,
        ...(type === VM && afterPlugin(item, restore)),
      });
    }
  }
  files.set(`RestoreResourceList/${name}`, listByType(done));
  files.set(`RestoreResults/${name}`, {
    errors: resultsOf(namespace, errors),
    warnings: resultsOf(namespace, warnings),
  });
  await report({
    phase: errors.length > 0 ? 'PartiallyFailed' : 'Completed',
    completionTimestamp: timestamp(),
    ...withoutZeroes({ errors: errors.length, warnings: warnings.length }),
  });
}
