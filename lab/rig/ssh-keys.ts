import { mkdir, readFile } from 'node:fs/promises';
import type { Site } from '../site.ts';
import { ADDRESSES } from './network.ts';

/** Texts by their path on a machine. */
export type Files = Record<string, string>;

interface KeyPair {
  secret: string;
  public: string;
}

export interface SshKeys {
  client: { identity: string; knownHosts: string };
  /** A machine's host key, and the config that lets the bot in. */
  server(machine: string): Files;
}

export async function createSshKeys(site: Site): Promise<SshKeys> {
  await mkdir(site.path('ssh'));
  const generate = async (name: string): Promise<KeyPair> => {
    const file = site.path('ssh', name);
    await site.run([site.tool('ssh-keygen'), '-q', '-t', 'ed25519', '-N', '', '-C', name, '-f', file]);
    return { secret: await readFile(file, 'utf8'), public: await readFile(`${file}.pub`, 'utf8') };
  };
  const user = await generate('slipway');
  const servers: Record<string, Files> = {};
  let knownHosts = '';
  for (const [name, address] of Object.entries(ADDRESSES)) {
    const key = await generate(name);
    knownHosts += `${name},${address} ${key.public}`;
    servers[name] = {
      '/etc/ssh/ssh_host_ed25519_key': key.secret,
      '/etc/ssh/authorized_keys': user.public,
      '/etc/ssh/sshd_config.d/rig.conf': [
        `ListenAddress ${address}`,
        'HostKey /etc/ssh/ssh_host_ed25519_key',
        'AuthorizedKeysFile /etc/ssh/authorized_keys\n',
      ].join('\n'),
    };
  }
  return {
    client: { identity: user.secret, knownHosts },
    server: (machine) => servers[machine] ?? {},
  };
}
