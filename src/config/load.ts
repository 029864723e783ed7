import { readFileSync } from 'node:fs';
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
  visit,
} from 'yaml';
import { z } from 'zod';
import { codeOf, messageOf, UsageError } from '../common/errors.ts';
import { nearest } from '../common/names.ts';
import { type Problem, referenceProblems } from './references.ts';
import { type Config, configSchema } from './schema.ts';

export interface LoadedConfig {
  config: Config;
  secrets: string[];
  /** For a mistake that shows only when the key is used. */
  errorAt(path: PropertyKey[], message: string): UsageError;
}

/** Reads and checks the config. Every problem is reported at once, as `file:line: key: what is wrong`. */
export function loadConfig(file: string, env: NodeJS.ProcessEnv = process.env): LoadedConfig {
  const lines = new LineCounter();
  const document = parseDocument(readText(file), { lineCounter: lines, merge: true, prettyErrors: false });
  const where = (offset: number): string => `${file}:${lines.linePos(offset).line}`;
  const [syntaxError] = document.errors;
  if (syntaxError) throw new UsageError(`${where(syntaxError.pos[0])}: ${syntaxError.message}`);

  const secrets: string[] = [];
  const schema = configSchema({ folder: dirname(resolve(file)), env, secrets });
  const parsed = schema.safeParse(valuesOf(document, file), {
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

function readText(file: string): string {
  try {
    const bytes = readFileSync(file);
    return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8').decode(bytes);
  } catch (error) {
    throw new UsageError(`${file}: can't read the config (${codeOf(error)})`);
  }
}

function valuesOf(document: Document, file: string): unknown {
  visit(document, {
    Scalar(_, node) {
      // A Discord ID written without quotes has more digits than a number holds.
      if (typeof node.value === 'number' && /^\d{15,}$/.test(node.source ?? '')) node.value = node.source;
    },
  });
  try {
    // A key with nothing after it, such as a host that takes every default, is an empty map.
    return document.toJS({ reviver: (_, value) => value ?? {} });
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

function keysAt(schema: z.core.$ZodType | undefined, path: PropertyKey[]): string[] {
  const [first, ...rest] = path;
  if (schema instanceof z.ZodObject) {
    return first === undefined ? Object.keys(schema.shape) : keysAt(schema.shape[String(first)], rest);
  }
  if (schema instanceof z.ZodPipe) return keysAt(schema.out, path);
  if (schema instanceof z.ZodRecord) return keysAt(schema.valueType, rest);
  if (schema instanceof z.ZodArray) return keysAt(schema.element, rest);
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault) {
    return keysAt(schema.unwrap(), path);
  }
  return [];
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
