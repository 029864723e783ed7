import { writeFile } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { Failure, messageOf } from '../../src/common/errors.ts';
import type { Site } from '../site.ts';

const USER = 'lab';
const WITH_OWN_PASSWD =
  'mount --bind "$0" /etc/passwd && exec setpriv --inh-caps=-all --ambient-caps=-all "$@"';

/**
 * sshd lets nobody in to an account with no login shell, as a CI runner's may be. For such an account, this gives
 * sshd a password file of its own inside a private user namespace. Nothing for an account that can log in.
 */
export async function loginForServiceAccount(
  site: Site,
): Promise<{ user: string; launcher: string[] } | undefined> {
  const { username, uid, gid, shell } = userInfo();
  if (uid === 0 || !/\/(nologin|false)$/.test(shell ?? '')) return undefined;
  const passwd = site.path('ssh/passwd');
  await writeFile(passwd, `${USER}:*:${uid}:${gid}::/:/bin/sh\n`);
  const launcher = [
    'unshare',
    '--map-current-user',
    '--keep-caps',
    '--mount',
    'sh',
    '-c',
    WITH_OWN_PASSWD,
    passwd,
  ];
  await site.run([...launcher, 'true']).catch((error) => {
    throw new Failure(
      `${username} has no login shell, so the lab's sshd needs a user namespace. Run the lab as a user who can log in instead. ${messageOf(error)}`,
    );
  });
  return { user: USER, launcher };
}
