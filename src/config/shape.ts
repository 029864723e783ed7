import { z } from 'zod';

type Schema = z.core.$ZodType | undefined;

/** What the file must hold for this schema, behind its defaults and transforms. */
export function written(schema: Schema): Schema {
  if (schema instanceof z.ZodPipe)
    return written(schema.in instanceof z.ZodTransform ? schema.out : schema.in);
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault)
    return written(schema.unwrap());
  return schema;
}

export function schemaAt(schema: Schema, [first, ...rest]: PropertyKey[]): Schema {
  const inner = written(schema);
  if (first === undefined) return inner;
  if (inner instanceof z.ZodObject) return schemaAt(inner.shape[String(first)], rest);
  if (inner instanceof z.ZodRecord) return schemaAt(inner.valueType, rest);
  // A single item may stand for a list of one.
  if (inner instanceof z.ZodArray)
    return schemaAt(inner.element, typeof first === 'number' ? rest : [first, ...rest]);
  return undefined;
}

function takesText(schema: Schema): boolean {
  const inner = written(schema);
  return inner instanceof z.ZodString || (inner instanceof z.ZodUnion && inner.options.some(takesText));
}

/** As YAML 1.1 spells them, which Kubernetes and Ansible still read. */
const TRUTHS = new Map(
  Object.entries({ true: true, yes: true, on: true, false: false, no: false, off: false }),
);

/** A top-level key that is only there to hold anchors, as in a Compose file. */
export const ANCHOR_HOLDER = /^x-/;

/**
 * Undoes YAML's guesses. Where text is wanted, a number is taken as it was written: a Discord ID has more digits
 * than a number holds, and the branch 1.10 is not 1.1. A key with `~` or nothing after it takes its default.
 */
export function fitTo(schema: Schema, value: unknown, asWritten: unknown): unknown {
  const inner = written(schema);
  if (value === null) return inner instanceof z.ZodObject ? {} : null;
  if (typeof value === 'string') {
    if (inner instanceof z.ZodNumber && /^\d+$/.test(value)) return Number(value);
    if (inner instanceof z.ZodBoolean) return TRUTHS.get(value.toLowerCase()) ?? value;
  }
  if (typeof value !== 'object') return takesText(inner) ? asWritten : value;
  const fit = (key: string | number, item: unknown): unknown =>
    fitTo(schemaAt(inner, [key]), item, (asWritten as Record<string | number, unknown>)[key]);
  if (Array.isArray(value)) return inner ? value.map((item, index) => fit(index, item)) : value;
  const isLeftOut = (key: string, item: unknown): boolean =>
    item === null && !(inner instanceof z.ZodRecord) && schemaAt(inner, [key]) !== undefined;
  if (!inner) return value;
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, item]) => (isLeftOut(key, item) ? [] : [[key, fit(key, item)]])),
  );
}
