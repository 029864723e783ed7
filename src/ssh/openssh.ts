import { Failure } from '../common/errors.ts';
import type { SshLogin } from '../config/inventory.ts';
import { knownKeys } from './host-keys.ts';
import { agentOf, identityFilesOf } from './identities.ts';
import { sh } from './shell.ts';
import { sshFile } from './ssh-files.ts';

/** How OpenSSH logs in just as Slipway does. The options fix the address, so any destination will do. */
export interface OpenSshAccess {
  /** Each as `Key=value`. */
  options: string[];
  /** For `ssh`, before the destination. */
  argv: string[];
  /** The same options, for `ssh -F`. */
  configFile: string;
  /** Must be in the program's environment. It may hold the passphrase. */
  env: Record<string, string>;
}

const HOST_KEY_NAME = 'slipway';
const ASKPASS = '#!/bin/sh\nprintf \'%s\\n\' "$SLIPWAY_SSH_PASSPHRASE"\n';

const literal = (text: string): string => text.replaceAll('%', '%%');
const quoted = (path: string): string => JSON.stringify(literal(path));

async function proxyCommandOf({ jump, proxyCommand, stateDir }: SshLogin): Promise<string | undefined> {
  if (!jump) return proxyCommand && literal(proxyCommand);
  const { configFile } = await openSshAccess({ stateDir, ...jump });
  return `${literal(sh`ssh -F ${configFile}`.text)} -W '[%h]:%p' jump`;
}

/** Nothing is left for OpenSSH to look up: it gets the keys that Slipway trusts, and no other config. */
export async function openSshAccess(login: SshLogin): Promise<OpenSshAccess> {
  if (login.problem) throw new Failure(login.problem);
  const { stateDir, passphrase } = login;
  const { trusted } = await knownKeys(login);
  const hostKeys = trusted.map(({ type, key }) => `${HOST_KEY_NAME} ${type} ${key}\n`).join('');
  const [identities, agent, proxyCommand] = [
    identityFilesOf(login),
    agentOf(login),
    await proxyCommandOf(login),
  ];
  const options = [
    `HostName=${literal(login.address)}`,
    `Port=${login.port}`,
    `User=${login.user}`,
    ...(identities.length > 0 ? identities.map(quoted) : ['none']).map((file) => `IdentityFile=${file}`),
    `IdentitiesOnly=${login.identityFile || login.identitiesOnly ? 'yes' : 'no'}`,
    `IdentityAgent=${agent ? quoted(agent) : 'none'}`,
    ...(proxyCommand ? [`ProxyCommand=${proxyCommand}`] : []),
    `HostKeyAlias=${HOST_KEY_NAME}`,
    `UserKnownHostsFile=${quoted(sshFile(stateDir, 'known_hosts', hostKeys))}`,
    'GlobalKnownHostsFile=/dev/null',
    'StrictHostKeyChecking=yes',
    'CheckHostIP=no',
    'UpdateHostKeys=no',
    // So the passphrase can never be sent to a machine as a password.
    'PreferredAuthentications=publickey',
    `BatchMode=${passphrase ? 'no' : 'yes'}`,
    'ConnectTimeout=10',
    'ServerAliveInterval=5',
  ];
  return {
    options,
    argv: ['-F', '/dev/null', ...options.flatMap((option) => ['-o', option])],
    configFile: sshFile(stateDir, 'conf', `${options.join('\n')}\n`),
    env: passphrase
      ? {
          SSH_ASKPASS: sshFile(stateDir, 'sh', ASKPASS),
          SSH_ASKPASS_REQUIRE: 'force',
          SLIPWAY_SSH_PASSPHRASE: passphrase,
        }
      : {},
  };
}
