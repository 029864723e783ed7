import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client } from 'minio';
import { condaEnvironment } from '../../lab/tools/conda.ts';
import { until } from '../../lab/wait.ts';

/** SeaweedFS on one of the lab's own loopback addresses. It stops with the lab. */
export async function startS3({ site }) {
  const [address, dir] = [site.addressOf('s3'), site.path('s3')];
  const keys = { accessKey: 'lab-access-key', secretKey: 'lab-secret-key' };
  mkdirSync(dir);
  writeFileSync(
    join(dir, 'users.json'),
    JSON.stringify({
      identities: [{ name: 'lab', credentials: [keys], actions: ['Admin', 'Read', 'Write', 'List'] }],
    }),
  );
  const weed = join(await condaEnvironment(['seaweedfs']), 'weed');
  const flags = [
    `-dir=${dir}`,
    `-ip=${address}`,
    `-ip.bind=${address}`,
    `-s3.ip.bind=${address}`,
    '-s3',
    `-s3.config=${dir}/users.json`,
    '-master.volumeSizeLimitMB=64',
    '-volume.max=16',
  ];
  const sockets = [`-filer.localSocket=${dir}/filer.sock`, `-s3.localSocket=${dir}/s3.sock`];
  const process = site.processes.start('s3', [
    weed,
    'server',
    ...flags,
    ...sockets,
    '-master.telemetry=false',
  ]);
  const client = new Client({ endPoint: address, port: 8333, useSSL: false, region: 'us-east-1', ...keys });
  await until('SeaweedFS', async () => {
    if (!(await client.bucketExists('backups'))) await client.makeBucket('backups');
    return await client.putObject('backups', 'etcd/notes.txt', 'not a snapshot');
  });
  return {
    client,
    process,
    settings: { endpoint: `http://${address}:8333`, bucket: 'backups', prefix: 'etcd', ...keys },
  };
}
