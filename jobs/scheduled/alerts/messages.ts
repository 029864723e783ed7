import { type Block, button } from '../../../src/common/blocks.ts';
import { count, formatDuration, inWords } from '../../../src/common/format.ts';
import { health } from '../../problems/buttons.ts';
import { describeIncident, describeSymptoms, markOf } from '../../problems/describe.ts';
import { lastResortsIn } from '../../problems/problem.ts';
import type { Alert, Memory } from './memory.ts';

export const STATE_FOLDER = 'state folder';

const headed = (mark: string, text: string, { source }: Alert): Block => ({
  heading: `${mark} ${text} · ${source}`,
});
const overOf = ({ cause }: Alert): string => cause.over ?? `Over: ${cause.title}`;

function describeLeft(alert: Alert): string[] {
  const machines = [...new Set(alert.symptoms.flatMap(({ machine }) => machine ?? []))];
  return [
    ...(machines.length > 0 ? [`Not back yet: ${inWords(machines)}.`] : []),
    ...describeSymptoms({
      ...alert,
      symptoms: alert.symptoms.map((one) => ({ ...one, machine: undefined })),
    }),
  ];
}

/** The alert's own message, as it is now. */
export function describeAlert(alert: Alert, mute: Memory['mutes'][string] | undefined): Block[] {
  const { cause, source, since, endedAt, causeGoneAt, relapses } = alert;
  const history = relapses > 0 ? [`It comes and goes: ${count(relapses + 1, 'time')} so far.`] : [];
  if (endedAt)
    return [
      headed('⚪', `Over: ${cause.title}`, alert),
      `It lasted ${formatDuration(endedAt - since)}.`,
      ...history,
    ];
  const target = `alert:${cause.key}`;
  return [
    ...(causeGoneAt
      ? [headed('🟡', overOf(alert), alert), ...describeLeft(alert)]
      : [headed(markOf(alert), cause.title, alert), ...describeIncident(alert)]),
    { text: 'First seen', time: since },
    ...history,
    ...(mute ? [{ text: `🔕 ${mute.by} has muted it. That ends`, time: mute.until }] : []),
    ...(causeGoneAt ? [] : cause.buttons),
    ...lastResortsIn(alert),
    ...(source === STATE_FOLDER ? [] : [health(source)]),
    mute ? button('Unmute', `/alerts unmute ${target}`) : button('Mute 1h', `/alerts mute ${target} for:1h`),
  ];
}

/** The answer to it. Once it has come back, that answer no longer says that it is over. */
export function describeRecovery(alert: Alert): Block[] {
  const { endedAt, since, cause } = alert;
  if (!endedAt)
    return [headed('🟡', `It came back: ${cause.title}`, alert), 'The alert above is kept up to date.'];
  const left = describeLeft(alert);
  return [
    headed(left.length > 0 ? '🟡' : '🟢', overOf(alert), alert),
    `After ${formatDuration(endedAt - since)}.`,
    ...left,
  ];
}

export function describeReminder(alert: Alert): Block[] {
  return [
    headed(markOf(alert), `Still: ${alert.cause.title}`, alert),
    { text: 'First seen', time: alert.since },
  ];
}
