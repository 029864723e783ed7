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
  /** Returns the denial, if any. */
  admit(request: Admission): Promise<{ code: number; message: string } | undefined>;
}

/** Real admission webhooks, served from the lab's own process. */
export async function serveWebhooks(api: KubeApi, pki: Pki, webhooks: Webhook[]): Promise<Server> {
  const [ca, cert, key] = await Promise.all(
    [pki.ca, pki.server.cert, pki.server.key].map((file) => readFile(file)),
  );
  const server = createServer({ cert, key }, async (incoming, response) => {
    try {
      const { request } = review.parse(await json(incoming));
      const status = await webhooks.find(({ name }) => incoming.url?.startsWith(`/${name}`))?.admit(request);
      send(response, {
        status: 200,
        body: {
          apiVersion: 'admission.k8s.io/v1',
          kind: 'AdmissionReview',
          response: { uid: request.uid, allowed: !status, status },
        },
      });
    } catch (error) {
      send(response, { status: 500, body: messageOf(error) });
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  await create(api, '/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations', {
    metadata: { name: 'harvester' },
    webhooks: webhooks.map(({ name, rule, onlyIf }) => ({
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
