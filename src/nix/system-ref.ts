import { z } from 'zod';
import { Failure, raise } from '../common/errors.ts';
import type { SystemRef } from '../config/inventory.ts';

/** Applies a Nix function to an attribute of the flake. */
export type Apply = <T>(attribute: string, expression: string, schema: z.ZodType<T>) => Promise<T>;

/** A Nix function of a host's config: the option under which it holds a guest's whole system, or null. */
const whereInHost = (guest: string): string => `config: let vm = config.microvm.vms."${guest}" or { }; in
  if (vm.evaluatedConfig or null) != null then "evaluatedConfig"
  else if (vm.config or null) != null then "config"
  else if (vm.flake or null) != null then "flake.nixosConfigurations.\\"${guest}\\""
  else null`;

/** A guest has an entry of its own in `nixosConfigurations`, or else is declared only inside its host. */
export async function locateSystem(ref: SystemRef, apply: Apply): Promise<string> {
  if (typeof ref === 'string') return ref;
  const { guest, hostAttribute } = ref;
  const own = `nixosConfigurations."${guest}"`;
  if (await apply('nixosConfigurations', `systems: systems ? "${guest}"`, z.boolean())) return own;
  const missing = (where: string): never => raise(new Failure(`The flake has no ${own}, and ${where}.`));
  const option = await apply(`${hostAttribute}.config`, whereInHost(guest), z.string().nullable()).catch(
    (error) => (error instanceof Failure ? missing(`its ${hostAttribute} does not evaluate`) : raise(error)),
  );
  return `${hostAttribute}.config.microvm.vms."${guest}".${option ?? missing(`${hostAttribute} does not declare ${guest}`)}`;
}
