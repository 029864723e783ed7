import { randomBytes } from 'node:crypto';
import type { Client, ClientChannel } from 'ssh2';
import { type Address, ConnectionRefused } from '../common/dial.ts';
import { Unreachable } from '../common/errors.ts';
import { lastLines } from '../common/format.ts';
import { sh } from './shell.ts';

// A TCP connection from a machine whose sshd forwards none, as on stock Harvester. Bash opens it, and `cat` carries it.

/** Half of what OpenSSH allows on a connection, since it frees a session's slot only a moment after its end. */
export const MOST_SESSIONS = 5;

/** Either end's closing ends both copies. The mark is not spelled out, in case the input is echoed. */
const RELAY = `
  exec 3<> "/dev/tcp/$1/$2" 4<&0 || exit
  printf %s-open "$3"
  { cat <&4 >&3; kill $$; } > /dev/null 2>&1 &
  exec cat <&3`;

/** Resolves once the far end has accepted. A TLS server says nothing first, so all up to the mark is the login's. */
function relayOver(channel: ClientChannel, { host, port }: Address): Promise<void> {
  const nonce = randomBytes(16).toString('hex');
  return new Promise((resolve, reject) => {
    let [printed, errors] = ['', ''];
    const read = (chunk: Buffer): void => {
      printed = (printed + chunk.toString('latin1')).slice(-1024);
      if (!printed.endsWith(`${nonce}-open`)) return;
      channel.off('data', read).pause();
      resolve();
    };
    channel.stderr.on('data', (chunk: Buffer) => {
      errors = (errors + chunk).slice(-1024);
    });
    channel.on('data', read).on('error', reject);
    channel.on('close', () =>
      reject(
        /connection refused/i.test(errors + printed)
          ? new ConnectionRefused('connection refused')
          : new Unreachable(
              `its sshd forwards no connection, and Bash could not open one: ${lastLines(errors, 1)}`,
            ),
      ),
    );
    channel.write(`${sh`export LC_ALL=C; exec bash -c ${RELAY} relay ${host} ${port} ${nonce}`.text}\n`);
  });
}

/** A relay holds a session for as long as it lasts, so relays get SSH connections of their own. */
export class Relays {
  readonly #connections = new Set<{ client: Promise<Client>; sessions: number }>();

  constructor(private readonly connect: () => Promise<Client>) {}

  async open(address: Address, signal: AbortSignal): Promise<ClientChannel> {
    const connection = [...this.#connections].find(({ sessions }) => sessions < MOST_SESSIONS) ?? this.#add();
    connection.sessions += 1;
    const release = (): void => {
      connection.sessions -= 1;
    };
    const client = await connection.client;
    const channel = await new Promise<ClientChannel>((resolve, reject) =>
      client.exec('sh -s', (error, opened) => (error ? reject(error) : resolve(opened))),
    ).catch((error) => {
      release();
      throw error;
    });
    channel.on('close', release);
    const giveUp = (): void => void channel.destroy();
    if (signal.aborted) giveUp();
    signal.addEventListener('abort', giveUp);
    await relayOver(channel, address).finally(() => signal.removeEventListener('abort', giveUp));
    return channel;
  }

  close(): void {
    for (const { client } of this.#connections) client.then((open) => open.destroy()).catch(() => undefined);
    this.#connections.clear();
  }

  #add(): { client: Promise<Client>; sessions: number } {
    const connection = { client: this.connect(), sessions: 0 };
    const forget = (): void => void this.#connections.delete(connection);
    connection.client.then((client) => client.on('close', forget).on('error', forget), forget);
    this.#connections.add(connection);
    return connection;
  }
}
