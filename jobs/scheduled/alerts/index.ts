import type { Block } from '../../../src/common/blocks.ts';
import type { Config } from '../../../src/config/schema.ts';
import type { Notice } from '../../../src/runs/api/index.ts';
import { PATIENT_LOOKS } from '../../problems/machines.ts';
import { isRed } from '../../problems/problem.ts';
import type { World } from '../../world.ts';
import { looksOf, regroup } from './grouping.ts';
import { type Alert, type Memory, readMemory, TOPIC } from './memory.ts';
import { describeAlert, describeRecovery, describeReminder, STATE_FOLDER } from './messages.ts';

type Settings = Pick<Config, 'alerts' | 'access' | 'clusters' | 'discord'>;

/** Unless the config says otherwise, the cluster's admins. */
export function onCallFor({ alerts, access }: Settings, source: string): Notice['pings'] {
  if (alerts.ping) return alerts.ping;
  const grants = access.admin.filter(
    ({ clusters }) => source === STATE_FOLDER || (clusters?.includes(source) ?? true),
  );
  const all = (kind: 'users' | 'roles'): string[] => [...new Set(grants.flatMap((grant) => grant[kind]))];
  return { users: all('users'), roles: all('roles') };
}

/** A relapse that lasts is no flap, and must reach a phone. */
function isReminderDue(memory: Memory, alert: Alert, settings: Settings, now: number): boolean {
  const { causeGoneAt, relapsedAt = 0, pingedAt, cause } = alert;
  if (causeGoneAt || memory.mutes[cause.key]) return false;
  if (relapsedAt > pingedAt && now - relapsedAt >= looksOf(memory, alert, PATIENT_LOOKS)) return true;
  return isRed(alert) && now - pingedAt >= settings.alerts.remindEvery;
}

function noticesFor(memory: Memory, alert: Alert, settings: Settings, now: number): Notice[] {
  const { id, source, cause } = alert;
  const mute = memory.mutes[cause.key];
  const pings = mute ? undefined : onCallFor(settings, source);
  const notice = (own: string, blocks: Block[], rest: Partial<Notice>): Notice => ({
    id: own,
    channel: settings.discord?.channel ?? '',
    cluster: source === STATE_FOLDER ? undefined : source,
    blocks,
    ...rest,
  });
  const notices: Notice[] = [];
  const blocks = describeAlert(alert, mute);
  if (alert.shown !== JSON.stringify(blocks)) {
    notices.push(notice(id, blocks, { pings, isEdit: alert.shown !== undefined }));
    alert.shown = JSON.stringify(blocks);
    if (alert.endedAt || alert.answer)
      notices.push(
        notice(alert.answer ?? `${id}-a${memory.serial++}`, describeRecovery(alert), {
          replyTo: id,
          isEdit: alert.answer !== undefined,
        }),
      );
    alert.answer = notices[1]?.id;
  }
  if (isReminderDue(memory, alert, settings, now)) {
    // After a new ping, the recovery must be a new message too.
    Object.assign(alert, { pingedAt: now, answer: undefined });
    notices.push(notice(`${id}-r${memory.serial++}`, describeReminder(alert), { replyTo: id, pings }));
  }
  return notices;
}

/** Updates the memory in place, and returns what must be posted or edited. */
export function reconcile(memory: Memory, settings: Settings, now: number): Notice[] {
  const isWatched = (source: string): boolean =>
    source === STATE_FOLDER || settings.clusters[source]?.watch.enabled === true;
  memory.sources = Object.fromEntries(Object.entries(memory.sources).filter(([source]) => isWatched(source)));
  memory.alerts = memory.alerts.filter(({ source }) => isWatched(source));
  memory.mutes = Object.fromEntries(Object.entries(memory.mutes).filter(([, { until }]) => until > now));
  regroup(memory, now);
  return memory.alerts.flatMap((alert) => noticesFor(memory, alert, settings, now));
}

export async function recallAlerts({ notices }: Pick<World, 'notices'>): Promise<Memory> {
  return readMemory(await notices.memory(TOPIC));
}

/** `change` edits the memory in place, and may be run more than once. If it returns false, nothing is written. */
export function reviseAlerts({ notices, config }: World, change: (memory: Memory) => boolean): Promise<void> {
  return notices.revise(TOPIC, (stored) => {
    const memory = readMemory(stored);
    return change(memory) ? { notices: reconcile(memory, config, Date.now()), memory } : undefined;
  });
}
