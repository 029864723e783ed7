import { CronExpressionParser } from 'cron-parser';
import parseDuration from 'parse-duration';
import { truncate } from '../../src/common/format.ts';
import { MINUTE } from '../../src/common/time.ts';
import {
  type Backup,
  hasEnded,
  listBackups,
  listSchedules,
  namespacesOf,
  SCHEDULE_LABEL,
  type Schedule,
  startOf,
  whyFailed,
} from '../../src/kube/velero/objects.ts';
import type { Cluster } from '../world.ts';
import * as buttons from './buttons.ts';
import type { Problem } from './problem.ts';

// Velero's schedules: one whose last backup failed, and one that has missed its time.

export interface Scheduled {
  schedule: Schedule;
  /** Its newest backup that has ended. */
  last?: Backup;
}

const OVERDUE_AFTER_MS = 30 * MINUTE;

/** A label's value ends at 63 characters, so a backup is known by its name. */
const isFrom = ({ metadata }: Schedule, backup: Backup): boolean =>
  backup.metadata.labels[SCHEDULE_LABEL] === metadata.name ||
  backup.metadata.name.replace(/-\d{14}$/, '') === metadata.name;

export async function readSchedules({ kube }: Cluster): Promise<Scheduled[]> {
  const schedules = await listSchedules(kube);
  const backups = (schedules.length > 0 && (await listBackups(kube, SCHEDULE_LABEL))) || [];
  const ended = backups
    .filter((one) => hasEnded(one) && one.status.phase !== 'Deleting')
    .sort((a, b) => startOf(b) - startOf(a));
  return schedules.map((schedule) => ({ schedule, last: ended.find((backup) => isFrom(schedule, backup)) }));
}

/** By Velero's rules: cron in UTC unless it names a zone, or `@every`. Nothing for a pattern that Slipway can't read. */
export function nextRunOf({ metadata, spec, status }: Schedule): number | undefined {
  const times = [status.lastBackup, status.lastSkipped].flatMap((time) => (time ? Date.parse(time) : []));
  const from = times.length > 0 ? Math.max(...times) : Date.parse(metadata.creationTimestamp ?? '');
  const [, tz = 'UTC', pattern = ''] = /^(?:(?:CRON_)?TZ=(\S+)\s+)?(.*)$/.exec(spec.schedule.trim()) ?? [];
  if (pattern.startsWith('@every '))
    return from + (parseDuration(pattern.slice('@every '.length)) ?? Number.POSITIVE_INFINITY);
  try {
    return CronExpressionParser.parse(pattern.replace('@midnight', '@daily'), { currentDate: from, tz })
      .next()
      .getTime();
  } catch {
    return undefined;
  }
}

function problemOf(
  cluster: string,
  at: number,
  { schedule, last }: Scheduled,
): Pick<Problem, 'title' | 'lines' | 'buttons'> | undefined {
  const {
    metadata: { name },
    spec,
    status,
  } = schedule;
  const [only, ...others] = namespacesOf(spec.template) ?? [];
  const remedy = [
    ...(only && others.length === 0 ? [buttons.createBackup(cluster, only)] : []),
    buttons.backupList(cluster),
  ];
  const quoting = (text: string | undefined): { quote: string }[] =>
    text ? [{ quote: truncate(text, 200) }] : [];
  if (spec.paused) return undefined;
  if (status.phase === 'FailedValidation')
    return {
      title: `The backup schedule ${name} never runs`,
      lines: quoting(status.validationErrors[0]),
      buttons: remedy,
    };
  const dueAt = nextRunOf(schedule);
  if (dueAt !== undefined && dueAt < at - OVERDUE_AFTER_MS)
    return {
      title: `The scheduled backup ${name} is overdue`,
      lines: [{ text: 'It was due', time: dueAt }],
      buttons: remedy,
    };
  if (!last || last.status.phase === 'Completed') return undefined;
  return {
    title: `The scheduled backup ${name} failed`,
    lines: [`${last.metadata.name} ended ${last.status.phase}.`, ...quoting(whyFailed(last))],
    buttons: [buttons.showBackup(cluster, last.metadata.name), ...remedy],
  };
}

export function backupProblems({
  cluster,
  at,
  schedules = [],
}: {
  cluster: string;
  at: number;
  schedules?: Scheduled[];
}): Problem[] {
  return schedules.flatMap((scheduled) => {
    const [problem, { name }] = [problemOf(cluster, at, scheduled), scheduled.schedule.metadata];
    const over = `The backup schedule ${name} is in order again`;
    return problem
      ? { key: `${cluster}/schedule/${name}`, area: 'Backups', isBroken: false, over, ...problem }
      : [];
  });
}
