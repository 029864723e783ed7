import { basename, normalize } from 'node:path/posix';
import { type Document, parseDocument } from 'yaml';
import { z } from 'zod';
import { messageOf, Refusal } from '../common/errors.ts';
import { requireModestDocument, requireModestText } from '../common/yaml-limits.ts';
import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';
import { configDir, type Program, unitDir } from './distribution.ts';
import { type Flag, flagsIn, longName, type Settings, settingsOf, withEnvironment } from './flags.ts';
import { commandIn, environmentIn, valuesIn, variablesIn } from './unit-file.ts';

// A machine's settings for k3s or RKE2, read as systemd and the program would. They hold secrets, and stay in memory.

export interface TextFile {
  path: string;
  text: string;
}

export interface LocalConfig {
  /** From every source. */
  settings: Settings;
  /** Its drop-ins are in this path with `.d` added. */
  configFile: string;
  /** The keys of each config file, as written. */
  keys: { path: string; names: string[] }[];
  /** The units' own drop-ins. */
  dropIns: TextFile[];
  environmentFiles: TextFile[];
}

/** `paths` are shell words, so they may be patterns. Those that don't exist are left out. */
export async function readFiles(machine: SshClient, paths: Script): Promise<TextFile[]> {
  const output = await machine.output(
    'Reading its settings',
    sh`for file in ${paths}; do if [ -f "$file" ]; then printf '%s\0' "$file"; cat "$file"; printf '\0'; fi; done`,
  );
  return [...output.matchAll(/([^\0]+)\0([^\0]*)\0/g)].map(([, path = '', text = '']) => ({ path, text }));
}

const byName = (a: TextFile, b: TextFile): number => (basename(a.path) < basename(b.path) ? -1 : 1);

/** Where the stock units look for the owner's variables. */
export function environmentFilesOf(machine: SshClient, program: Program, unit: string): string[] {
  const { etc } = machine.paths;
  const installers = program === 'k3s' ? [`${unitDir(machine)}/${unit}.service.env`] : [];
  return [`${etc}/default/${unit}`, `${etc}/sysconfig/${unit}`, ...installers];
}

/** Every value stays the text that it was. */
function parseWithinLimits({ path, text }: TextFile): Document {
  try {
    requireModestText(text);
    const document = parseDocument(text, { schema: 'failsafe', uniqueKeys: false, logLevel: 'error' });
    requireModestDocument(document);
    return document;
  } catch (error) {
    throw new Refusal(`Can't read ${path}: ${messageOf(error)}.`);
  }
}

function entriesOf({ path, text }: TextFile): [key: string, values: string[]][] {
  // A parser's own message would quote the file, secrets and all.
  const document = parseWithinLimits({ path, text });
  const [error] = document.errors;
  const { data } = z.record(z.string(), z.unknown()).safeParse(error ? undefined : document.toJS() || {});
  if (!data)
    throw new Refusal(
      `${path} is not a YAML map of settings${error?.linePos ? `: see its line ${error.linePos[0].line}` : ''}.`,
    );
  return Object.entries(data).map(([key, value]) => [key, [value ?? ''].flat().map(String)]);
}

/** A later file replaces a key, or adds to it with `key+`. */
export function mergeConfigFiles(files: TextFile[]): { name: string; value: string }[] {
  const merged = new Map<string, string[]>();
  for (const [key, values] of files.flatMap(entriesOf)) {
    const name = key.replace(/\+$/, '');
    merged.set(name, [...(key === name ? [] : (merged.get(name) ?? [])), ...values]);
  }
  return [...merged].flatMap(([name, values]) => values.map((value) => ({ name: longName(name), value })));
}

/** `unit` gives the command line. `others` add their drop-ins and variables, which `unit`'s own then override. */
export async function readLocalConfig(
  machine: SshClient,
  program: Program,
  unit: string,
  others: string[] = [],
): Promise<LocalConfig> {
  const units = [...others, unit];
  const main = `${unitDir(machine)}/${unit}.service`;
  const unitFiles = await readFiles(
    machine,
    units.reduce((paths, name) => sh`${paths} ${unitDir(machine)}/${name}.service.d/*.conf`, sh`${main}`),
  );
  const unitText = unitFiles.map(({ text }) => text).join('\n');
  const named = valuesIn(unitText, 'EnvironmentFile').map((path) =>
    path.trim().replace(/^-/, '').replaceAll('%N', unit),
  );
  const stock = units.flatMap((name) => environmentFilesOf(machine, program, name));
  // RKE2 ships one beside its units, wherever it is installed.
  const packaged = machine.paths.scripts.map((folder) =>
    normalize(`${folder}/../lib/systemd/system/${unit}.env`),
  );
  const environmentFiles = await readFiles(machine, sh`${[...new Set([...stock, ...packaged, ...named])]}`);
  const env = Object.assign(
    environmentIn(unitText),
    ...environmentFiles.map(({ text }) => variablesIn(text)),
  );

  return {
    ...(await readSettings(machine, program, flagsIn(commandIn(unitText).slice(2)), env)),
    dropIns: unitFiles.filter(({ path }) => path !== main),
    environmentFiles,
  };
}

/** What the program makes of these flags and variables, with the config files that they lead it to. */
export async function readSettings(
  machine: SshClient,
  program: Program,
  flags: Flag[],
  env: Record<string, string>,
): Promise<Pick<LocalConfig, 'settings' | 'configFile' | 'keys'>> {
  const configFile: string =
    env[`${program.toUpperCase()}_CONFIG_FILE`] ||
    (flags.find(({ name }) => name === 'config')?.value ?? `${configDir(machine, program)}/config.yaml`);
  const found = await readFiles(machine, sh`${configFile} ${configFile}.d/* ${configFile}.d/.*`);
  const files = [
    ...found.filter(({ path }) => path === configFile),
    ...found.filter(({ path }) => path !== configFile && /\.ya?ml$/i.test(path)).sort(byName),
  ];
  return {
    settings: withEnvironment(program, settingsOf([...mergeConfigFiles(files), ...flags]), env),
    configFile,
    keys: files.map((file) => ({
      path: file.path,
      names: entriesOf(file).map(([key]) => key.replace(/\+$/, '')),
    })),
  };
}
