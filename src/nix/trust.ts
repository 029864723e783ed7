import type { ProgramResult } from '../common/program.ts';
import { sh } from '../ssh/shell.ts';

/** Every version of the daemon warns an untrusted user who names a substituter. Only new ones report trust itself. */
export const ASK_NIX_FOR_TRUST = sh`nix --extra-experimental-features nix-command store ping --option substituters dummy://`;

export function showsDistrust({ stdout, stderr }: ProgramResult): boolean {
  return /untrusted substituter|^Trusted: 0/m.test(`${stderr}\n${stdout}`);
}
