import { once } from 'node:events';
import { createServer } from 'node:net';

/** A loopback `host:port` that was free a moment ago. */
export async function freeAddress() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return `127.0.0.1:${port}`;
}
