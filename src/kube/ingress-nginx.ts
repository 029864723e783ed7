import { z } from 'zod';
import type { KubeApi } from './api.ts';
import { conditions, fullName, isTrue, listOf, metadata, strings } from './objects.ts';

export const ANNOTATION_PREFIX = 'nginx.ingress.kubernetes.io/';
export const INGRESSES = '/apis/networking.k8s.io/v1';

const ingressSchema = z.object({
  metadata,
  spec: z
    .object({
      rules: listOf(
        z.object({ http: z.object({ paths: listOf(z.object({ pathType: z.string() })) }).optional() }),
      ),
    })
    .prefault({ rules: [] }),
});
export type Ingress = z.output<typeof ingressSchema>;

export const listIngresses = (api: KubeApi): Promise<Ingress[]> =>
  api.list(`${INGRESSES}/ingresses`, ingressSchema);

const podSchema = z.object({
  metadata,
  spec: z.object({ containers: z.array(z.object({ image: z.string(), args: listOf(z.string()) })) }),
  status: z.object({ phase: z.string().default('Pending'), conditions }),
});

export interface Controller {
  pod: string;
  /** Absent for an image that is named by its digest alone. */
  tag?: string;
  /** It comes from RKE2's chart, which a HelmChartConfig can change. */
  isRke2s: boolean;
  isReady: boolean;
  hasWebhook: boolean;
}

const CONTROLLER_IMAGE = /(ingress-nginx\/controller|nginx-ingress-controller)[\w-]*(:[^/@]+)?(@.*)?$/;

/** Every pod that runs ingress-nginx, however it was installed. */
export async function listControllers(api: KubeApi): Promise<Controller[]> {
  const pods = await api.list('/api/v1/pods', podSchema, {
    query: { fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed' },
  });
  return pods.flatMap((pod) => {
    const { labels } = pod.metadata;
    const isRke2s =
      labels['app.kubernetes.io/name'] === 'rke2-ingress-nginx' &&
      labels['app.kubernetes.io/component'] === 'controller';
    // A mirror may have renamed the image.
    const container =
      pod.spec.containers.find(({ image }) => CONTROLLER_IMAGE.test(image)) ??
      (isRke2s ? pod.spec.containers[0] : undefined);
    if (!container) return [];
    return {
      pod: fullName(pod),
      tag: /:([^/@:]+)$/.exec(container.image.replace(/@.*/, ''))?.[1],
      isRke2s,
      isReady: isTrue(pod, 'Ready') && !pod.metadata.deletionTimestamp,
      hasWebhook: container.args.some((arg) => arg.startsWith('--validating-webhook=')),
    };
  });
}

/** What RKE2's chart has made of `controller.config`. */
export async function readControllerConfig(api: KubeApi): Promise<Record<string, string>> {
  const path = '/api/v1/namespaces/kube-system/configmaps/rke2-ingress-nginx-controller';
  return (await api.get(path, z.object({ data: strings })))?.data ?? {};
}

export async function hasAdmissionWebhook(api: KubeApi): Promise<boolean> {
  const path =
    '/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/rke2-ingress-nginx-admission';
  return (await api.get(path, z.object({}))) !== undefined;
}
