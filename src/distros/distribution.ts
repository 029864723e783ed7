import { Failure } from '../common/errors.ts';
import type { ClusterConfig } from '../config/schema.ts';
import type { SshClient } from '../ssh/client.ts';
import { sh } from '../ssh/shell.ts';

/** The program behind a distribution, which names its folders, units and annotations. */
export type Program = 'k3s' | 'rke2';

export function programOf(distribution: ClusterConfig['distribution']): Program {
  return distribution === 'k3s' ? 'k3s' : 'rke2';
}

export function dataDir(machine: SshClient, program: Program): string {
  return `${machine.paths.rancher}/${program}`;
}

export const configDir = (machine: SshClient, program: Program): string =>
  `${machine.paths.etc}/rancher/${program}`;
export const unitDir = (machine: SshClient): string => `${machine.paths.etc}/systemd/system`;

/** They stay in memory: whoever holds these can read every Secret in the cluster. */
export async function readEtcdCertificates(
  machine: SshClient,
  program: Program,
): Promise<{ ca: Buffer; cert: Buffer; key: Buffer }> {
  const output = await machine.output(
    "Reading etcd's certificates",
    sh`
      set -e
      cd ${dataDir(machine, program)}/server/tls/etcd
      for file in server-ca.crt server-client.crt server-client.key; do cat "$file"; printf '\0'; done`,
  );
  const [ca, cert, key] = output.split('\0').map((pem) => Buffer.from(pem));
  if (!ca?.length || !cert?.length || !key?.length)
    throw new Failure(`An etcd certificate on ${machine.name} is empty`);
  return { ca, cert, key };
}

/** An admin's login, which a server writes at each start. Like etcd's certificates, it stays in memory. */
export function readOwnKubeconfig(server: SshClient, program: Program): Promise<string> {
  return server.output(
    "Reading the server's own kubeconfig",
    sh`cat ${server.paths.etc}/rancher/${program}/${program}.yaml`,
  );
}

export type Datastore = 'etcd' | 'sqlite' | 'none';

export async function readDatastore(machine: SshClient, program: Program): Promise<Datastore> {
  const db = `${dataDir(machine, program)}/server/db`;
  const found = await machine.output(
    'Looking for the datastore',
    sh`if [ -d ${db}/etcd/member/wal ]; then printf etcd; elif [ -f ${db}/state.db ]; then printf sqlite; fi`,
  );
  return found === 'etcd' || found === 'sqlite' ? found : 'none';
}

export async function readBootId(machine: SshClient): Promise<string> {
  return (
    await machine.output('Reading the boot ID', sh`cat ${machine.paths.bootId}`, { asLoginUser: true })
  ).trim();
}
