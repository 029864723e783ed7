import { split } from 'shlex';
import { Refusal } from '../common/errors.ts';
import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';
import { dataDir, type Program } from './distribution.ts';
import { customDataDir, flagsIn, type Settings } from './flags.ts';
import { readFiles, readSettings } from './local-config.ts';
import { commandIn, environmentIn, valuesIn, variablesIn } from './unit-file.ts';

/** How systemd starts k3s or RKE2 on a machine. It holds secrets, and stays in memory. */
export interface UnitStart {
  unit: string;
  /** The words of its ExecStart, as they are written there. */
  written: string[];
  /** What systemd makes of them. */
  argv: string[];
  env: Record<string, string>;
  settings: Settings;
  configFile: string;
}

/** `$NAME` alone becomes any number of words, and `${NAME}` stays within its own. */
export function argvOf(written: string[], env: Record<string, string>): string[] {
  return written.flatMap((word) => {
    const whole = /^\$(\w+)$/.exec(word)?.[1];
    if (whole) return split(env[whole] ?? '');
    return split(word).map((text) =>
      text.replace(/%%|\$\$|\$\{(\w+)\}/g, (match, name) => (name ? (env[name] ?? '') : match.charAt(0))),
    );
  });
}

/** The binary and the role, and then every flag but the join URL. */
export const withoutJoinUrl = (words: string[]): string[] => [
  ...words.slice(0, 2),
  ...flagsIn(words.slice(2)).flatMap((flag) => (flag.name === 'server' ? [] : flag.words)),
];

/** systemd is asked, since NixOS and each of RKE2's installers keep the unit somewhere else. */
export async function readUnitStart(machine: SshClient, program: Program, unit: string): Promise<UnitStart> {
  const text = await machine.output(`Reading ${unit}.service`, sh`systemctl cat ${unit}.service`);
  const paths = valuesIn(text, 'EnvironmentFile').map((path) =>
    path.trim().replace(/^-/, '').replaceAll('%N', unit),
  );
  const files = await readFiles(machine, sh`${paths}`);
  const env = Object.assign(environmentIn(text), ...files.map((file) => variablesIn(file.text)));
  const written = commandIn(text);
  const argv = argvOf(written, env);
  if (!['server', 'agent'].includes(argv[1] ?? ''))
    throw new Refusal(
      `${unit}.service on ${machine.name} starts ${program} through a wrapper, which Slipway can't add flags to.`,
    );
  const { settings, configFile } = await readSettings(machine, program, flagsIn(argv.slice(2)), env);
  const folder = customDataDir(program, settings);
  if (folder && folder !== dataDir(machine, program))
    throw new Refusal(
      `${program} on ${machine.name} keeps its data in ${folder}, not in ${dataDir(machine, program)}.`,
      {
        details: [`Set paths.rancher for ${machine.name}, so that the two agree.`],
      },
    );
  return { unit, written, argv, env, settings, configFile };
}

/** The token that a server would start with: a file beats the value, and either beats the one that it has stored. */
export async function readServerToken(
  machine: SshClient,
  program: Program,
  { settings }: UnitStart,
): Promise<string | undefined> {
  const read = async (path: string | undefined): Promise<string | undefined> =>
    path && (await readFiles(machine, sh`${path}`))[0]?.text.trim();
  return (
    (await read(settings['token-file']?.at(-1))) ||
    settings.token?.at(-1) ||
    (await read(`${dataDir(machine, program)}/server/token`))
  );
}

/** Such as `1.34`. Nothing if the binary doesn't say. */
export async function readMinorVersion(machine: SshClient, { argv }: UnitStart): Promise<string | undefined> {
  return / v(1\.\d+)\./.exec((await machine.run(sh`${argv.slice(0, 1)} --version`)).stdout)?.[1];
}
