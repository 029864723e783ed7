import { createHash } from 'node:crypto';
import { ALWAYS_FIRING, type Alert } from '../src/alertmanager/client.ts';
import type { Notification } from '../src/alertmanager/webhook.ts';
import { type Block, type Button, bullets } from '../src/common/blocks.ts';
import { truncate } from '../src/common/format.ts';
import * as buttons from './problems/buttons.ts';
import { onCallFor } from './scheduled/alerts/index.ts';
import { nameAlert } from './steps/others/holds.ts';
import type { Cluster, World } from './world.ts';

// Alertmanager's notifications, as messages in the channel.

type Known = Pick<Cluster, 'name' | 'machines'>;

/** A label becomes part of a command, so only a Kubernetes name will do. */
const NAME = /^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/;
const MOST_BUTTONS = 4;

export function buttonsForAlert(
  { name: cluster, machines }: Known,
  { labels }: Pick<Alert, 'labels'>,
): Button[] {
  const value = (...names: string[]): string | undefined =>
    names.map((name) => labels[name]).find((text) => text && NAME.test(text));
  const [namespace, alertname] = [value('namespace'), labels.alertname ?? ''];
  const inNamespace = (name: string | undefined): string[] =>
    namespace && name ? [`${namespace}/${name}`] : [];
  const instance = labels.instance?.replace(/:\d+$/, '');
  const node =
    value('node') ?? machines.find((one) => [one.node, one.machine].includes(instance ?? ''))?.node;
  const workloads = inNamespace(value('deployment', 'statefulset', 'daemonset'));
  const vms = /^(KubeVirt)?VM|^VirtualMachine/i.test(alertname) ? inNamespace(value('name', 'vm')) : [];
  // On an alert about anything else, `pod` is the exporter that was scraped.
  const pods = node || workloads.length + vms.length > 0 ? [] : inNamespace(value('pod'));
  if (/^etcd/i.test(alertname)) return [buttons.etcdStatus(cluster)];
  return [
    ...workloads.flatMap((one) => [
      buttons.workloadStatus(cluster, one),
      buttons.podLogs(cluster, one),
      buttons.restartWorkload(cluster, one),
    ]),
    ...vms.map((vm) => buttons.explainVm(cluster, vm)),
    ...pods.map((pod) => buttons.podLogs(cluster, pod)),
    ...(node ? [buttons.nodeLogs(cluster, node)] : []),
  ];
}

const isCritical = ({ labels }: Alert): boolean => labels.severity?.toLowerCase() === 'critical';

function describeAlerts(cluster: Known, alerts: Alert[], isOver: boolean, unlisted = 0): Block[] {
  const [first, ...rest] = alerts.toSorted((a, b) => Number(isCritical(b)) - Number(isCritical(a)));
  if (!first) return [];
  const mark = isOver ? '🟢 Resolved:' : isCritical(first) ? '🔴' : '🟡';
  const more = rest.length + unlisted;
  const { description, summary, message } = first.annotations;
  const text = description ?? summary ?? message;
  const next = new Map(
    alerts.flatMap((alert) => buttonsForAlert(cluster, alert)).map((one) => [one.command, one]),
  );
  return [
    {
      heading: `${mark} ${truncate(nameAlert(first), 80)}${more > 0 ? `, and ${more} more` : ''} · ${cluster.name}`,
    },
    ...(text && !isOver ? [{ quote: truncate(text, 240) }] : []),
    ...bullets(rest.map(nameAlert), 4),
    { text: 'From Alertmanager. It began', time: Date.parse(first.startsAt) || Date.now() },
    ...(isOver ? [] : [...[...next.values()].slice(0, MOST_BUTTONS), buttons.health(cluster.name)]),
  ];
}

/** Alertmanager sends a whole group whenever any of it changes, and each of its replicas may. An alert is posted once. */
export async function relayAlerts(
  world: World,
  name: string,
  { alerts, truncatedAlerts }: Notification,
): Promise<void> {
  const { notices, config } = world;
  for (const status of ['resolved', 'firing']) {
    const topicOf = (some: typeof alerts, kind = 'alert'): string => {
      const identity = some.map(({ fingerprint, startsAt }) => fingerprint + startsAt).sort();
      return `alertmanager/${kind}/${createHash('sha256')
        .update([name, status, ...identity].join())
        .digest('hex')}`;
    };
    const own = alerts.filter(
      (alert) => alert.status === status && !ALWAYS_FIRING.includes(alert.labels.alertname ?? ''),
    );
    const werePosted = await Promise.all(own.map((alert) => notices.hasPosted(topicOf([alert]))));
    const fresh = own.filter((_, index) => !werePosted[index]);
    if (fresh.length === 0) continue;
    const isOver = status === 'resolved';
    await notices.postOnce(topicOf(fresh, 'message'), {
      channel: config.discord?.channel,
      cluster: name,
      blocks: describeAlerts(world.cluster(name), fresh, isOver, isOver ? 0 : truncatedAlerts),
      pings: !isOver && fresh.some(isCritical) ? onCallFor(config, name) : undefined,
    });
    // After the message, so that a crash in between loses nothing.
    await Promise.all(fresh.map((alert) => notices.postOnce(topicOf([alert]), { blocks: [] })));
  }
}
