import { isWitness } from '../nodes.ts';
import type { Node } from '../objects.ts';

// The CPU models that KubeVirt's labels say a node can offer. Pure.

const MODEL = 'cpu-model.node.kubevirt.io/';
const VENDOR = 'cpu-vendor.node.kubevirt.io/';

/** Oldest first, since labels carry no order. Side branches, such as SierraForest, are on neither ladder. */
const INTEL =
  'Penryn Nehalem Westmere SandyBridge IvyBridge Haswell Broadwell Skylake-Client Skylake-Server Cascadelake-Server Cooperlake Icelake-Server SapphireRapids GraniteRapids'.split(
    ' ',
  );
const AMD = 'Opteron_G3 Opteron_G4 Opteron_G5 EPYC EPYC-Rome EPYC-Milan EPYC-Genoa EPYC-Turin'.split(' ');

const withPrefix = ({ metadata }: Node, prefix: string): string[] =>
  Object.entries(metadata.labels).flatMap(([key, value]) =>
    key.startsWith(prefix) && value === 'true' ? key.slice(prefix.length) : [],
  );

export const modelsOf = (node: Node): string[] => withPrefix(node, MODEL);

/** Those that run VMs. */
export const hypervisorsAmong = (nodes: readonly Node[]): Node[] =>
  nodes.filter((node) => !isWitness(node) && modelsOf(node).length > 0);

export const vendorsOf = (nodes: readonly Node[]): string[] => [
  ...new Set(nodes.flatMap((node) => withPrefix(node, VENDOR))),
];

/** None across vendors: an AMD host offers old Intel models, but no VM migrates between the two. */
export function sharedModels(nodes: readonly Node[]): string[] {
  const [first = [], ...rest] = vendorsOf(nodes).length > 1 ? [] : nodes.map(modelsOf);
  return first.filter((model) => rest.every((models) => models.includes(model))).sort();
}

const generationOf = (model: string): string => model.replace(/(-noTSX|-IBRS|-IBPB|-v\d+)+$/, '');

/** Of one generation's variants, the plainest. */
export function newestOf(models: readonly string[]): string | undefined {
  const ladder = models.some((model) => AMD.includes(generationOf(model))) ? AMD : INTEL;
  const rank = (model: string): number => ladder.indexOf(generationOf(model));
  return models
    .filter((model) => rank(model) >= 0)
    .sort((a, b) => rank(b) - rank(a) || a.length - b.length || b.localeCompare(a))[0];
}

/** The annotation counts by its presence, even if it says "false". */
export const hasLabelsByHand = ({ metadata }: Node): boolean =>
  'node-labeller.kubevirt.io/skip-node' in metadata.annotations;
