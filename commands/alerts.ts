import { alertsMute, clusterOf } from '../jobs/alerts.ts';
import { recallAlerts } from '../jobs/scheduled/alerts/index.ts';
import { HOUR } from '../src/common/time.ts';
import { starts } from '../src/dispatch/command.ts';
import { type Command, durationIn, type Option } from './options.ts';

function alertOption(isMuted: boolean): Option {
  return {
    name: 'alert',
    description: 'Which alert',
    required: true,
    async suggest(world) {
      const { alerts, mutes } = await recallAlerts(world);
      return alerts
        .filter(({ cause, endedAt }) => (isMuted ? cause.key in mutes : !endedAt))
        .map((alert) => ({ value: alert.cause.key, label: alert.cause.title, cluster: clusterOf(alert) }));
    },
  };
}

export const commands: Command[] = [
  {
    name: 'alerts mute',
    description: 'Keep an alert from pinging, for a time',
    role: 'operator',
    docs: 'alerts.md#mute-an-alert',
    options: [
      alertOption(false),
      {
        name: 'for',
        description: 'How long, such as 8h. By default 1h',
        suggest: () => ['1h', '8h', '1d', '7d'].map((value) => ({ value, cluster: undefined })),
      },
    ],
    action: starts(alertsMute, (given) => ({
      input: { alert: given.text('alert'), forMs: durationIn(given, 'for') ?? HOUR },
    })),
  },
  {
    name: 'alerts unmute',
    description: 'Let a muted alert ping again',
    role: 'operator',
    docs: 'alerts.md#mute-an-alert',
    options: [alertOption(true)],
    action: starts(alertsMute, (given) => ({ input: { alert: given.text('alert'), forMs: 0 } })),
  },
];
