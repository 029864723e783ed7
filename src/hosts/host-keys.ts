import { createHash } from 'node:crypto';
import type { ServerHostKeyAlgorithm } from 'ssh2';
import { Refusal } from '../common/errors.ts';
import { runProgram } from '../common/program.ts';
import { SECOND } from '../common/time.ts';
import type { MachineSettings } from '../config/inventory.ts';

const ALGORITHMS: Record<string, ServerHostKeyAlgorithm[]> = {
  'ssh-ed25519': ['ssh-ed25519'],
  'ecdsa-sha2-nistp256': ['ecdsa-sha2-nistp256'],
  'ecdsa-sha2-nistp384': ['ecdsa-sha2-nistp384'],
  'ecdsa-sha2-nistp521': ['ecdsa-sha2-nistp521'],
  'ssh-rsa': ['rsa-sha2-512', 'rsa-sha2-256'],
};

export interface KnownKeys {
  /** Only the kinds on record are offered, or a server with several would show one that isn't. */
  algorithms: ServerHostKeyAlgorithm[];
  objectionTo(key: Buffer): Refusal | undefined;
}

function fingerprint(key: Buffer): string {
  return `SHA256:${createHash('sha256').update(key).digest('base64').replace(/=+$/, '')}`;
}

/** OpenSSH does the look-up, so hashed names, ports and wildcards mean what they mean to `ssh`. */
export async function knownKeys({ name, address, port, knownHosts }: MachineSettings): Promise<KnownKeys> {
  const entry = port === 22 ? address : `[${address}]:${port}`;
  const found = await runProgram(['ssh-keygen', '-F', entry, '-f', knownHosts], { timeoutMs: 5 * SECOND });
  const lines = [...found.stdout.matchAll(/^(?:@(\S+)\s+)?[^#\s]\S*\s+(\S+)\s+(\S+)/gm)].map(
    ([, marker, type = '', key]) => ({ marker, type, key }),
  );
  const trusted = lines.filter(({ marker, type }) => !marker && type in ALGORITHMS);
  if (trusted.length === 0) {
    throw new Refusal(
      `${name} has no host key in ${knownHosts}. Connect to ${entry} once with ssh, and check the fingerprint.`,
    );
  }
  return {
    algorithms: [...new Set(trusted.flatMap(({ type }) => ALGORITHMS[type] ?? []))],
    objectionTo(presented: Buffer): Refusal | undefined {
      const matches = lines.filter(({ key }) => key === presented.toString('base64'));
      const isRevoked = matches.some(({ marker }) => marker === 'revoked');
      if (!isRevoked && matches.some(({ marker }) => !marker)) return undefined;
      const fault = isRevoked ? 'is revoked' : 'is not the one';
      return new Refusal(
        `The host key of ${name} (${fingerprint(presented)}) ${fault} in ${knownHosts}, so Slipway did not log in.`,
      );
    },
  };
}
