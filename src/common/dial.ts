import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import { codeOf, messageOf, Unreachable } from './errors.ts';

export interface Address {
  host: string;
  port: number;
}

/** Opens a TCP connection, directly or through SSH. */
export type Dial = (address: Address) => Promise<Duplex>;

/** The machine answered that nothing listens there, which is more than silence tells. */
export class ConnectionRefused extends Unreachable {}

const CONNECT_TIMEOUT_MS = 10_000;

export const dialDirectly: Dial = (address) =>
  new Promise((resolve, reject) => {
    const socket = connect({ ...address, noDelay: true, timeout: CONNECT_TIMEOUT_MS });
    socket.once('connect', () => resolve(socket.setTimeout(0)));
    socket.once('timeout', () => socket.destroy(new Error('connection timed out')));
    socket.on('error', (error) =>
      reject(
        codeOf(error) === 'ECONNREFUSED'
          ? new ConnectionRefused('connection refused')
          : new Unreachable(messageOf(error)),
      ),
    );
  });

/** Reads `host:port` or a URL. */
export function parseAddress(text: string): Address {
  const url = new URL(text.includes('://') ? text : `https://${text}`);
  return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || 443) };
}

/** Joins two connections, and ends each with the other. */
export function splice(a: Duplex, b: Duplex): void {
  for (const [from, to] of [
    [a, b],
    [b, a],
  ] as const) {
    from.pipe(to);
    from.on('error', () => to.destroy());
    from.on('close', () => to.destroy());
  }
}
