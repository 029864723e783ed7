import { ALWAYS_FIRING, type Alertmanager, type Matcher } from './client.ts';

const asPattern = (text: string): string => text.replace(/[\\.+*?()|[\]{}^$]/g, '\\$&');

/** Alertmanager anchors a pattern at both ends. An `instance` has a port, and then an IPv6 address has brackets. */
function matchersFor(label: string, names: string[], match: Record<string, string>): Matcher[] {
  const spellings = names.flatMap((name) => (name.includes(':') ? [name, `[${name}]`] : name));
  return [
    { name: label, value: `(${spellings.map(asPattern).join('|')})(:\\d+)?`, isRegex: true, isEqual: true },
    { name: 'alertname', value: ALWAYS_FIRING.join('|'), isRegex: true, isEqual: false },
    ...Object.entries(match).map(([name, value]) => ({ name, value, isRegex: false, isEqual: true })),
  ];
}

/**
 * Makes the silences for these names and addresses last one more lease, if a quarter of the last has gone. A silence's
 * matchers must all match, so each label gets its own. They are found again by their comment.
 */
export async function renewSilences(alertmanager: Alertmanager, names: string[], why: string): Promise<void> {
  const { machineLabels, match, lease } = alertmanager.config;
  const existing = await alertmanager.activeSilences();
  for (const label of machineLabels) {
    const [now, comment] = [Date.now(), `${why} (by ${label})`];
    const own = existing.find((silence) => silence.comment === comment);
    if (own && Date.parse(own.endsAt) - now > (lease * 3) / 4) continue;
    await alertmanager.postSilence({
      id: own?.id,
      matchers: own?.matchers ?? matchersFor(label, names, match),
      startsAt: own?.startsAt ?? new Date(now).toISOString(),
      endsAt: new Date(now + lease).toISOString(),
      comment,
    });
  }
}
