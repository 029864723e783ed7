import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import { SECOND, withDeadline } from '../common/time.ts';
import { VERSION } from '../common/version.ts';
import type { Run, RunState } from '../runs/api/record.ts';
import { SnapshotFolder } from '../snapshots/folder.ts';
import { openRuns, REDIS_PATIENCE_MS, type Watched } from './health.ts';

const OPEN_STATES = ['queued', 'running', 'waiting', 'needs-attention'] satisfies RunState[];
/** From a quick read to a node removal with its window. */
const DURATION_BUCKETS_S = [0.1, 0.5, 2, 10, 60, 300, 1800, 7200];
/** The library's own 10 ms would keep an idle bot awake. */
const EVENT_LOOP_SAMPLE_MS = 100;

function addGauge(registry: Registry, name: string, help: string, labelNames: string[] = []): Gauge {
  return new Gauge({ name: `slipway_${name}`, help, labelNames, registers: [registry] });
}

/** Made afresh for each scrape, so that a figure that can't be read now is left out rather than stale. */
async function presentState(watched: Watched): Promise<Registry> {
  const { runs, discord, clusters, stateDir } = watched;
  const now = new Registry();
  const [open, undrawn] = await Promise.all([
    openRuns(watched),
    withDeadline(runs.views.undrawn(), REDIS_PATIENCE_MS, 'Redis').catch(() => undefined),
  ]);

  addGauge(now, 'build_info', 'The release that is running', ['version']).set({ version: VERSION }, 1);
  addGauge(now, 'redis_up', 'Whether Redis answers').set(open ? 1 : 0);
  if (discord)
    addGauge(now, 'discord_connected', "Whether Discord's gateway is connected").set(+discord.isConnected);
  if (undrawn)
    addGauge(now, 'discord_undrawn_runs', 'Runs with news that Discord has yet to get').set(undrawn.size);
  if (open) {
    const gauge = addGauge(now, 'open_runs', 'Changing runs that have not ended', ['cluster', 'state']);
    for (const cluster of clusters) for (const state of OPEN_STATES) gauge.set({ cluster, state }, 0);
    for (const { kind, cluster = '', state } of open) if (kind === 'change') gauge.inc({ cluster, state });
  }

  const snapshots = addGauge(
    now,
    'last_snapshot_timestamp_seconds',
    'When the newest snapshot that Slipway keeps was taken, or 0 if there is none',
    ['cluster'],
  );
  for (const cluster of clusters) {
    const [newest] = await new SnapshotFolder(stateDir, cluster).list();
    snapshots.set({ cluster }, (newest?.takenAt ?? 0) / SECOND);
  }
  return now;
}

/** Labels come from the config and the runbooks only, never from what somebody typed. */
export class Metrics {
  readonly #kept = new Registry();
  readonly contentType = this.#kept.contentType;

  readonly #stops = new Counter({
    name: 'slipway_runs_stopped_total',
    help: 'Runs that this process took to a stop',
    labelNames: ['cluster', 'runbook', 'state'],
    registers: [this.#kept],
  });

  readonly #durations = new Histogram({
    name: 'slipway_run_duration_seconds',
    help: 'From the command to the stop, with any wait for a person',
    labelNames: ['runbook'],
    buckets: DURATION_BUCKETS_S,
    registers: [this.#kept],
  });

  constructor(private readonly watched: Watched) {
    collectDefaultMetrics({ register: this.#kept, eventLoopMonitoringPrecision: EVENT_LOOP_SAMPLE_MS });
  }

  countStop({ cluster = '', runbook, state, createdAt, endedAt = Date.now() }: Run): void {
    this.#stops.inc({ cluster, runbook, state });
    this.#durations.observe({ runbook }, (endedAt - createdAt) / SECOND);
  }

  async text(): Promise<string> {
    return await Registry.merge([await presentState(this.watched), this.#kept]).metrics();
  }
}
