import type { Config } from '../config/schema.ts';
import { freezeOf } from '../state/freezes.ts';
import { UnreadableState } from '../state/state-file.ts';
import { type Scope, scopeOf, type Touch } from './scope.ts';
import { strictest, type TwoPersonRule } from './two-person.ts';
import type { Calendar } from './windows.ts';

/** Why a cluster takes no changes now. */
export interface Restriction {
  kind: 'read-only' | 'frozen';
  cluster: string;
  reason: string;
  /** A freeze's file is there, and can't be read. It holds, but not against a rollback. */
  isDamaged?: boolean;
}

/** What the clusters' owners allow. The engine asks, and a runbook never does. */
export interface Policy {
  scopeOf(touches: Touch[]): Scope;
  /** Read afresh at each call, read-only clusters first. */
  restrictionsOn(clusters: string[]): Promise<Restriction[]>;
  twoPersonRule(clusters: string[]): TwoPersonRule;
  /** Of those that have maintenance windows. */
  calendarsOf(clusters: string[]): Calendar[];
  timeZoneOf(cluster: string | undefined): string;
}

export async function restrictionsOn(config: Config, clusters: string[]): Promise<Restriction[]> {
  const readOnly = clusters
    .filter((cluster) => !config.clusters[cluster]?.allowChanges)
    .map(
      (cluster): Restriction => ({
        kind: 'read-only',
        cluster,
        reason: `The cluster ${cluster} is read-only. To allow changes, set clusters.${cluster}.allowChanges to true in the config.`,
      }),
    );
  const frozen = await Promise.all(
    clusters.map(async (cluster): Promise<Restriction[]> => {
      const freeze = await freezeOf(config, cluster).inspect();
      if (freeze instanceof UnreadableState) {
        const reason = `${countsAsFrozen(cluster)} until an admin types /unfreeze. ${freeze.message}`;
        return [{ kind: 'frozen', cluster, reason, isDamaged: true }];
      }
      return freeze
        ? [{ kind: 'frozen', cluster, reason: `${freeze.by} ${hasFrozen(cluster)} ${freeze.reason}` }]
        : [];
    }),
  );
  return [...readOnly, ...frozen.flat()];
}

export function policyOf(config: Config): Policy {
  return {
    scopeOf: (touches) => scopeOf(config, touches),
    restrictionsOn: (clusters) => restrictionsOn(config, clusters),
    twoPersonRule: (clusters) => strictest(clusters.map((name) => config.clusters[name]?.twoPerson ?? 'off')),
    calendarsOf: (clusters) =>
      clusters.flatMap((name) => config.clusters[name] ?? []).filter(({ windows }) => windows.length > 0),
    timeZoneOf: (cluster = '') => config.clusters[cluster]?.timeZone ?? 'UTC',
  };
}

const hasFrozen = (cluster: string): string => `has frozen ${cluster}:`;
const countsAsFrozen = (cluster: string): string => `${cluster} counts as frozen`;

/** A held run keeps only the reason of what holds it. */
export const isFreezeOf = (cluster: string, activity = ''): boolean =>
  [hasFrozen, countsAsFrozen].some((words) => ` ${activity}`.includes(` ${words(cluster)}`));
