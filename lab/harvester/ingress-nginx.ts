import { parse } from 'yaml';
import { pause } from '../../src/common/time.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { follow } from '../../src/kube/follow.ts';
import { create } from '../cluster/objects.ts';
import { resourceSchema } from '../cluster/resources.ts';
import { defineResources } from './definitions.ts';
import { HELM_KINDS } from './schemas.ts';

const CHART_CONFIGS = '/apis/helm.cattle.io/v1/namespaces/kube-system/helmchartconfigs';
const DAEMON_SETS = '/apis/apps/v1/namespaces/kube-system/daemonsets';
const CONFIG_MAPS = '/api/v1/namespaces/kube-system/configmaps';
const WEBHOOKS = '/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations';
const NAME = 'rke2-ingress-nginx';
const CONTROLLER = `${NAME}-controller`;
const IMAGE = 'rancher/nginx-ingress-controller:v1.13.4-hardened1';
const HELM_TAKES_MS = 500;

/** What Harvester gives the chart, and must not lose. */
const HARVESTERS_VALUES = `controller:
  config:
    proxy-body-size: "0"
    proxy-request-buffering: "off"
  admissionWebhooks:
    port: 8444
  publishService:
    pathOverride: kube-system/ingress-expose
  extraArgs:
    default-ssl-certificate: cattle-system/tls-rancher-internal
`;

interface Values {
  controller?: {
    image?: { tag?: string };
    config?: Record<string, unknown>;
    extraArgs?: Record<string, unknown>;
    admissionWebhooks?: { enabled?: boolean; port?: number };
  };
}

async function render(api: KubeApi, { controller = {} }: Values): Promise<void> {
  const {
    image,
    config = {},
    extraArgs = {},
    admissionWebhooks: { enabled = true, port = 8443 } = {},
  } = controller;
  const labels = { 'app.kubernetes.io/name': NAME, 'app.kubernetes.io/component': 'controller' };
  const args = [
    '/nginx-ingress-controller',
    ...(enabled ? [`--validating-webhook=:${port}`] : []),
    ...Object.entries(extraArgs).map(([key, value]) => `--${key}=${value}`),
  ];
  const container = {
    name: CONTROLLER,
    image: image?.tag ? IMAGE.replace(/:.*/, `:${image.tag}`) : IMAGE,
    args,
  };
  const spec = {
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: { containers: [container] } },
  };
  const configMap = {
    metadata: { name: CONTROLLER },
    data: Object.fromEntries(Object.entries(config).map(([key, value]) => [key, String(value)])),
  };
  await create(api, CONFIG_MAPS, configMap);
  await api.send('PUT', `${CONFIG_MAPS}/${CONTROLLER}`, { body: configMap });
  await create(api, DAEMON_SETS, { metadata: { name: CONTROLLER }, spec });
  await api.merge(`${DAEMON_SETS}/${CONTROLLER}`, { spec });
  if (enabled) await create(api, WEBHOOKS, { metadata: { name: `${NAME}-admission` } });
  else await api.send('DELETE', `${WEBHOOKS}/${NAME}-admission`).catch(() => undefined);
}

/** RKE2's ingress-nginx chart, and the Helm controller that applies its HelmChartConfig a moment after each change. */
export async function installIngressNginx(api: KubeApi, signal: AbortSignal): Promise<void> {
  await defineResources(api, HELM_KINDS, signal);
  await create(api, CHART_CONFIGS, {
    apiVersion: 'helm.cattle.io/v1',
    kind: 'HelmChartConfig',
    metadata: { name: NAME },
    spec: { valuesContent: HARVESTERS_VALUES },
  });
  await render(api, parse(HARVESTERS_VALUES));
  await create(api, '/apis/networking.k8s.io/v1/namespaces/shop/ingresses', {
    metadata: { name: 'web' },
    spec: {
      rules: [
        {
          host: 'shop.example',
          http: {
            paths: [
              { path: '/', pathType: 'Prefix', backend: { service: { name: 'web', port: { number: 80 } } } },
            ],
          },
        },
      ],
    },
  });
  let [applied, job] = [HARVESTERS_VALUES, Promise.resolve()];
  void follow(api, {
    ...{ path: CHART_CONFIGS, schema: resourceSchema<{ valuesContent?: string }, object>(), signal },
    onChange(all) {
      const values =
        [...all.values()].find(({ metadata }) => metadata.name === NAME)?.spec.valuesContent ?? '';
      if (values === applied) return;
      applied = values;
      job = job
        .then(() => pause(HELM_TAKES_MS, signal))
        .then(() => render(api, parse(values) ?? {}))
        .catch(() => undefined);
    },
  });
}
