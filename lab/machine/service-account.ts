import { writeFile } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { Failure, messageOf } from '../../src/common/errors.ts';
import type { Site } from '../site.ts';

const USER = 'lab';
const WITH_OWN_PASSWD =
  'mount --bind "$0" /etc/passwd && exec setpriv --inh-caps=-all --ambient-caps=-all "$@"';

/** Gives sshd a password file in which each of these names is the lab's own account. It takes a user namespace. */
export async function launcherForNames(site: Site, names: string[]): Promise<string[]> {
  const { uid, gid } = userInfo();
  const passwd = site.path(`ssh/passwd-${names.length}`);
  await writeFile(passwd, names.map((name) => `${name}:*:${uid}:${gid}::/:/bin/sh\n`).join(''));
  return ['unshare', '--map-current-user', '--keep-caps', '--mount', 'sh', '-c', WITH_OWN_PASSWD, passwd];
}

/**
 * sshd lets nobody in to an account with no login shell, as a CI runner's may be. For such an account, this gives
 * sshd a password file of its own inside a private user namespace. Nothing for an account that can log in.
 */
export async function loginForServiceAccount(
  site: Site,
): Promise<{ user: string; launcher: string[] } | undefined> {
  const { username, uid, shell } = userInfo();
  if (uid === 0 || !/\/(nologin|false)$/.test(shell ?? '')) return undefined;
  const launcher = await launcherForNames(site, [USER]);
  await site.run([...launcher, 'true']).catch((error) => {
    throw new Failure(
      `${username} has no login shell, so the lab's sshd needs a user namespace. Run the lab as a user who can log in instead. ${messageOf(error)}`,
    );
  });
  return { user: USER, launcher };
}
