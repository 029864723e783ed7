import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { type Address, type Dial, splice } from '../common/dial.ts';

/** gRPC dials only by address, so this gives any `Dial` a port on loopback. TLS still runs end to end. */
export class Tunnel {
  /** Why the latest dial failed. gRPC's own error for that says only "connection dropped". */
  lastError?: unknown;
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  private constructor(dial: Dial, address: Address) {
    this.#server = createServer({ noDelay: true }, (socket) => {
      this.#sockets.add(socket);
      socket.on('close', () => this.#sockets.delete(socket)).on('error', () => socket.destroy());
      dial(address).then(
        (remote) => {
          this.lastError = undefined;
          if (socket.destroyed) remote.destroy();
          else splice(socket, remote);
        },
        (error: unknown) => {
          this.lastError = error;
          socket.destroy();
        },
      );
    });
  }

  static async open(dial: Dial, address: Address): Promise<Tunnel> {
    const tunnel = new Tunnel(dial, address);
    await once(tunnel.#server.listen(0, '127.0.0.1').unref(), 'listening');
    return tunnel;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }
}
