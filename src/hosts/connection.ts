import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import ssh2, { type AnyAuthMethod, type Client } from 'ssh2';
import { codeOf, Failure, Unreachable } from '../common/errors.ts';
import { SECOND } from '../common/time.ts';
import type { MachineSettings } from '../config/inventory.ts';
import { knownKeys } from './host-keys.ts';

const DEFAULT_IDENTITIES = ['id_ed25519', 'id_ecdsa', 'id_rsa'];

async function readIdentity(file: string): Promise<Buffer> {
  const key = await readFile(file).catch((error) => {
    throw new Failure(`Can't read the SSH key ${file} (${codeOf(error)})`);
  });
  const parsed = ssh2.utils.parseKey(key);
  if (parsed instanceof Error) throw new Failure(`Can't use the SSH key ${file}: ${parsed.message}`);
  return key;
}

async function loginMethods({ identityFile, user: username }: MachineSettings): Promise<AnyAuthMethod[]> {
  if (identityFile) return [{ type: 'publickey', username, key: await readIdentity(identityFile) }];
  const keys = await Promise.all(
    DEFAULT_IDENTITIES.map((name) => readIdentity(join(homedir(), '.ssh', name)).catch(() => undefined)),
  );
  const agent = process.env.SSH_AUTH_SOCK;
  return [
    ...(agent ? [{ type: 'agent' as const, username, agent }] : []),
    ...keys.flatMap((key) => (key ? [{ type: 'publickey' as const, username, key }] : [])),
  ];
}

/** Logs in, and only ever to a machine whose host key is on record. */
export async function openConnection(settings: MachineSettings): Promise<Client> {
  const [keys, authHandler] = await Promise.all([knownKeys(settings), loginMethods(settings)]);
  return await new Promise((resolve, reject) => {
    const client = new ssh2.Client();
    client
      .on('ready', () => resolve(client.setNoDelay(true)))
      .on('close', () => reject(new Unreachable(`SSH to ${settings.name}: the connection closed`)))
      .on('error', (error) => {
        // A broken agent leaves the key files still to be tried.
        if (error.level === 'agent') return;
        client.destroy();
        reject(
          error.level === 'client-authentication'
            ? new Failure(
                `${settings.name} accepted none of Slipway's SSH keys for the user ${settings.user}`,
              )
            : new Unreachable(`SSH to ${settings.name}: ${error.message}`),
        );
      })
      .connect({
        host: settings.address,
        port: settings.port,
        username: settings.user,
        authHandler,
        algorithms: { serverHostKey: keys.algorithms },
        hostVerifier: (key: Buffer): boolean => {
          const objection = keys.objectionTo(key);
          if (objection) reject(objection);
          return !objection;
        },
        readyTimeout: 10 * SECOND,
        keepaliveInterval: 4 * SECOND,
        keepaliveCountMax: 3,
      });
  });
}
