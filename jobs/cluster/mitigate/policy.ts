import { z } from 'zod';
import { listedInFull } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { BINDINGS, POLICIES } from '../../../src/kube/admission-policies.ts';
import { INGRESSES, listIngresses } from '../../../src/kube/ingress-nginx.ts';
import { metadata } from '../../../src/kube/objects.ts';
import { done, retry, skipped } from '../../../src/runs/api/index.ts';
import type { Cluster, Phase, Step } from '../../world.ts';
import {
  celAgainst,
  describeExposure,
  exposedAmong,
  HARMLESS_PROBES,
  probeWith,
} from '../advisories/exposures.ts';
import { listExposed } from '../advisories/index.ts';
import type { Advisory, Exposure } from '../advisories/list.ts';

// A ValidatingAdmissionPolicy that keeps exposed Ingresses out.

const PROBED = `${INGRESSES}/namespaces/default/ingresses`;

const objectSchema = z.object({ metadata, spec: z.record(z.string(), z.unknown()) });
type Spec = z.output<typeof objectSchema>['spec'];

/** Each is absent if there is no such object. */
interface Specs {
  policy?: Spec;
  binding?: Spec;
}

export interface PolicyFacts {
  before: Specs;
  isWanted: boolean;
  exposed: string[];
}

function wantedSpecs(name: string, { cves, exposures = [] }: Advisory): Specs {
  const rule = {
    apiGroups: ['networking.k8s.io'],
    apiVersions: ['v1'],
    operations: ['CREATE', 'UPDATE'],
    resources: ['ingresses'],
  };
  const validations = exposures.map((exposure) => ({
    expression: celAgainst(exposure),
    message: `An Ingress may not have ${describeExposure(exposure)}: ${cves.join(', ')}`,
  }));
  return {
    policy: { failurePolicy: 'Fail', matchConstraints: { resourceRules: [rule] }, validations },
    binding: { policyName: name, validationActions: ['Deny'] },
  };
}

function putSpecs(
  { kube }: Cluster,
  id: string,
  title: string,
  name: string,
  { policy, binding }: Specs,
): Step {
  const put = async (collection: string, spec: Spec | undefined): Promise<void> => {
    const path = `${collection}/${name}`;
    const uid = (await kube.get(path, objectSchema))?.metadata.uid;
    if (spec)
      await (uid ? kube.replaceSpec(path, uid, spec) : kube.create(collection, { metadata: { name }, spec }));
    else if (uid) await kube.remove(path, uid);
  };
  return {
    id,
    title,
    effect: 'reversible',
    async act() {
      await put(POLICIES, policy);
      await put(BINDINGS, binding);
      return done();
    },
  };
}

/** The API server takes a moment to load a policy, so each probe is tried until it has. */
function prove({ kube }: Cluster, name: string, exposures: Exposure[], isEnforced: boolean): Step {
  return {
    id: 'prove',
    title: 'Try it with dry runs',
    effect: 'read',
    async act() {
      for (const exposure of exposures) {
        const why = await kube.whyNotAdmitted(PROBED, probeWith(exposure));
        if ((why?.includes(`'${name}'`) ?? false) !== isEnforced)
          return retry(
            `An Ingress with ${describeExposure(exposure)} ${why ? `is turned down: ${why}` : 'still passes'}`,
          );
      }
      if (!isEnforced) return skipped();
      for (const [index, probe] of HARMLESS_PROBES.entries()) {
        const why = await kube.whyNotAdmitted(PROBED, probe);
        // The cluster's own rules may object to the odd ones.
        if (why && (index === 0 || why.includes(`'${name}'`)))
          return retry(`A harmless Ingress is turned down: ${why}`);
      }
      return done('In dry runs, a harmless Ingress passes, and an exposed one is denied');
    },
  };
}

export function policyPhase(
  cluster: Cluster,
  advisory: Advisory,
  name: string,
  undo: boolean,
): Phase<PolicyFacts> {
  const { kube } = cluster;
  const { cves, exposures = [], remains } = advisory;
  const wanted = undo ? {} : wantedSpecs(name, advisory);
  return {
    id: 'policy',
    async observe() {
      if (!(await kube.listIfServed(POLICIES, z.object({}))))
        throw new Refusal(`${cluster.name} has no ValidatingAdmissionPolicy. That takes Kubernetes 1.30.`);
      const [policy, binding, ingresses] = await Promise.all([
        kube.get(`${POLICIES}/${name}`, objectSchema),
        kube.get(`${BINDINGS}/${name}`, objectSchema),
        listIngresses(kube),
      ]);
      const expressionsOf = (spec?: Spec): string =>
        JSON.stringify(z.array(z.object({ expression: z.string() })).safeParse(spec?.validations).data);
      const isOurs =
        expressionsOf(policy?.spec) === expressionsOf(wanted.policy) &&
        String(binding?.spec.validationActions).includes('Deny') &&
        !binding?.spec.matchResources;
      return {
        before: { policy: policy?.spec, binding: binding?.spec },
        isWanted: undo ? !policy && !binding : isOurs,
        exposed: listExposed({ exposed: exposedAmong(ingresses, exposures) }),
      };
    },
    touches: () => [{ cluster: cluster.name, object: `policy/${name}` }],
    plan({ before, isWanted, exposed }) {
      if (isWanted) return undefined;
      const what = exposures.map(describeExposure).join(', or ');
      const blocks = undo
        ? [{ heading: `Remove the mitigation of ${cves[0]}?` }, `An Ingress can then have ${what} again.`]
        : [
            { heading: `Mitigate ${cves[0]}?` },
            `The policy ${name} then denies any Ingress with ${what}.`,
            ...(remains ? [`⚠️ ${remains}`] : []),
            ...(before.policy ? ['It replaces the policy of that name.'] : []),
            ...(exposed.length > 0 ? [] : ['No Ingress has that now.']),
            ...listedInFull(
              "⚠️ These have it now. They stay exposed, and can't be updated, by Helm either, until that is taken out:",
              exposed,
            ),
          ];
      return {
        blocks,
        label: undo ? 'Confirm removal' : 'Confirm mitigation',
        boundTo: [before, undo || exposed],
      };
    },
    steps: ({ before, isWanted }) => [
      ...(isWanted
        ? []
        : [
            {
              ...putSpecs(cluster, 'put', `${undo ? 'Remove' : 'Apply'} the policy ${name}`, name, wanted),
              undo: [
                putSpecs(
                  cluster,
                  'put-back',
                  `${before.policy ? 'Put back' : 'Remove'} the policy ${name}`,
                  name,
                  before,
                ),
              ],
            },
          ]),
      prove(cluster, name, exposures, !undo),
    ],
  };
}
