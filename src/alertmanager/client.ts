import { z } from 'zod';
import { Failure, messageOf, Unreachable } from '../common/errors.ts';
import { truncate } from '../common/format.ts';
import { auditCall } from '../common/remote-calls.ts';
import { SECOND } from '../common/time.ts';
import type { AlertmanagerConfig } from '../config/schema.ts';
import type { KubeApi } from '../kube/api.ts';
import { strings } from '../kube/objects.ts';

export const alertSchema = z.object({
  labels: strings,
  annotations: strings,
  fingerprint: z.string(),
  startsAt: z.string(),
});
export type Alert = z.output<typeof alertSchema>;

const matcher = z.object({
  name: z.string(),
  value: z.string(),
  isRegex: z.boolean(),
  isEqual: z.boolean().default(true),
});
export type Matcher = z.output<typeof matcher>;

const silenceSchema = z.object({
  id: z.string(),
  matchers: z.array(matcher),
  startsAt: z.string(),
  endsAt: z.string(),
  comment: z.string(),
  status: z.object({ state: z.string() }),
});
export type Silence = z.output<typeof silenceSchema>;

/** They always fire, to show that alerting works. Silencing `Watchdog` pages someone. */
export const ALWAYS_FIRING = ['Watchdog', 'InfoInhibitor'];

const TIMEOUT_MS = 10 * SECOND;
const DEFAULT_PORT = '9093';

/** As RBAC names it under `services/proxy`. */
export function proxyTargetOf(service: string): { namespace: string; name: string } {
  const [namespace = '', name, port = DEFAULT_PORT] = service.split(/[/:]/);
  return { namespace, name: `http:${name}:${port}` };
}

/** Alertmanager's API, by its URL or through the API server's proxy. */
export class Alertmanager {
  constructor(
    readonly config: AlertmanagerConfig,
    private readonly kube: KubeApi,
  ) {}

  async version(): Promise<string> {
    return (await this.#get('/status', z.object({ versionInfo: z.object({ version: z.string() }) })))
      .versionInfo.version;
  }

  /** This cluster's, without those that are silenced or inhibited. */
  async firing(): Promise<Alert[]> {
    const alerts = await this.#get('/alerts', z.array(alertSchema), {
      silenced: 'false',
      inhibited: 'false',
    });
    return alerts.filter(
      ({ labels }) =>
        !ALWAYS_FIRING.includes(labels.alertname ?? '') &&
        Object.entries(this.config.match).every(([name, value]) => labels[name] === value),
    );
  }

  async activeSilences(): Promise<Silence[]> {
    return (await this.#get('/silences', z.array(silenceSchema))).filter(
      ({ status }) => status.state !== 'expired',
    );
  }

  /** With the `id`, matchers and start that are stored, it extends that silence. Otherwise it makes a new one. */
  async postSilence(silence: Omit<Silence, 'id' | 'status'> & { id?: string }): Promise<void> {
    await this.#send('POST', '/silences', {}, { ...silence, createdBy: 'Slipway' });
  }

  async #get<T>(path: string, schema: z.ZodType<T>, query: Record<string, string> = {}): Promise<T> {
    const text = await this.#send('GET', path, query);
    try {
      return schema.parse(JSON.parse(text));
    } catch {
      throw new Failure(`What answers at ${this.config.url ?? this.config.service} is no Alertmanager.`);
    }
  }

  /** A silence changes nothing that runs, and lapses by itself, so it is journalled but is no change. */
  async #send(
    method: 'GET' | 'POST',
    path: string,
    query: Record<string, string>,
    body?: object,
  ): Promise<string> {
    const { url = '', service, authorization } = this.config;
    if (service) {
      const { namespace, name } = proxyTargetOf(service);
      const proxy = `/api/v1/namespaces/${namespace}/services/${name}/proxy`;
      return await this.kube.send(method, `${proxy}/api/v2${path}`, { query, body, changesNothing: true });
    }
    const target = new URL(`${url.replace(/\/+$/, '')}/api/v2${path}?${new URLSearchParams(query)}`);
    if (body)
      await auditCall({
        system: 'alertmanager',
        target: target.host,
        command: `${method} ${path} ${JSON.stringify(body)}`,
        changes: false,
      });
    const { status, text } = await fetch(target, {
      method,
      headers: { 'content-type': 'application/json', ...(authorization && { authorization }) },
      body: body && JSON.stringify(body),
      redirect: 'manual',
      signal: AbortSignal.timeout(TIMEOUT_MS),
    })
      .then(async (response) => ({ status: response.status, text: await response.text() }))
      .catch((error) => {
        throw new Unreachable(`${target.host}: ${messageOf(error.cause ?? error)}`);
      });
    if (status >= 300) throw new Failure(`${target.host} answered ${status}: ${truncate(text.trim(), 120)}`);
    return text;
  }
}
