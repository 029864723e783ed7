import { z } from 'zod';
import { Unreachable } from '../../common/errors.ts';
import { hasStatus, type KubeApi } from '../api.ts';
import { metadata } from '../objects.ts';

export const HARVESTER = '/apis/harvesterhci.io/v1beta1';

export const addonSchema = z.object({
  metadata,
  spec: z.object({ enabled: z.boolean().default(false) }),
  status: z.object({ status: z.string().default('') }).prefault({}),
});
export type Addon = z.output<typeof addonSchema>;

export interface AddonName {
  namespace: string;
  name: string;
}

const addonPath = ({ namespace, name }: AddonName): string =>
  `${HARVESTER}/namespaces/${namespace}/addons/${name}`;

export const listAddons = async (api: KubeApi): Promise<Addon[]> =>
  (await api.listIfServed(`${HARVESTER}/addons`, addonSchema)) ?? [];

export const getAddon = (api: KubeApi, addon: AddonName): Promise<Addon | undefined> =>
  api.get(addonPath(addon), addonSchema);

export function hasSettled({ spec, status: { status } }: Addon): boolean {
  return spec.enabled ? status === 'AddonDeploySuccessful' : status === 'AddonDisabled' || status === '';
}

/** Harvester's webhook rejects a change in the middle of another, which is only "not yet". */
export async function switchAddon(api: KubeApi, { metadata: own }: Addon, enabled: boolean): Promise<void> {
  await api.merge(addonPath(own), { metadata: { uid: own.uid }, spec: { enabled } }).catch((error) => {
    throw hasStatus(error, 400, 422) && /denied/.test(error.message) ? new Unreachable(error.message) : error;
  });
}
