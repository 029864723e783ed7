import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { listOf, metadata } from '../objects.ts';

const plan = z.object({ metadata, status: z.object({ applying: listOf(z.string()) }).optional() });

/** The system-upgrade-controller's Plans that are at work, each with its nodes. It has no lock to share. */
export async function plansAtWork(api: KubeApi): Promise<{ name: string; nodes: string[] }[]> {
  const plans = (await api.listIfServed('/apis/upgrade.cattle.io/v1/plans', plan)) ?? [];
  return plans
    .map(({ metadata, status }) => ({ name: metadata.name, nodes: status?.applying ?? [] }))
    .filter(({ nodes }) => nodes.length > 0);
}
