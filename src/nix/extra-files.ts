// nixos-anywhere copies the extra files with their modes, folders' too, and makes root their owner.

export interface ExtraFile {
  /** From the new root, such as `etc/ssh`. */
  path: string;
  mode: number;
  isLink: boolean;
}

const HOST_KEY = /(^|\/)ssh_host_[^/]*_key$/;
/** The authorized keys of any user, and the folders above them. */
const CHECKED_BY_SSHD =
  /^(etc(\/ssh(\/authorized_keys\.d(\/[^/]+)?)?)?|(root|home\/[^/]+)(\/\.ssh(\/authorized_keys2?)?)?)$/;
const SHARED_FOLDER = /^(etc(\/ssh(\/authorized_keys\.d)?)?|home|nix)$/;
/** sshd reads these as the user who is logging in. */
const USERS_KEYS = /^(etc\/ssh\/authorized_keys\.d\/(?!root$)[^/]+|home\/[^/]+\/\.ssh\/authorized_keys2?)$/;

/** Why this file would keep logins out of the new system, and the change of mode that mends it. */
function faultOf({ path, mode }: ExtraFile, all: ExtraFile[]): [string, string] | undefined {
  if (HOST_KEY.test(path) && mode & 0o077) return ['sshd rejects a host key that is open to others', '600'];
  if (CHECKED_BY_SSHD.test(path) && mode & 0o022)
    return ['sshd ignores keys that others could change', 'go-w'];
  const leadsToUsersKeys =
    path.endsWith('/.ssh') &&
    all.some((file) => USERS_KEYS.test(file.path) && file.path.startsWith(`${path}/`));
  if ((SHARED_FOLDER.test(path) || leadsToUsersKeys) && !(mode & 0o001))
    return ['only root could log in', 'o+rx'];
  return USERS_KEYS.test(path) && !(mode & 0o004) ? ['its user could not read it', 'o+r'] : undefined;
}

/** A line for each file that would lock sshd or its users out. */
export function lockOutsIn(files: ExtraFile[]): string[] {
  return files.flatMap((file) => {
    const { path, mode, isLink } = file;
    if (isLink)
      return /^etc\/ssh\/ssh_host_/.test(path)
        ? `${path} is a link, and is copied as one. Put the key itself there.`
        : [];
    const [why, change] = faultOf(file, files) ?? [];
    return why ? `${path} has mode ${(mode & 0o777).toString(8)}, and ${why}. Use chmod ${change}.` : [];
  });
}
