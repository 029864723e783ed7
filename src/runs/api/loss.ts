import { type Block, listedInFull } from '../../common/blocks.ts';

/** Something that a step destroys. */
export interface Loss {
  /** The line that it is listed under, such as "emptyDir data is lost". */
  kind: string;
  name: string;
  /** What a confirmation is bound to, if the name does not identify it. */
  id?: string;
}

export const lossKey = ({ kind, name, id }: Loss): string => `${kind}: ${id ?? name}`;

export const losses = (kind: string, names: string[]): Loss[] => names.map((name) => ({ kind, name }));

export function lossesOf(steps: { destroys?: Loss[] }[]): Loss[] {
  return steps.flatMap(({ destroys = [] }) => destroys);
}

/** Never cut short: nothing that is being consented to is hidden. */
export function describeLosses(all: Loss[]): Block[] {
  const distinct = [...new Map(all.map((loss) => [lossKey(loss), loss])).values()];
  return [...new Set(distinct.map(({ kind }) => kind))].flatMap((kind) =>
    listedInFull(
      `⚠️ ${kind}:`,
      distinct.filter((loss) => loss.kind === kind).map(({ name }) => name),
    ),
  );
}

/** What an irreversible step does, each as a short imperative. */
export const forGood = (acts: string[]): Loss[] => losses("This can't be undone", acts);
