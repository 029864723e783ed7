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
import { MOST_BYTES, OverLimit, whyUnreadable } from '../common/file-limits.ts';
import { nearest } from '../common/names.ts';
import { readText } from '../common/text-file.ts';
import { requireModestDocument, requireModestText } from '../common/yaml-limits.ts';
import { type Problem, referenceProblems } from './references.ts';
import { type Config, configSchema } from './schema.ts';
import { ANCHOR_HOLDER, fitTo, schemaAt } from './shape.ts';

export interface LoadedConfig {
  config: Config;
  secrets: string[];
  /** For a mistake that shows only when the key is used. */
  errorAt(path: PropertyKey[], message: string): UsageError;
}

/** The library's limit of 100 would stop a fleet whose machines all share one anchor. Slipway has its own. */
const ALIASES = { maxAliasCount: -1 };
const MOST_PROBLEMS = 50;

/** Reads and checks the config. Its problems are reported together, as `file:line: key: what is wrong`. */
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
    : parsed.error.issues.slice(0, MOST_PROBLEMS + 1).flatMap((issue) => problemsIn(issue, schema));
  const describe = ({ path, message }: Problem): string =>
    `${where(offsetOf(document, path))}: ${path.join('.') || 'top level'}: ${message}`;
  if (!parsed.success || problems.length > 0) {
    const more = problems.length > MOST_PROBLEMS ? [`${file}: and more problems`] : [];
    throw new UsageError([...problems.slice(0, MOST_PROBLEMS).map(describe), ...more].join('\n'));
  }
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
  const where = (offset: number): string => `${file}:${lines.linePos(offset).line}`;
  const typed = asTyped(text);
  try {
    requireModestText(typed);
    const options = { lineCounter: lines, merge: true, prettyErrors: false, uniqueKeys: false };
    const document = parseDocument(typed, options);
    const [syntaxError] = document.errors;
    if (syntaxError) throw new UsageError(`${where(syntaxError.pos[0])}: ${syntaxError.message}`);
    requireModestDocument(document);
    const repeated = repeatedKeyIn(document);
    if (repeated) throw new UsageError(`${where(repeated.range?.[0] ?? 0)}: Map keys must be unique`);
    return { document, where };
  } catch (error) {
    throw error instanceof OverLimit ? unreadable(file, error) : error;
  }
}

/** The library's own check compares every key with every other, which takes minutes on a large map. */
function repeatedKeyIn(document: Document): Scalar | undefined {
  let repeated: Scalar | undefined;
  visit(document, {
    Map(_, { items }) {
      const seen = new Set<unknown>();
      const keys = items.map(({ key }) => key).filter((key) => isScalar(key));
      repeated ??= keys.find(({ value }) => seen.has(value) || !seen.add(value));
    },
  });
  return repeated;
}

function unreadable(file: string, error: unknown): UsageError {
  const hint = codeOf(error) === 'ENOENT' ? '. slipway init writes one' : '';
  return new UsageError(`${file}: can't read the config (${whyUnreadable(error)})${hint}`);
}

function readConfig(file: string): string {
  try {
    return readText(file, MOST_BYTES.config);
  } catch (error) {
    throw unreadable(file, error);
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
  return issue.keys.slice(0, MOST_PROBLEMS + 1).map((key) => {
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
