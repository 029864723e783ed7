import { mkdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { z } from 'zod';
import { Failure, Unreachable } from '../common/errors.ts';
import { lastLines } from '../common/format.ts';
import { outputOf, type ProgramOptions, type ProgramResult, runProgram } from '../common/program.ts';
import { auditCall } from '../common/remote-calls.ts';
import { MINUTE, unlessAborted } from '../common/time.ts';
import type { SystemRef } from '../config/inventory.ts';
import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';
import { type Closure, listClosure, parseClosure } from './closure.ts';
import { sshWrapperEnv } from './ssh-wrapper.ts';
import { locateSystem } from './system-ref.ts';
import { ASK_NIX_FOR_TRUST, showsDistrust } from './trust.ts';

const NIX = ['nix', '--extra-experimental-features', 'nix-command flakes'];
const JSON_LOG = ['--log-format', 'internal-json'];

const storePath = z.string().regex(/^\/.*\/\w{32}-[\w+.?=-]+$/);

const evaluatedGuest = z.object({
  derivation: storePath,
  runner: storePath,
  system: z.string(),
  volumes: z.array(z.object({ image: z.string(), mountPoint: z.string().nullable() })),
  /** Its k3s or RKE2 is told which server to join. */
  joinsCluster: z.boolean(),
});
export type EvaluatedGuest = z.output<typeof evaluatedGuest>;

/** A Nix function: whether a k3s or RKE2 service is told of a server to join, by option or by flag. */
export const NAMES_A_SERVER = `(service: (service.serverAddr or "") != ""
  || builtins.match "(.*[[:space:]])?(--server|-s)[[:space:]=].*" (toString (service.extraFlags or "")) != null)`;

const DESCRIBE_GUEST = `config: let
  runner = config.microvm.declaredRunner;
  joins = service: (service.enable or false) && ${NAMES_A_SERVER} service;
in {
  derivation = runner.drvPath;
  runner = runner.outPath;
  inherit (runner) system;
  volumes = map (volume: { inherit (volume) image mountPoint; }) (config.microvm.volumes or [ ]);
  joinsCluster = joins (config.services.k3s or { }) || joins (config.services.rke2 or { });
}`;

const evaluatedSystem = z.object({
  derivation: storePath,
  toplevel: storePath,
  system: z.string(),
  /** For each guest, the runner that an activation installs. Null if it leaves `current` alone. */
  bakedRunners: z.record(z.string(), storePath.nullable()),
  autostart: z.array(z.string()),
});
export type EvaluatedSystem = z.output<typeof evaluatedSystem>;

const DESCRIBE_SYSTEM = `config: let
  toplevel = config.system.build.toplevel;
  systemOf = name: vm:
    if (vm.flake or null) != null then vm.flake.nixosConfigurations.\${name}
    else if (vm.evaluatedConfig or null) != null then vm.evaluatedConfig
    else vm.config;
  baked = name: vm:
    if (vm.updateFlake or null) != null then null else (systemOf name vm).config.microvm.declaredRunner.outPath;
in {
  derivation = toplevel.drvPath;
  toplevel = toplevel.outPath;
  inherit (toplevel) system;
  bakedRunners = builtins.mapAttrs baked (config.microvm.vms or { });
  autostart = config.microvm.autostart or [ ];
}`;

const LIST_MICROVM_HOSTS = `systems: let
  hasGuests = config: (config.microvm.vms or { }) != { } || (config.microvm.autostart or [ ]) != [ ];
in builtins.filter (name: (builtins.tryEval (hasGuests systems.\${name}.config)).value) (builtins.attrNames systems)`;

export type EvaluationOptions = ProgramOptions & { env: NodeJS.ProcessEnv };

async function apply<T>(
  installable: string,
  what: string,
  expression: string,
  schema: z.ZodType<T>,
  options: EvaluationOptions,
): Promise<T> {
  const flags = ['--json', '--no-update-lock-file', ...JSON_LOG, '--apply', expression];
  const result = await runProgram([...NIX, 'eval', ...flags, installable], options);
  if (result.code !== 0) throw new Failure(`The flake's ${what} does not evaluate.`);
  return schema.parse(JSON.parse(result.stdout));
}

const NOT_FOUND = 127;

function noNixOn({ name, paths }: SshClient): Failure {
  return new Failure(
    `Slipway can't find Nix on ${name}. If it is not in ${paths.nix}, set paths.nix to its folder.`,
  );
}

function requireNixFound(machine: SshClient, result: ProgramResult): ProgramResult {
  if (result.code === NOT_FOUND && /\bnix(-store)?: (command )?not found/.test(result.stderr))
    throw noNixOn(machine);
  return result;
}

/** Nix on the bot's own machine. Flakes are evaluated only here, so no other machine needs their credentials. */
export class Nix {
  /** Those under way. Each says whether it worked. */
  readonly #copies = new Map<string, Promise<boolean>>();

  constructor(private readonly stateDir: string) {}

  evaluateGuest(flakeUrl: string, attribute: SystemRef, options: EvaluationOptions): Promise<EvaluatedGuest> {
    return this.evaluate(flakeUrl, attribute, DESCRIBE_GUEST, evaluatedGuest, options);
  }

  evaluateSystem(
    flakeUrl: string,
    attribute: SystemRef,
    options: EvaluationOptions,
  ): Promise<EvaluatedSystem> {
    return this.evaluate(flakeUrl, attribute, DESCRIBE_SYSTEM, evaluatedSystem, options);
  }

  /** Applies `expression` to a system's `config`. */
  async evaluate<T>(
    flakeUrl: string,
    ref: SystemRef,
    expression: string,
    schema: z.ZodType<T>,
    options: EvaluationOptions,
  ): Promise<T> {
    const attribute = await locateSystem(ref, (path, ...rest) =>
      apply(`${flakeUrl}#${path}`, path, ...rest, options),
    );
    return await apply(`${flakeUrl}#${attribute}.config`, attribute, expression, schema, options);
  }

  microvmHosts(flakeUrl: string, options: EvaluationOptions): Promise<string[]> {
    const attribute = 'nixosConfigurations';
    return apply(`${flakeUrl}#${attribute}`, attribute, LIST_MICROVM_HOSTS, z.array(z.string()), options);
  }

  /** Builds here, or on `builder`. Either way the result gets a GC root, one for each guest. */
  async build(
    guest: string,
    derivation: string,
    builder: SshClient | undefined,
    options: ProgramOptions,
  ): Promise<void> {
    const realise = ['nix-store', '--realise', derivation, ...JSON_LOG];
    let result: ProgramResult;
    if (builder) {
      await this.#copy(['--derivation', derivation, '--to'], builder, options);
      const roots = `${builder.paths.gcRoots}/slipway-builds`;
      result = await builder.run(
        sh`mkdir -p ${roots} && out=$(${realise}) && ln -sfT "$out" ${roots}/${guest}`,
        options,
      );
      requireNixFound(builder, result);
    } else {
      result = await runProgram(
        [...realise, '--add-root', join(await this.#folder('builds'), guest)],
        options,
      );
    }
    if (result.code !== 0)
      throw new Failure(`The build of ${guest} failed${builder ? ` on ${builder.name}` : ''}.`);
  }

  /** Waits for the same copy if that is under way, and tries for itself only if that fails. */
  async copyTo(machine: SshClient, path: string, options: ProgramOptions): Promise<void> {
    const key = `${machine.name} ${path}`;
    const earlier = this.#copies.get(key);
    if (earlier && (await unlessAborted(earlier, options.signal))) return;
    const copy = this.#copy([path, '--to'], machine, options).finally(() => this.#copies.delete(key));
    this.#copies.set(
      key,
      copy.then(
        () => true,
        () => false,
      ),
    );
    await copy;
  }

  copyFrom(machine: SshClient, path: string, options: ProgramOptions): Promise<void> {
    return this.#copy([path, '--from'], machine, options);
  }

  /** The closure in a machine's store, or in the local one. */
  async closure(path: string, machine?: SshClient): Promise<Closure> {
    const [script, options] = [listClosure(path), { timeoutMs: MINUTE }];
    const result = await (machine
      ? machine.run(script, options)
      : runProgram(['sh', '-c', script.text], options));
    return parseClosure(outputOf(result, `Listing a closure${machine ? ` on ${machine.name}` : ''}`));
  }

  async #copy(args: string[], machine: SshClient, options: ProgramOptions): Promise<void> {
    const access = await machine.openSsh(this.stateDir);
    // Relative, because Nix splits NIX_SSHOPTS at spaces.
    const cwd = dirname(access.configFile);
    const env = {
      ...access.env,
      ...(await sshWrapperEnv(this.stateDir, machine.paths.nix)),
      NIX_SSHOPTS: `-F ./${basename(access.configFile)}`,
    };
    const argv = [...NIX, 'copy', '--no-check-sigs', ...args, `ssh-ng://${machine.name}`];
    await auditCall({
      system: 'nix',
      target: machine.name,
      command: argv.slice(NIX.length).join(' '),
      changes: false,
      stages: args.includes('--to') && !args.includes('--derivation'),
    });
    const result = await runProgram(argv, { ...options, cwd, env });
    if (result.code !== 0 && /lacks a (valid )?signature/.test(result.stderr)) {
      const user = args.includes('--to')
        ? `${machine.settings.user} on ${machine.name}`
        : "the bot's own user";
      throw new Failure(`Nix refused unsigned paths. Add ${user} to nix.settings.trusted-users.`);
    }
    if (result.code !== 0 && /nix-daemon: (command )?not found/.test(result.stderr)) throw noNixOn(machine);
    if (result.code !== 0 && /protocol mismatch/.test(result.stderr)) {
      throw new Failure(
        `nix copy got other text from ${machine.name} where Nix's daemon should answer. Check that nix-daemon starts for ${machine.settings.user}, and that nothing in that user's login scripts goes on printing.`,
        { details: [{ code: lastLines(result.stderr, 6) }] },
      );
    }
    if (
      result.code !== 0 &&
      /Connection (closed|reset|refused|timed out)|Broken pipe|unexpected end-of-file/.test(result.stderr)
    ) {
      throw new Unreachable(`nix copy lost its connection to ${machine.name}`);
    }
    outputOf(result, `nix copy with ${machine.name}`);
  }

  async #folder(name: string): Promise<string> {
    const folder = join(this.stateDir, name);
    await mkdir(folder, { recursive: true });
    return folder;
  }
}

export async function hasNix(machine: SshClient): Promise<boolean> {
  return (await machine.run(sh`command -v nix-store`)).code === 0;
}

/** Throws if Nix is not there, for the login user or under sudo. */
export async function isTrustedByNix(machine: SshClient): Promise<boolean> {
  const result = await machine.run(ASK_NIX_FOR_TRUST, { asLoginUser: true });
  outputOf(result, `Asking Nix on ${machine.name}`);
  requireNixFound(machine, await machine.run(sh`nix-store --version`));
  return !showsDistrust(result);
}

export async function hasStorePath(machine: SshClient, path: string): Promise<boolean> {
  return requireNixFound(machine, await machine.run(sh`nix-store --check-validity ${path}`)).code === 0;
}

/** A valid path has a whole closure. On top of that, the runner's own files are hashed and its program looked up. */
export async function verifyRunner(machine: SshClient, runner: string): Promise<void> {
  await machine.output(
    'Verifying the runner',
    sh`nix-store --verify-path ${runner} && ${NIX} store ls ${runner}/bin/microvm-run`,
    { timeoutMs: 5 * MINUTE },
  );
}
