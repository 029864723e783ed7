import { basename } from 'node:path/posix';
import { SECOND } from '../common/time.ts';
import type { S3Config } from '../config/schema.ts';
import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';
import { dataDir, type Program } from './distribution.ts';
import { isOn, type Settings } from './flags.ts';

// The snapshots that k3s and RKE2 take by themselves.

/** They end in the time at which they were taken, which a copy keeps and a file's date doesn't. */
export function takenAtOf(name: string): number | undefined {
  const seconds = /-(\d{10})(\.zip)?$/.exec(name)?.[1];
  return seconds ? Number(seconds) * SECOND : undefined;
}

export async function listOwnSnapshots(
  server: SshClient,
  program: Program,
  settings: Settings,
): Promise<{ name: string; path: string; takenAt: number; bytes: number }[]> {
  const folder = settings['etcd-snapshot-dir']?.at(-1) || `${dataDir(server, program)}/server/db/snapshots`;
  const output = await server.output(
    'Listing snapshots',
    sh`for file in ${folder}/*; do
      [ ! -f "$file" ] || printf '%s %s %s\0' "$(date -r "$file" +%s)" "$(wc -c < "$file")" "$file"
    done`,
  );
  return [...output.matchAll(/(\d+) +(\d+) ([^\0]+)\0/g)]
    .filter(([, , , path = '']) => !path.endsWith('.part'))
    .map(([, seconds, bytes, path = '']) => ({
      name: basename(path),
      path,
      takenAt: takenAtOf(path) ?? Number(seconds) * SECOND,
      bytes: Number(bytes),
    }));
}

/** Nothing if its keys are in a Secret or an instance role, which are out of reach with the API down. */
export function ownBucketIn(settings: Settings): S3Config | undefined {
  const value = (name: string): string | undefined => settings[`etcd-s3-${name}`]?.at(-1);
  const [bucket, accessKey, secretKey] = [value('bucket'), value('access-key'), value('secret-key')];
  if (!isOn(settings['etcd-s3']) || !bucket || !accessKey || !secretKey) return undefined;
  return {
    endpoint: `${isOn(settings['etcd-s3-insecure']) ? 'http' : 'https'}://${value('endpoint') ?? 's3.amazonaws.com'}`,
    prefix: value('folder') ?? '',
    region: value('region') ?? 'us-east-1',
    bucket,
    accessKey,
    secretKey,
  };
}
