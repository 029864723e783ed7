import { type Certificate, certificateIn } from '../common/certificate.ts';
import type { SshClient } from '../ssh/client.ts';
import { type Script, sh } from '../ssh/shell.ts';
import { dataDir, type Program } from './distribution.ts';
import { readFiles } from './local-config.ts';
import type { UnitStart } from './unit-start.ts';

// The files themselves are read. `certificate check` exits 0 whatever it finds, and its output differs by release.

export interface CertificateFile extends Certificate {
  /** Under the data folder. */
  file: string;
}

export async function readCertificates(machine: SshClient, program: Program): Promise<CertificateFile[]> {
  const data = dataDir(machine, program);
  const patterns = sh`${data}/server/tls/*.crt ${data}/server/tls/etcd/*.crt ${data}/agent/*.crt`;
  return (await readFiles(machine, patterns)).flatMap(({ path, text }) => {
    const certificate = certificateIn(text);
    return certificate ? { ...certificate, file: path.slice(data.length + 1) } : [];
  });
}

/** `file` is the certificate's. Like etcd's certificates, the pair stays in memory unless a plan says otherwise. */
export async function readKeyPair(
  machine: SshClient,
  program: Program,
  file: string,
): Promise<{ cert: string; key: string }> {
  const path = `${dataDir(machine, program)}/${file}`;
  const script = sh`set -e; cat ${path}; printf '\0'; cat ${path.replace(/\.crt$/, '.key')}`;
  const [cert = '', key = ''] = (await machine.output(`Reading ${file}`, script)).split('\0');
  return { cert, key };
}

/** Rotating only keeps a copy and deletes. The start issues the new ones, and is made whatever became of that. */
export function rotateCertificates(machine: SshClient, program: Program, { unit, argv }: UnitStart): Script {
  return sh`
    systemctl stop ${unit}.service
    code=0
    ${argv.slice(0, 1)} certificate rotate --data-dir ${dataDir(machine, program)} || code=$?
    systemctl start --no-block ${unit}.service
    exit $code`;
}
