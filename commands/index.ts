import { readdirSync } from 'node:fs';
import { extname } from 'node:path';
import { helpCommand } from './help.ts';
import type { Command } from './options.ts';

/** The order in /help and the manual. Files that are not named here follow. */
const FIRST = 'status deploy rollout guest host etcd node workload pod vm backup cluster freeze runs'.split(
  ' ',
);

const extension = extname(import.meta.url);
const found = readdirSync(new URL('.', import.meta.url))
  .filter((file) => extname(file) === extension)
  .map((file) => file.slice(0, -extension.length))
  .filter((name) => name !== 'index');
const files: { commands?: Command[] }[] = await Promise.all(
  [...new Set([...FIRST, ...found.sort()])].map(
    (name) => import(new URL(name + extension, import.meta.url).href),
  ),
);

/** Whatever the files in this folder export as `commands`. */
export const commands: Command[] = [
  ...files.flatMap((file) => file.commands ?? []),
  helpCommand(() => commands),
];
