import type { Resources } from './requests.ts';

// Whether pods that are placed first could leave one without room. Pure.

export interface Rival {
  wanted: Resources;
  /** The nodes that it could be put on. */
  nodes: ReadonlySet<string>;
}

/** More than a rounding error, and less than any request. */
const MARGIN = 1 + 1e-9;

/** How much of what is spare on a node a rival would take. Rivals whose shares add up to 1 may fill the node. */
function shareOf(spare: Resources, wanted: Resources): number {
  const shares = Object.entries(spare).map(([name, amount]) =>
    wanted[name] ? wanted[name] / (Math.max(0, amount) * MARGIN) : 0,
  );
  return Math.min(1, Math.max(...shares));
}

const sum = (shares: number[]): number => shares.reduce((total, share) => total + share, 0);

/** It takes at least so many rivals to fill the node, so each can as well be counted as one of those. */
function byHeadcount(shares: number[]): number[] {
  const largestFirst = shares.toSorted((a, b) => b - a);
  const needed = 1 + largestFirst.findIndex((_, index) => sum(largestFirst.slice(0, index + 1)) >= 1);
  return shares.map((share) => (share > 0 && needed > 0 ? 1 / needed : 0));
}

/** False if there are some nodes that the rivals can't all fill, even with each counted where it does most harm. */
function mayFillAll(sharesByNode: number[][]): boolean {
  let harm: number[] = [];
  return sharesByNode
    .toSorted((a, b) => sum(a) - sum(b))
    .every((shares, index) => {
      harm = shares.map((share, rival) => Math.max(share, harm[rival] ?? 0));
      return sum(harm) + 1e-12 >= index + 1;
    });
}

/** `spares` is what each node that takes the pod would have left beside it. This errs toward doubt. */
export function mayBeCrowdedOut(spares: ReadonlyMap<string, Resources>, rivals: readonly Rival[]): boolean {
  const sharesByNode = [...spares].map(([node, spare]) =>
    rivals.map(({ nodes, wanted }) => (nodes.has(node) ? shareOf(spare, wanted) : 0)),
  );
  return mayFillAll(sharesByNode) && mayFillAll(sharesByNode.map(byHeadcount));
}
