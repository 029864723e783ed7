import { dirname, resolve } from 'node:path';
import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  type Scalar,
  visit,
} from 'yaml';
import { z } from 'zod';
import { codeOf, messageOf, UsageError } from '../common/errors.ts';
import { nearest } from '../common/names.ts';
import { readText } from '../common/text-file.ts';
import { type Problem, referenceProblems } from './references.ts';
import { type Config, configSchema } from './schema.ts';
import { ANCHOR_HOLDER, fitTo, schemaAt } from './shape.ts';

export interface LoadedConfig {
  config: Config;
  secrets: string[];
  /** For a mistake that shows only when the key is used. */
  errorAt(path: PropertyKey[], message: string): UsageError;
}

/** The library's limit of 100 would stop a fleet whose machines all share one anchor. */
const ALIASES = { maxAliasCount: 10_000 };

/** Reads and checks the config. Every problem is reported at once, as `file:line: key: what is wrong`. */
export function loadConfig(file: string, env: NodeJS.ProcessEnv = process.env): LoadedConfig {
  return parseConfig(readConfig(file), file, env);
}

/** As if `file` held `text`. */
export function parseConfig(text: string, file: string, env: NodeJS.ProcessEnv = process.env): LoadedConfig {
  const { document, where } = parseYaml(text, file);
  const secrets: string[] = [];
  const schema = configSchema({ folder: dirname(resolve(file)), env, secrets });
  const parsed = schema.safeParse(valuesOf(document, schema, file), {
    error: (issue) => (issue.input === undefined ? 'is required' : undefined),
  });
  const problems = parsed.success
    ? referenceProblems(parsed.data)
    : parsed.error.issues.flatMap((issue) => problemsIn(issue, schema));
  const describe = ({ path, message }: Problem): string =>
    `${where(offsetOf(document, path))}: ${path.join('.') || 'top level'}: ${message}`;
  if (!parsed.success || problems.length > 0) throw new UsageError(problems.map(describe).join('\n'));
  return {
    config: parsed.data,
    secrets,
    errorAt: (path, message) => new UsageError(describe({ path, message })),
  };
}

/** The values in part of a config, unchecked. */
export function readValues(file: string): unknown {
  const schema = configSchema({ folder: '.', env: {}, secrets: [] });
  return valuesOf(parseYaml(readConfig(file), file).document, schema, file);
}

/** Undoes what a chat or a web page does to a config that is copied from it. Every line keeps its number. */
function asTyped(text: string): string {
  return text
    .replace(/\r(?!\n)/g, '\n')
    .replace(/^```\w*(?=\r?$)/gm, '')
    .replace(/^[ \u00a0]*(- |-\u00a0)?([\w.-]+:[ \u00a0]*)?/gm, (start) => start.replaceAll('\u00a0', ' '));
}

function parseYaml(text: string, file: string): { document: Document; where(offset: number): string } {
  const lines = new LineCounter();
  const document = parseDocument(asTyped(text), { lineCounter: lines, merge: true, prettyErrors: false });
  const where = (offset: number): string => `${file}:${lines.linePos(offset).line}`;
  const [syntaxError] = document.errors;
  if (syntaxError) throw new UsageError(`${where(syntaxError.pos[0])}: ${syntaxError.message}`);
  return { document, where };
}

function readConfig(file: string): string {
  try {
    return readText(file);
  } catch (error) {
    const hint = codeOf(error) === 'ENOENT' ? '. slipway init writes one' : '';
    throw new UsageError(`${file}: can't read the config (${codeOf(error)})${hint}`);
  }
}

function valuesOf(document: Document, schema: z.ZodType, file: string): unknown {
  const isGuessed = ({ value }: Scalar): boolean => ['number', 'boolean'].includes(typeof value);
  visit(document, {
    Scalar(place, node) {
      if (place === 'key' && isGuessed(node)) node.value = node.source;
    },
  });
  const asWritten = document.clone();
  visit(asWritten, {
    Scalar(_, node) {
      if (isGuessed(node)) node.value = node.source;
    },
  });
  try {
    const values = fitTo(schema, document.toJS(ALIASES), asWritten.toJS(ALIASES));
    if (typeof values !== 'object' || Array.isArray(values)) return values;
    return Object.fromEntries(Object.entries(values ?? {}).filter(([key]) => !ANCHOR_HOLDER.test(key)));
  } catch (error) {
    throw new UsageError(`${file}: ${messageOf(error)}`);
  }
}

function problemsIn(issue: z.core.$ZodIssue, schema: z.ZodType): Problem[] {
  if (issue.code === 'invalid_key')
    return [{ path: issue.path, message: issue.issues[0]?.message ?? issue.message }];
  if (issue.code !== 'unrecognized_keys') return [issue];
  return issue.keys.map((key) => {
    const [suggestion] = nearest(key, keysAt(schema, issue.path), 1);
    return {
      path: [...issue.path, key],
      message: `unknown key${suggestion ? `; nearest: ${suggestion}` : ''}`,
    };
  });
}

function keysAt(schema: z.ZodType, path: PropertyKey[]): string[] {
  const found = schemaAt(schema, path);
  return found instanceof z.ZodObject ? Object.keys(found.shape) : [];
}

/** Where the key is written, or for a missing key, its nearest parent. */
function offsetOf(document: Document, path: PropertyKey[]): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const part of path) {
    if (isAlias(node)) node = node.resolve(document);
    // A single item may stand for a list of one.
    if (part === 0 && isMap(node)) continue;
    const pair = isMap(node)
      ? node.items.find(({ key }) => isScalar(key) && String(key.value) === part)
      : undefined;
    const written = isSeq(node) ? node.items[Number(part)] : pair?.key;
    if (!isNode(written)) break;
    offset = written.range?.[0] ?? offset;
    node = pair ? pair.value : written;
  }
  return offset;
}
