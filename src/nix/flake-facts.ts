import { z } from 'zod';
import type { SystemRef } from '../config/inventory.ts';
import type { Program } from '../distros/distribution.ts';
import { type EvaluationOptions, NAMES_A_SERVER, type Nix } from './nix.ts';

// What a machine's configuration says, beyond what a deploy needs to know.

const roleSchema = z.object({
  /** Null if the service is not enabled. */
  role: z.string().nullable(),
  joinsCluster: z.boolean(),
});
export type FlakeRole = z.output<typeof roleSchema>;

export function evaluateRole(
  nix: Nix,
  flakeUrl: string,
  { attribute, program }: { attribute: SystemRef; program: Program },
  options: EvaluationOptions,
): Promise<FlakeRole> {
  const expression = `config: let
    service = config.services.${program} or { };
  in {
    role = if service.enable or false then service.role or "server" else null;
    joinsCluster = ${NAMES_A_SERVER} service;
  }`;
  return nix.evaluate(flakeUrl, attribute, expression, roleSchema, options);
}

const diskoSchema = z.object({
  derivation: z.string(),
  script: z.string(),
  /** The devices that it erases. */
  devices: z.array(z.string()),
});
export type Disko = z.output<typeof diskoSchema>;

/** Null if the configuration has no disko script. */
export function evaluateDisko(
  nix: Nix,
  flakeUrl: string,
  attribute: string,
  options: EvaluationOptions,
): Promise<Disko | null> {
  const expression = `config:
    if config.system.build ? diskoScript then {
      derivation = config.system.build.diskoScript.drvPath;
      script = config.system.build.diskoScript.outPath;
      devices = map (disk: disk.device) (builtins.attrValues config.disko.devices.disk);
    } else null`;
  return nix.evaluate(flakeUrl, attribute, expression, diskoSchema.nullable(), options);
}
