import { z } from 'zod';
import { raise, UsageError } from '../src/common/errors.ts';
import { findName, normalise, unknownName } from '../src/common/names.ts';
import { type Actor, holds, requireRole } from '../src/policy/roles.ts';
import { recallAlerts, reviseAlerts } from './scheduled/alerts/index.ts';
import type { Alert } from './scheduled/alerts/memory.ts';
import { STATE_FOLDER } from './scheduled/alerts/messages.ts';
import type { Runbook, World } from './world.ts';

export const clusterOf = ({ source }: Alert): string | undefined =>
  source === STATE_FOLDER ? undefined : source;

/** By its key, or by the last part of that, such as a host's name. */
async function findAlert(world: World, typed: string, actor: Actor): Promise<Alert> {
  const alerts = (await recallAlerts(world)).alerts.filter((alert) =>
    holds(actor, 'viewer', clusterOf(alert)),
  );
  const keys = alerts.map(({ cause }) => cause.key);
  const ending = keys.filter((key) => normalise(key).endsWith(`/${normalise(typed)}`));
  if (ending.length > 1) throw new UsageError(`"${typed}" could be ${ending.join(' or ')}.`);
  const alert =
    alerts[keys.indexOf(findName(typed, keys) ?? ending[0] ?? '')] ??
    raise(unknownName('alert', typed, keys));
  requireRole(actor, 'operator', 'Muting an alert', clusterOf(alert));
  return alert;
}

const input = z.object({ alert: z.string(), forMs: z.number() });

/** A time of zero lifts the mute. */
export const alertsMute: Runbook<z.output<typeof input>> = {
  name: 'alerts-mute',
  version: 1,
  kind: 'read',
  input,
  title: ({ alert, forMs }) => `${forMs > 0 ? 'Mute' : 'Unmute'} ${alert}`,

  async run({ world, requester }, { alert, forMs }) {
    const { key, title } = (await findAlert(world, alert, requester)).cause;
    const until = Date.now() + forMs;
    await reviseAlerts(world, ({ mutes }) => {
      mutes[key] = { by: requester.name, until };
      return true;
    });
    return {
      blocks: [
        forMs > 0
          ? { text: `🔕 Muted: ${title}. It can ping again`, time: until }
          : `🔔 No longer muted: ${title}.`,
      ],
      result: { alert: key, mutedUntil: forMs > 0 ? new Date(until).toISOString() : null },
    };
  },
};
