import { messageOf, raise, Unreachable, UsageError } from '../../common/errors.ts';
import type { SshClient } from '../../ssh/client.ts';
import { LoginRefused } from '../../ssh/connection.ts';
import { keysOnRecord } from '../../ssh/host-keys.ts';
import { sh } from '../../ssh/shell.ts';
import { localUser } from '../../ssh/ssh-config.ts';
import { type Draft, definedIn, type Keys } from './draft.ts';

/** The keys to write for a machine, with either a login that works or the reason why none does. */
export interface FoundLogin {
  keys: Keys;
  machine?: SshClient;
  problem?: string;
}

/** Reads `[name=][user@]host[:port]`. */
export function parseDestination(typed: string): [string, Keys] {
  const [, name, user, bracketed, plain, port] =
    /^(?:([^=@]+)=)?(?:([^@]+)@)?(?:\[(.+)\]|([^:=@]+))(?::(\d+))?$/.exec(typed.trim()) ??
    raise(new UsageError(`"${typed}" is not a host. Write [name=][user@]host[:port].`));
  const address = bracketed ?? plain ?? '';
  return [name ?? address, definedIn({ address: name && address, user, port: port && Number(port) })];
}

function machineWith(draft: Draft, name: string, keys: Keys): SshClient {
  return draft.open({ ...draft.hosts, [name]: keys }).ssh(name);
}

async function logIn(draft: Draft, name: string, keys: Keys, host?: string): Promise<FoundLogin> {
  const machine = machineWith(draft, name, keys);
  try {
    await machine.output('Running a shell', sh`true`, { asLoginUser: true });
    return { keys, machine };
  } catch (error) {
    const { user, jump, proxyCommand } = machine.settings;
    // With no user named, Slipway means root and `ssh` means the person who runs it. Harvester has only `rancher`.
    const username = draft.cluster.distribution === 'harvester' ? 'rancher' : localUser().username;
    let other: FoundLogin | undefined;
    if (error instanceof LoginRefused && !keys.user && !draft.ssh.user && user !== username)
      other = await logIn(draft, name, { ...keys, user: username });
    // Guests are often on a network that only their host is on.
    if (error instanceof Unreachable && host && !jump && !proxyCommand && !keys.proxyJump)
      other = await logIn(draft, name, { ...keys, proxyJump: host });
    return other?.machine ? other : { keys, problem: messageOf(error) };
  }
}

/** Tries each way whose host key is on record. Nothing is sent to an address that the user's files don't know. */
export async function findLogin(
  draft: Draft,
  name: string,
  ways: Keys[],
  host?: string,
): Promise<FoundLogin> {
  let first: FoundLogin | undefined;
  for (const keys of ways) {
    const { settings } = machineWith(draft, name, keys);
    if (!settings.problem && (await keysOnRecord(settings)).algorithms.length === 0) continue;
    const found = await logIn(draft, name, keys, host);
    if (found.machine) return found;
    first ??= found;
  }
  const isAlias = machineWith(draft, name, ways[0] ?? {}).settings.address !== name.toLowerCase();
  const keys = (isAlias ? ways[0] : (ways[1] ?? ways[0])) ?? {};
  return first ?? { keys, problem: `${name} has no host key on record` };
}
