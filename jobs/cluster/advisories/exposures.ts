import { ANNOTATION_PREFIX, type Ingress } from '../../../src/kube/ingress-nginx.ts';
import { fullName } from '../../../src/kube/objects.ts';
import type { Exposure } from './list.ts';

// One exposure in three forms: the scan for it, the policy against it, and an Ingress that has it. Pure.

function has({ metadata, spec }: Ingress, exposure: Exposure): boolean {
  if ('pathType' in exposure)
    return spec.rules.some(({ http }) => http?.paths.some(({ pathType }) => pathType === exposure.pathType));
  return (
    metadata.annotations[ANNOTATION_PREFIX + exposure.annotation]?.includes(exposure.containing ?? '') ??
    false
  );
}

export const describeExposure = (exposure: Exposure): string =>
  'pathType' in exposure
    ? `pathType ${exposure.pathType}`
    : `${exposure.annotation}${exposure.containing ? ` with "${exposure.containing}"` : ''}`;

export function exposedAmong(
  ingresses: Ingress[],
  exposures: Exposure[] = [],
): { ingress: string; by: string }[] {
  return ingresses.flatMap((ingress) => {
    const found = exposures.filter((exposure) => has(ingress, exposure));
    return found.length > 0 ? { ingress: fullName(ingress), by: found.map(describeExposure).join(', ') } : [];
  });
}

/** CEL fails on a field that is absent, and the policy would then deny a harmless Ingress. */
export function celAgainst(exposure: Exposure): string {
  if ('pathType' in exposure)
    return `!has(object.spec.rules) || object.spec.rules.all(rule, !has(rule.http) || rule.http.paths.all(path, path.pathType != '${exposure.pathType}'))`;
  const key = `'${ANNOTATION_PREFIX}${exposure.annotation}'`;
  const isClean = exposure.containing
    ? ` || !object.metadata.annotations[${key}].contains('${exposure.containing}')`
    : '';
  return `!has(object.metadata.annotations) || !(${key} in object.metadata.annotations)${isClean}`;
}

const HOST = 'slipway-probe.invalid';
const backend = { service: { name: 'slipway-probe', port: { number: 80 } } };
const probe = (spec: object, annotations?: object): object => ({
  metadata: { name: 'slipway-probe', annotations },
  spec,
});
const routing = (pathType: string): object => ({
  rules: [{ host: HOST, http: { paths: [{ path: '/', pathType, backend }] } }],
});

/** With each of the fields missing that a careless policy stumbles over. */
export const HARMLESS_PROBES = [
  probe(routing('Prefix')),
  probe(routing('Prefix'), { [`${ANNOTATION_PREFIX}rewrite-target`]: '/' }),
  probe({ defaultBackend: backend }),
  probe({ rules: [{ host: HOST }] }),
];

export const probeWith = (exposure: Exposure): object =>
  'pathType' in exposure
    ? probe(routing(exposure.pathType))
    : probe(routing('Prefix'), {
        [ANNOTATION_PREFIX + exposure.annotation]: `/probe${exposure.containing ?? ''}`,
      });
