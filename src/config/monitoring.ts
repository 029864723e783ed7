import { isIPv4 } from 'node:net';
import { z } from 'zod';
import { duration, type Surroundings, secret } from './values.ts';

const LISTEN_HELP =
  'must be a loopback address and a port, such as 127.0.0.1:9464, because the pages ask for no password';

function isLoopbackAndPort(text: string): boolean {
  const [, host = '', port] = /^(.+):(\d{1,5})$/.exec(text) ?? [];
  const isLoopback = host === 'localhost' || host === '[::1]' || (isIPv4(host) && host.startsWith('127.'));
  return isLoopback && Number(port) >= 1 && Number(port) <= 65535;
}

export const listenAddress = z.string(LISTEN_HELP).refine(isLoopbackAndPort, LISTEN_HELP);

export function monitoring(around: Surroundings) {
  // Whoever knows the URL can fake a heartbeat, so it is a secret.
  const url = secret(around).pipe(z.url({ protocol: /^https?$/ }));
  const heartbeat = z.strictObject({ url, every: duration.prefault('1m') });
  return z.strictObject({ listen: listenAddress.optional(), heartbeat: heartbeat.optional() }).prefault({});
}
