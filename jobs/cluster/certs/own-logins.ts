import { existsSync } from 'node:fs';
import { copyFile, realpath, rename, writeFile } from 'node:fs/promises';
import { type Certificate, certificateIn } from '../../../src/common/certificate.ts';
import { Failure, raise } from '../../../src/common/errors.ts';
import { MOST_BYTES } from '../../../src/common/file-limits.ts';
import { readText } from '../../../src/common/text-file.ts';
import type { ClusterConfig } from '../../../src/config/schema.ts';
import { clientCertificateIn } from '../../../src/kube/kubeconfig.ts';

// The client certificates that Slipway itself logs in with.

export interface OwnLogin extends Certificate {
  name: string;
  /** The files as they were stay beside them, with this suffix. */
  replace(pair: { cert: string; key: string }, suffix: string): Promise<void>;
}

/** Through a link, and whole or not at all. */
async function rewrite(file: string, text: string, suffix: string): Promise<void> {
  const path = await realpath(file);
  if (!existsSync(path + suffix)) await copyFile(path, path + suffix);
  await writeFile(`${path}.new`, text, { mode: 0o600, flush: true });
  await rename(`${path}.new`, path);
}

function inFiles(name: string, certFile: string, keyFile: string): OwnLogin | undefined {
  const certificate = existsSync(certFile) ? certificateIn(readText(certFile, MOST_BYTES.secret)) : undefined;
  return (
    certificate && {
      ...certificate,
      name,
      async replace({ cert, key }, suffix) {
        if (certFile === keyFile) return await rewrite(certFile, cert + key, suffix);
        await rewrite(keyFile, key, suffix);
        await rewrite(certFile, cert, suffix);
      },
    }
  );
}

function ofKubeconfig({ kubeconfig, context }: ClusterConfig): OwnLogin | undefined {
  const name = "Slipway's kubeconfig";
  const login = clientCertificateIn(kubeconfig, context);
  if (!login || 'certFile' in login) return login && inFiles(name, login.certFile, login.keyFile);
  const certificate = certificateIn(Buffer.from(login.certData, 'base64'));
  return (
    certificate && {
      ...certificate,
      name,
      // Only the two values change, so the owner's comments and other clusters stay as they are.
      async replace({ cert, key }, suffix) {
        const textOf = (file: string): string =>
          existsSync(file) ? readText(file, MOST_BYTES.kubeconfig) : '';
        const file =
          [kubeconfig]
            .flat()
            .find((one) => [login.certData, login.keyData].every((data) => textOf(one).includes(data))) ??
          raise(new Failure('its certificate is not on one line'));
        const text = textOf(file).replaceAll(login.certData, btoa(cert)).replaceAll(login.keyData, btoa(key));
        await rewrite(file, text, suffix);
      },
    }
  );
}

/** A token or a plugin has no certificate, and etcd's is read from a server unless the config names one. */
export function ownLoginsIn(config: ClusterConfig): OwnLogin[] {
  const { direct } = config.etcd;
  return [
    ofKubeconfig(config),
    direct && inFiles("Slipway's etcd client certificate", direct.cert, direct.key),
  ].filter((login) => login !== undefined);
}
