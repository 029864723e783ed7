import { randomBytes } from 'node:crypto';
import { mkdir, symlink } from 'node:fs/promises';
import { basename, delimiter, join } from 'node:path';
import { codeOf } from '../common/errors.ts';
import { sh } from '../ssh/shell.ts';
import { sshFile } from '../ssh/ssh-files.ts';

/**
 * Nix takes all that `ssh` prints for its daemon's protocol, and has no setting to skip a login script's greeting.
 * So this stands in for `ssh`: it has the machine print a mark before the daemon starts, and drops all up to it.
 * The same goes for `nix-store --serve`, which an `ssh://` store runs.
 *
 * Nix 2.8 passes that command as one word, and current Nix as several. Current Nix also has `ssh` itself print
 * "started" first, and waits for that line.
 */
const WRAPPER = `#!/bin/sh
PATH=$SLIPWAY_PATH
case "$*" in *' nix-daemon --stdio'* | *' nix-store --serve'*) ;; *) exec ssh "$@" ;; esac
remote= awaited=
for word do
  shift
  case $remote:$word in
    ' '* | :nix-daemon | :nix-store | ':nix-daemon '* | ':nix-store '*) remote="$remote $word"; continue ;;
    ':-oLocalCommand=echo started') awaited=started ;;
  esac
  set -- "$@" "$word"
done
ssh "$@" "$SLIPWAY_START$remote" | while IFS= read -r line; do
  case $line in *"$SLIPWAY_MARK") exec cat ;; esac
  if [ -n "$awaited" ] && [ "$line" = "$awaited" ]; then echo "$line"; awaited=; fi
done
`;

/** The environment in which Nix finds the wrapper as its `ssh`. `nixFolder` is the machine's `paths.nix`. */
export async function sshWrapperEnv(
  stateDir: string,
  nixFolder: string,
  path = process.env.PATH ?? '',
): Promise<NodeJS.ProcessEnv> {
  const file = sshFile(stateDir, 'sh', WRAPPER);
  const folder = `${file}.bin`;
  await mkdir(folder, { recursive: true });
  await symlink(join('..', basename(file)), join(folder, 'ssh')).catch((error) => {
    if (codeOf(error) !== 'EEXIST') throw error;
  });
  const mark = randomBytes(16).toString('hex');
  return {
    PATH: `${folder}${delimiter}${path}`,
    SLIPWAY_PATH: path,
    SLIPWAY_MARK: mark,
    // Any login shell reads this alike. The folder arrives as $0, and Nix's command as the other arguments.
    SLIPWAY_START: `sh -c 'echo; echo ${mark}; PATH=$PATH:$0; exec "$@"' ${sh`${nixFolder}`.text}`,
  };
}
