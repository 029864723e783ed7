import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type Server } from 'node:https';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { messageOf } from '../../src/common/errors.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { create } from '../cluster/objects.ts';
import type { Pki } from '../cluster/pki.ts';
import { send } from '../http.ts';

const review = z.object({
  request: z.object({
    uid: z.string(),
    name: z.string(),
    namespace: z.string().default(''),
    dryRun: z.boolean().default(false),
    object: z.unknown(),
    oldObject: z.unknown(),
  }),
});
export type Admission = z.output<typeof review>['request'];

export interface Webhook {
  name: string;
  rule: { apiGroups: string[]; resources: string[]; operations: string[] };
  /** A CEL condition, so that the API server doesn't call for every request. */
  onlyIf?: string;
  isMutating?: boolean;
  /** Nothing lets the request through as it is. */
  admit(request: Admission): Promise<Denial | Mutation | undefined>;
}

type Denial = { code: number; message: string };
type Mutation = { patch: object[] };

function responseTo(verdict: Denial | Mutation | undefined): object {
  if (!verdict || !('patch' in verdict)) return { allowed: !verdict, status: verdict };
  const patch = Buffer.from(JSON.stringify(verdict.patch)).toString('base64');
  return { allowed: true, patchType: 'JSONPatch', patch };
}

/** Real admission webhooks, served from the lab's own process. */
export async function serveWebhooks(api: KubeApi, pki: Pki, webhooks: Webhook[]): Promise<Server> {
  const [ca, cert, key] = await Promise.all(
    [pki.ca, pki.server.cert, pki.server.key].map((file) => readFile(file)),
  );
  const server = createServer({ cert, key }, async (incoming, response) => {
    try {
      const { request } = review.parse(await json(incoming));
      const verdict = await webhooks.find(({ name }) => incoming.url?.startsWith(`/${name}`))?.admit(request);
      send(response, {
        status: 200,
        body: {
          apiVersion: 'admission.k8s.io/v1',
          kind: 'AdmissionReview',
          response: { uid: request.uid, ...responseTo(verdict) },
        },
      });
    } catch (error) {
      send(response, { status: 500, body: messageOf(error) });
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  for (const kind of ['validating', 'mutating'])
    await create(api, `/apis/admissionregistration.k8s.io/v1/${kind}webhookconfigurations`, {
      metadata: { name: 'harvester' },
      webhooks: webhooks
        .filter(({ isMutating = false }) => isMutating === (kind === 'mutating'))
        .map(({ name, rule, onlyIf }) => ({
          name,
          admissionReviewVersions: ['v1'],
          sideEffects: 'NoneOnDryRun',
          clientConfig: {
            url: `https://127.0.0.1:${(server.address() as AddressInfo).port}/${name}`,
            caBundle: ca?.toString('base64'),
          },
          rules: [{ ...rule, apiVersions: ['*'] }],
          matchConditions: onlyIf && [{ name: 'relevant', expression: onlyIf }],
        })),
    });
  return server;
}
