import { once } from 'node:events';
import { Agent, type RequestOptions } from 'node:https';
import type { Duplex } from 'node:stream';
import { type ConnectionOptions, connect as connectTls, type TLSSocket } from 'node:tls';
import { type Address, type Dial, dialDirectly } from '../common/dial.ts';
import { messageOf, Unreachable } from '../common/errors.ts';
import { pause, SECOND, withDeadline } from '../common/time.ts';

/** One server's own API. */
export interface ServerRoute {
  name: string;
  /** The server's address, as Slipway knows it. */
  host: string;
  /** The API's address, as the server sees it. */
  address: Address;
  dial: Dial;
}

/** A route gets this long before the next is tried as well. */
const HEAD_START_MS = 500;
const HANDSHAKE_TIMEOUT_MS = 5 * SECOND;

/** k3s and RKE2 write a kubeconfig that points here, on the server itself. */
export function isLocalhost({ host }: Address): boolean {
  return ['127.0.0.1', '::1', 'localhost'].includes(host);
}

/**
 * For a kubeconfig that points at localhost. The address is tried as it is, since Slipway may run on a server or
 * beside a tunnel, and then on each server. The first with the cluster's certificate is kept to while it answers.
 */
export class ServerAgent extends Agent {
  current?: ServerRoute;
  readonly #here?: ServerRoute;

  constructor(
    /** Absent if only the servers are to be tried. */
    address: Address | undefined,
    private readonly servers: () => ServerRoute[],
    maxSockets: number,
  ) {
    super({ keepAlive: true, maxSockets });
    this.#here = address && { name: 'this machine', host: address.host, address, dial: dialDirectly };
  }

  override createConnection(
    options: RequestOptions,
    done?: (error: Error | null, socket: Duplex) => void,
  ): undefined {
    this.#connect(options).then(
      (socket) => done?.(null, socket),
      (error) => done?.(error, undefined as never),
    );
  }

  async #connect(options: RequestOptions): Promise<TLSSocket> {
    const isCurrent = ({ name }: ServerRoute): number => Number(name === this.current?.name);
    const routes = [...(this.#here ? [this.#here] : []), ...this.servers()].sort(
      (a, b) => isCurrent(b) - isCurrent(a),
    );
    let winner: TLSSocket | undefined;
    const attempts: Promise<TLSSocket>[] = [];
    for (const route of routes) {
      const attempt = this.#open(route, options).then((socket) => {
        if (winner) socket.destroy();
        else [winner, this.current] = [socket, route];
        return winner as TLSSocket;
      });
      attempts.push(attempt);
      await Promise.race([attempt.catch(() => undefined), pause(HEAD_START_MS)]);
      if (winner) break;
    }
    return await Promise.any(attempts).catch(({ errors }: AggregateError) => {
      const reasons = errors.map((error, index) => `${routes[index]?.name}: ${messageOf(error)}`);
      throw new Unreachable(`Kubernetes API: ${reasons.join('; ')}`);
    });
  }

  async #open({ dial, address }: ServerRoute, options: RequestOptions): Promise<TLSSocket> {
    const { ca, cert, key, servername, rejectUnauthorized = true } = options as ConnectionOptions;
    const socket = await dial(address);
    const secured = connectTls({
      ca,
      cert,
      key,
      servername,
      rejectUnauthorized,
      host: this.#here?.host ?? 'localhost',
      socket,
    });
    secured.on('close', () => socket.destroy()).on('error', () => secured.destroy());
    socket.on('close', () => secured.destroy());
    try {
      await withDeadline(once(secured, 'secureConnect'), HANDSHAKE_TIMEOUT_MS, 'it');
      return secured;
    } catch (error) {
      secured.destroy();
      throw error;
    }
  }
}
