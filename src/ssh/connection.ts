import { spawn } from 'node:child_process';
import { Duplex } from 'node:stream';
import ssh2, { type Client, type ConnectConfig } from 'ssh2';
import { Failure, messageOf, Unreachable } from '../common/errors.ts';
import { lastLines } from '../common/format.ts';
import { signalProcess } from '../common/program.ts';
import { SECOND, withDeadline } from '../common/time.ts';
import type { SshLogin } from '../config/inventory.ts';
import {
  EVERY_ALGORITHM,
  type HostKey,
  hostKeyOf,
  keysOnRecord,
  knownKeys,
  type Trust,
} from './host-keys.ts';
import { identitiesOf } from './identities.ts';

const CONNECT_TIMEOUT_MS = 10 * SECOND;

/** The machine took none of the keys, or there was none to offer. */
export class LoginRefused extends Failure {
  constructor(
    reason: string,
    readonly login: SshLogin,
  ) {
    super(reason);
  }
}

export interface PresentedKey extends HostKey {
  trust: Trust;
}

/** The way to a machine that is not reached directly. */
interface Passage {
  sock: Duplex;
  close(): void;
}

async function throughJump(jump: SshLogin, { name, address, port }: SshLogin): Promise<Passage> {
  const client = await openConnection(jump);
  const forwarding = new Promise<Duplex>((resolve, reject) =>
    client.forwardOut('127.0.0.1', 0, address, port, (error, channel) =>
      error ? reject(error) : resolve(channel),
    ),
  );
  try {
    return { sock: await withDeadline(forwarding, CONNECT_TIMEOUT_MS, 'it'), close: () => client.destroy() };
  } catch (error) {
    client.destroy();
    throw new Unreachable(`SSH to ${name} through ${jump.name}: ${messageOf(error)}`);
  }
}

function throughCommand(command: string): Passage {
  const child = spawn('sh', ['-c', `exec ${command}`], { detached: true });
  let complaint = '';
  child.stderr.on('data', (chunk) => {
    complaint = `${complaint}${chunk}`.slice(-1000);
  });
  const sock = new Duplex({
    read: () => child.stdout.resume(),
    write: (chunk, _, written) => child.stdin.write(chunk, () => written()),
  });
  child.stdout.on('data', (chunk) => sock.push(chunk) || child.stdout.pause());
  // A broken pipe says less than the command's last words, which are all in once it has closed.
  child.stdin.on('error', () => undefined);
  child.on('error', (error) => sock.destroy(error));
  child.on('close', () =>
    sock.destroy(new Error(`its ProxyCommand ended. ${lastLines(complaint, 1)}`.trim())),
  );
  return { sock, close: () => child.pid && child.exitCode === null && signalProcess(-child.pid, 'SIGTERM') };
}

async function handshake(
  login: SshLogin,
  options: ConnectConfig,
  objectionTo: (key: Buffer) => Error | undefined,
  refusal: string,
): Promise<Client> {
  const { jump, proxyCommand } = login;
  const passage = jump
    ? await throughJump(jump, login)
    : proxyCommand
      ? throughCommand(proxyCommand)
      : undefined;
  return await new Promise((resolve, reject) => {
    const client = new ssh2.Client();
    client
      .on('ready', () => resolve(client.setNoDelay(true)))
      .on('close', () => {
        passage?.close();
        reject(new Unreachable(`SSH to ${login.name}: the connection closed`));
      })
      .on('error', (error) => {
        // A broken agent leaves the other keys still to be tried.
        if (error.level === 'agent') return;
        client.destroy();
        passage?.close();
        const isRefused = error.level === 'client-authentication' || /too many auth/i.test(error.message);
        reject(
          isRefused
            ? new LoginRefused(refusal, login)
            : new Unreachable(`SSH to ${login.name}: ${error.message}`),
        );
      })
      .connect({
        ...options,
        sock: passage?.sock,
        host: login.address,
        port: login.port,
        username: login.user,
        hostVerifier: (key: Buffer): boolean => {
          const objection = objectionTo(key);
          if (objection) reject(objection);
          return !objection;
        },
        readyTimeout: CONNECT_TIMEOUT_MS,
        keepaliveInterval: 4 * SECOND,
        keepaliveCountMax: 3,
      });
  });
}

/** Logs in, and only ever to a machine whose host key is on record. */
export async function openConnection(login: SshLogin): Promise<Client> {
  if (login.problem) throw new Failure(login.problem);
  const [keys, { methods, problems }] = await Promise.all([knownKeys(login), identitiesOf(login)]);
  if (methods.length === 0)
    throw new LoginRefused(problems.join('. ') || `Slipway has no SSH key to offer ${login.name}`, login);
  const refusal = `${login.name} accepted none of Slipway's SSH keys for the user ${login.user}`;
  const options = { authHandler: methods, algorithms: { serverHostKey: keys.algorithms } };
  return await handshake(login, options, keys.objectionTo, [refusal, ...problems].join('. '));
}

/** Hangs up as soon as the machine has shown its key. Of several, it shows one of a kind that is on record. */
export async function presentedHostKey(login: SshLogin): Promise<PresentedKey> {
  if (login.problem) throw new Failure(login.problem);
  const keys = await keysOnRecord(login);
  const serverHostKey = [...new Set([...keys.algorithms, ...EVERY_ALGORITHM])];
  let presented: HostKey | undefined;
  const note = (key: Buffer): Error => {
    presented = hostKeyOf(key);
    return new Error('Only the key was wanted');
  };
  const ending = await handshake(login, { algorithms: { serverHostKey } }, note, '').catch((error) => error);
  if (!presented) throw ending;
  return { ...presented, trust: keys.trustIn(presented) };
}
