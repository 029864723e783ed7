import type { Duplex } from 'node:stream';
import pLimit from 'p-limit';
import type { Client, ClientChannel } from 'ssh2';
import { type Address, ConnectionRefused } from '../common/dial.ts';
import { messageOf, raise, Unreachable } from '../common/errors.ts';
import { outputOf, type ProgramOptions, type ProgramResult } from '../common/program.ts';
import { auditCall } from '../common/remote-calls.ts';
import { SECOND, withDeadline, withTimeLimit } from '../common/time.ts';
import { ownTurn } from '../common/turns.ts';
import { defaultSudo, type MachineSettings } from '../config/inventory.ts';
import { ASK_NIX_FOR_TRUST, showsDistrust } from '../nix/trust.ts';
import { LoginRefused, openConnection, type PresentedKey, presentedHostKey } from './connection.ts';
import { Frame } from './frame.ts';
import { approveHostKey, type HostKey } from './host-keys.ts';
import { type OpenSshAccess, openSshAccess } from './openssh.ts';
import { MOST_SESSIONS, Relays } from './relay.ts';
import { type Script, sh } from './shell.ts';

const CHANNEL_TIMEOUT_MS = 10 * SECOND;
const DEFAULT_TIMEOUT_MS = 30 * SECOND;
/** SSH's reason for a channel that sshd's config forbids. */
const ADMINISTRATIVELY_PROHIBITED = 1;

class Prohibited extends Unreachable {}

export type RemoteOptions = Partial<ProgramOptions> & {
  /** Without sudo. */ asLoginUser?: boolean;
  /** What the script carries out, if it is the wrapping around a change. */
  change?: Script;
  /** It runs the code of a system that is not active yet. */
  stages?: boolean;
};

/** One machine, over one SSH connection that is opened on demand and again after it drops. */
export class SshClient {
  #connection?: Promise<Client>;
  readonly #sessions = pLimit(MOST_SESSIONS);

  #choosingUser?: Promise<void>;
  /** Present once sshd has refused to forward. */
  #relays?: Relays;

  constructor(public settings: MachineSettings) {}

  get name(): string {
    return this.settings.name;
  }

  get paths(): MachineSettings['paths'] {
    return this.settings.paths;
  }

  /** Throws `Unreachable` if no exit code came back: the script may or may not have finished. */
  async run(script: Script, options: RemoteOptions = {}): Promise<ProgramResult> {
    await this.#chooseUser();
    await ownTurn();
    const result = await this.#run(script, options);
    await ownTurn();
    return result;
  }

  async #run(script: Script, options: RemoteOptions = {}): Promise<ProgramResult> {
    const { timeoutMs = DEFAULT_TIMEOUT_MS } = options;
    // The script goes in on standard input, so the login shell, be it fish or nushell, never parses it.
    const command = [...(options.asLoginUser ? [] : this.settings.sudo), 'sh', '-s'].join(' ');
    const { change } = options;
    await auditCall({
      system: 'ssh',
      target: this.name,
      command: (change ?? script).text.trim(),
      changes: change !== undefined,
      disrupts: (change ?? script).disrupts,
      stages: options.stages,
    });
    // sudo replaces the PATH on Debian, and a shell with no terminal may never have put Nix on it.
    const onPath = sh`export PATH="$PATH":${this.paths.nix}
${script}`;
    return await this.#sessions(() =>
      withTimeLimit(timeoutMs, options.signal, async (signal) => {
        const channel = await this.#open<ClientChannel>((client, opened) => client.exec(command, opened));
        return await new Promise<ProgramResult>((resolve, reject) => {
          const frame = new Frame(options);
          channel.on('data', frame.stdout.add);
          channel.stderr.on('data', frame.stderr.add);
          const abort = (): void => {
            reject(options.signal?.reason ?? new Unreachable(`${this.name}: ${messageOf(signal.reason)}`));
            channel.close();
          };
          channel.on('error', reject);
          channel.on('close', (code: number | null | undefined) => {
            signal.removeEventListener('abort', abort);
            const result = frame.result(code);
            if (result) resolve(result);
            else reject(new Unreachable(`SSH to ${this.name} dropped in the middle of a command`));
          });
          if (signal.aborted) return abort();
          signal.addEventListener('abort', abort);
          channel.end(frame.around(onPath));
        });
      }),
    );
  }

  /** The output of a script that must succeed. */
  async output(what: string, script: Script, options?: RemoteOptions): Promise<string> {
    return outputOf(await this.run(script, options), `${what} on ${this.name}`);
  }

  /** Connects to an address as this machine sees it. */
  readonly dial = async ({ host, port }: Address): Promise<Duplex> => {
    await this.#chooseUser();
    try {
      if (!this.#relays)
        return await this.#open<ClientChannel>((client, opened) =>
          client.forwardOut('127.0.0.1', 0, host, port, opened),
        );
    } catch (error) {
      if (!(error instanceof Prohibited)) throw error;
    }
    this.#relays ??= new Relays(() => openConnection(this.settings));
    return await this.#inTime(this.#relays.open({ host, port }, AbortSignal.timeout(CHANNEL_TIMEOUT_MS)));
  };

  /** The host key that the machine shows now, read without logging in to it. */
  presentedKey(): Promise<PresentedKey> {
    return presentedHostKey(this.settings);
  }

  /** The same address, trusting this one key alone. It has a connection of its own, for the caller to close. */
  pinnedTo({ key }: HostKey, user = this.settings.user): SshClient {
    const other = user === this.settings.user ? {} : { user, sudo: defaultSudo(user), orRoot: undefined };
    return new SshClient({ ...this.settings, pinnedKey: key, ...other });
  }

  /** From now on, every worker trusts this key in place of the machine's old ones. */
  async approveKey(key: HostKey): Promise<void> {
    await approveHostKey(this.settings, key);
    this.close();
  }

  /** Its files go in `stateDir`, if the settings name none. */
  async openSsh(stateDir?: string): Promise<OpenSshAccess> {
    // If the machine is away or not trusted, it is for OpenSSH to say so.
    await this.#chooseUser().catch(() => undefined);
    return await openSshAccess({ stateDir, ...this.settings });
  }

  /** Drops the connection. The next use opens another. */
  close(): void {
    this.#connection?.then((client) => client.destroy()).catch(() => undefined);
    this.#connection = undefined;
    this.#relays?.close();
    this.#relays = undefined;
  }

  /** A config that names no user means root, so root stands in for an SSH config's user who can't do the work. */
  async #chooseUser(): Promise<void> {
    const { orRoot } = this.settings;
    if (!orRoot) return;
    const refusedIsFalse = (error: unknown): false =>
      error instanceof LoginRefused ? false : raise(error as Error);
    const choose = async (): Promise<void> => {
      const own = { ...this.settings, orRoot: undefined };
      const root = new SshClient({ ...own, user: 'root', sudo: orRoot.sudo });
      const works = (machine: SshClient): Promise<boolean> =>
        machine.#run(sh`true`).then(({ code }) => code === 0, refusedIsFalse);
      const isFit =
        (await works(this)) &&
        !(orRoot.getsClosures && showsDistrust(await this.#run(ASK_NIX_FOR_TRUST, { asLoginUser: true })));
      const takesRoot = isFit ? false : await works(root).catch(() => undefined);
      root.close();
      // With no clear answer for root, the question stays open until the next use.
      if (takesRoot === undefined) return;
      if (takesRoot) this.close();
      this.settings = takesRoot ? root.settings : own;
    };
    this.#choosingUser ??= choose().finally(() => {
      this.#choosingUser = undefined;
    });
    await this.#choosingUser;
  }

  async #open<T>(
    request: (client: Client, opened: (error: Error | undefined, channel: T) => void) => void,
  ): Promise<T> {
    const client = await this.#connect();
    const opening = new Promise<T>((resolve, reject) =>
      request(client, (error, channel) => (error ? reject(error) : resolve(channel))),
    );
    return await this.#inTime(opening);
  }

  #inTime<T>(opening: Promise<T>): Promise<T> {
    return withDeadline(opening, CHANNEL_TIMEOUT_MS, 'it').catch((error) => {
      if (/connection refused/i.test(messageOf(error))) throw new ConnectionRefused('connection refused');
      const Type = error.reason === ADMINISTRATIVELY_PROHIBITED ? Prohibited : Unreachable;
      throw new Type(`SSH to ${this.name}: ${messageOf(error)}`);
    });
  }

  #connect(): Promise<Client> {
    if (this.#connection) return this.#connection;
    const connection = openConnection(this.settings);
    const forget = (): void => {
      if (this.#connection === connection) this.#connection = undefined;
    };
    connection.then((client) => client.on('close', forget).on('error', forget), forget);
    this.#connection = connection;
    return connection;
  }
}
