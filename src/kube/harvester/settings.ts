import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import { HARVESTER } from './addons.ts';

const settingSchema = z.object({ value: z.string().default(''), default: z.string().default('') });

export interface Setting {
  /** Empty while the default applies. */
  own: string;
  effective: string;
}

/** Nothing on a cluster that is no Harvester, or a release without that setting. */
export async function readSetting(api: KubeApi, name: string): Promise<Setting | undefined> {
  const found = await api.get(`${HARVESTER}/settings/${name}`, settingSchema);
  return found && { own: found.value, effective: found.value || found.default };
}

export const writeSetting = (api: KubeApi, name: string, value: string): Promise<void> =>
  api.merge(`${HARVESTER}/settings/${name}`, { value: value || null });

/** For a setting that holds JSON. Empty if it is unset or damaged. */
export function fieldsOf(setting: Setting | undefined): Record<string, unknown> {
  try {
    return z.record(z.string(), z.unknown()).parse(JSON.parse(setting?.effective ?? ''));
  } catch {
    return {};
  }
}

export const readHarvesterVersion = async (api: KubeApi): Promise<string | undefined> =>
  (await readSetting(api, 'server-version'))?.effective;
