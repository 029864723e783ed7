import { once } from 'node:events';
import { UsageError } from '../common/errors.ts';
import { createLog } from '../common/log.ts';
import { normalise } from '../common/names.ts';
import { redactor } from '../common/redact.ts';
import { loadConfig } from '../config/load.ts';
import { duration } from '../config/values.ts';
import { Journal } from '../state/journal.ts';

export interface AuditOptions {
  config: string;
  run?: string;
  since?: string;
}

function startOf(since: string): Date {
  const ago = duration.safeParse(since).data;
  const date = ago
    ? new Date(Date.now() - ago)
    : new Date(/^\d{4}-\d\d-\d\d/.test(since) ? since : Number.NaN);
  if (Number.isNaN(date.getTime()))
    throw new UsageError('--since must be a date such as 2026-12-01, or a duration such as 12h.');
  return date;
}

/** Reads only the state folder, so it works with Redis and the bot both gone. */
export async function audit({ config: file, run, since }: AuditOptions): Promise<void> {
  const { config, secrets } = loadConfig(file);
  const redact = redactor(secrets);
  const journal = new Journal(config.stateDir, redact, createLog('warn', redact));
  const filter = { run: run && normalise(run), since: since === undefined ? undefined : startOf(since) };
  // As in `slipway audit | head`.
  process.stdout.on('error', () => process.exit());
  for await (const entry of journal.read(filter, (problem) => console.error(problem))) {
    if (!process.stdout.write(`${JSON.stringify(entry)}\n`)) await once(process.stdout, 'drain');
  }
}
