import { randomBytes } from 'node:crypto';
import { mkdir, symlink } from 'node:fs/promises';
import { basename, delimiter, join } from 'node:path';
import { codeOf } from '../common/errors.ts';
import { sshFile } from '../ssh/ssh-files.ts';

/**
 * Nix takes all that `ssh` prints for its daemon's protocol, and has no setting to skip a login script's greeting.
 * So this stands in for `ssh`: it has the machine print a mark before the daemon starts, and drops all up to it.
 *
 * Nix 2.8 passes the daemon's command as one word, and current Nix as two. Current Nix also has `ssh` itself print
 * "started" first, and waits for that line.
 */
const WRAPPER = `#!/bin/sh
PATH=$SLIPWAY_PATH
case "$*" in *' nix-daemon --stdio') ;; *) exec ssh "$@" ;; esac
left=$# awaited=
for word do
  shift
  left=$((left - 1))
  case $left:$word in
    0:* | 1:nix-daemon) continue ;;
    *':-oLocalCommand=echo started') awaited=started ;;
  esac
  set -- "$@" "$word"
done
ssh "$@" "sh -c 'echo; echo $SLIPWAY_MARK; exec nix-daemon --stdio'" | while IFS= read -r line; do
  case $line in *"$SLIPWAY_MARK") exec cat ;; esac
  if [ -n "$awaited" ] && [ "$line" = "$awaited" ]; then echo "$line"; awaited=; fi
done
`;

/** The environment in which Nix finds the wrapper as its `ssh`. */
export async function sshWrapperEnv(
  stateDir: string,
  path = process.env.PATH ?? '',
): Promise<NodeJS.ProcessEnv> {
  const file = sshFile(stateDir, 'sh', WRAPPER);
  const folder = `${file}.bin`;
  await mkdir(folder, { recursive: true });
  await symlink(join('..', basename(file)), join(folder, 'ssh')).catch((error) => {
    if (codeOf(error) !== 'EEXIST') throw error;
  });
  return {
    PATH: `${folder}${delimiter}${path}`,
    SLIPWAY_PATH: path,
    SLIPWAY_MARK: randomBytes(16).toString('hex'),
  };
}
