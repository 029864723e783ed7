import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { stringify } from 'yaml';
import { ensureAlertmanager } from '../../lab/tools/alertmanager.ts';
import { until } from '../../lab/wait.ts';

/**
 * The real Alertmanager, on one of the lab's own loopback addresses. It stops with the lab. `paged` has the name of
 * each alert that it has sent on as firing. Alerts with the label `relay` go to `webhook` instead.
 */
export async function startAlertmanager({ site }, webhook) {
  const paged = [];
  const pager = createServer(async (request, response) => {
    const { alerts } = await json(request);
    paged.push(...alerts.filter(({ status }) => status === 'firing').map(({ labels }) => labels));
    response.end();
  });
  await once(pager.listen(0, '127.0.0.1').unref(), 'listening');
  const config = {
    route: {
      receiver: 'pager',
      group_by: ['...'],
      group_wait: '0s',
      group_interval: '1s',
      repeat_interval: '2s',
      routes: [{ receiver: 'slipway', matchers: ['relay="yes"'] }],
    },
    inhibit_rules: [
      { source_matchers: ['alertname="Inhibitor"'], target_matchers: ['alertname="Inhibited"'] },
    ],
    receivers: [
      { name: 'pager', webhook_configs: [{ url: `http://127.0.0.1:${pager.address().port}` }] },
      { name: 'slipway', webhook_configs: webhook ? [webhook] : [] },
    ],
  };
  writeFileSync(site.path('alertmanager.yaml'), stringify(config));
  const address = site.addressOf('alertmanager');
  const process = site.processes.start('alertmanager', [
    ...(await ensureAlertmanager()),
    `--config.file=${site.path('alertmanager.yaml')}`,
    `--storage.path=${site.path('alertmanager')}`,
    `--web.listen-address=${address}:9093`,
    '--cluster.listen-address=',
  ]);
  const url = `http://${address}:9093`;
  const call = async (path, body) => {
    const post = body && {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(body),
    };
    const response = await fetch(`${url}/api/v2/${path}`, post);
    if (!response.ok) throw new Error(await response.text());
    return body ? undefined : await response.json();
  };
  await until('Alertmanager', () => call('status'));
  const inMs = (ms) => new Date(Date.now() + ms).toISOString();
  return {
    ...{ url, address, process, paged },
    fire: (labels, annotations, forMs = 600_000) =>
      call('alerts', [{ labels, annotations, endsAt: inMs(forMs) }]),
    resolve: (labels) => call('alerts', [{ labels, endsAt: inMs(0) }]),
    silence: (name, value) =>
      call('silences', {
        matchers: [{ name, value, isRegex: false }],
        startsAt: inMs(0),
        endsAt: inMs(600_000),
        createdBy: 'test',
        comment: 'known',
      }),
    stateOf: async (alertname) =>
      (await call('alerts')).find(({ labels }) => labels.alertname === alertname)?.status.state,
    ownSilences: async () => (await call('silences')).filter(({ createdBy }) => createdBy === 'Slipway'),
  };
}
