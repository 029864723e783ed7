import { createHash, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { parseAddress } from '../common/dial.ts';
import { Failure, messageOf } from '../common/errors.ts';
import { MIB } from '../common/format.ts';
import type { Log } from '../common/log.ts';
import { SECOND } from '../common/time.ts';
import type { Config } from '../config/schema.ts';
import { alertSchema } from './client.ts';

const notificationSchema = z.object({
  version: z.literal('4'),
  truncatedAlerts: z.number().default(0),
  alerts: z.array(alertSchema.extend({ status: z.enum(['firing', 'resolved']) })),
});
export type Notification = z.output<typeof notificationSchema>;

interface Receiver extends NonNullable<Config['alerts']['webhook']> {
  clusters: string[];
  receive(cluster: string, notification: Notification): Promise<void>;
}

const MOST_BYTES = 4 * MIB;

const digestOf = (text: string): Buffer => createHash('sha256').update(text).digest();

/** Alertmanager tries again after a 5xx, and not after a 4xx. */
async function replyTo(
  request: IncomingMessage,
  { secret, clusters, receive }: Receiver,
): Promise<[number, string]> {
  const { method, url = '', headers } = request;
  if (!timingSafeEqual(digestOf(headers.authorization ?? ''), digestOf(`Bearer ${secret}`)))
    return [401, 'Send the secret as a bearer token.'];
  const cluster = clusters.find((name) => url === `/alertmanager/${name}`);
  if (!cluster) return [404, `The paths are ${clusters.map((name) => `/alertmanager/${name}`).join(', ')}.`];
  if (method !== 'POST') return [405, 'Only POST.'];
  if (!(Number(headers['content-length']) <= MOST_BYTES))
    return [413, 'It needs a Content-Length of 4 MiB at most. Set max_alerts.'];
  const { data } = notificationSchema.safeParse(await json(request).catch(() => undefined));
  if (!data) return [400, 'That is no notification of version 4.'];
  await receive(cluster, data);
  return [200, 'Taken.'];
}

/** Returns the way to stop. */
export async function serveWebhook(receiver: Receiver, log: Log): Promise<() => void> {
  const server = createServer(
    { requestTimeout: 30 * SECOND, headersTimeout: 10 * SECOND },
    async (request, response) => {
      const [status, text] = await replyTo(request, receiver).catch((error): [number, string] => {
        log.warn({ err: error }, "Alertmanager's notification was not taken");
        return [503, 'Try again.'];
      });
      response.writeHead(status, { 'content-type': 'text/plain', connection: 'close' }).end(`${text}\n`);
    },
  );
  await once(server.listen(parseAddress(receiver.listen)), 'listening').catch((error) => {
    throw new Failure(`Can't take Alertmanager's webhooks on ${receiver.listen}: ${messageOf(error)}.`);
  });
  log.info({ listen: receiver.listen }, "Taking Alertmanager's webhooks");
  return () => server.close().closeAllConnections();
}
