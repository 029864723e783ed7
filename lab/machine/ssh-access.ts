import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { Failure } from '../../src/common/errors.ts';
import { packageFile } from '../../src/common/package-file.ts';
import type { Site } from '../site.ts';
import { launcherForNames, loginForServiceAccount } from './service-account.ts';

/** What every machine's sshd shares. */
export interface SshAccess {
  user: string;
  identityFile: string;
  knownHosts: string;
  /** Goes before sshd's own arguments. */
  launcher: string[];
  /** The same, for an sshd that also knows the name root. */
  launcherWithRoot: string[];
  /** A name other than root that every sshd knows. */
  notRoot: string;
}

const NOT_ROOT = 'keeper';

export async function generateKey(site: Site, file: string): Promise<string> {
  await site.run([site.tool('ssh-keygen'), '-q', '-t', 'ed25519', '-N', '', '-C', '', '-f', file]);
  return (await readFile(`${file}.pub`, 'utf8')).trim();
}

async function launcherForRoot(site: Site): Promise<string[]> {
  const scratch = site.path('ssh/root');
  await mkdir(join(scratch, 'var'), { recursive: true });
  await writeFile(
    join(scratch, 'passwd'),
    `root:*:0:0::/root:/bin/sh\n${NOT_ROOT}:*:0:0::/root:/bin/sh\nsshd:*:65534:65534::/var/empty:/bin/false\n`,
  );
  const kept = [site.dir, site.tools.bin, packageFile('.'), process.execPath].flatMap(
    (path) => /^\/var\/([^/]+)/.exec(path)?.[1] ?? [],
  );
  const launcher = [
    'env',
    `LAB_KEEP_UNDER_VAR=${[...new Set(kept)].join(' ')}`,
    'unshare',
    '--mount',
    'sh',
    packageFile('lab/machine/bin/sshd-as-root'),
    scratch,
  ];
  await site.run([...launcher, 'true']).catch((error) => {
    throw new Failure(
      `As root, the lab's sshd needs a private mount namespace. Run the lab as an ordinary user instead. ${error.message}`,
    );
  });
  return launcher;
}

export async function prepareSshAccess(site: Site): Promise<SshAccess> {
  await mkdir(site.path('ssh'), { recursive: true });
  const identityFile = site.path('ssh/id_ed25519');
  await generateKey(site, identityFile);
  const { username, uid } = userInfo();
  const { user, launcher } = (await loginForServiceAccount(site)) ?? {
    user: username,
    launcher: uid === 0 ? await launcherForRoot(site) : [],
  };
  return {
    user,
    identityFile,
    knownHosts: site.path('ssh/known_hosts'),
    launcher,
    launcherWithRoot: uid === 0 ? launcher : await launcherForNames(site, [user, 'root']),
    notRoot: uid === 0 ? NOT_ROOT : user,
  };
}
