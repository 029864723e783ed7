import { Refusal } from '../common/errors.ts';
import type { SshClient } from '../ssh/client.ts';
import type { HostKey } from '../ssh/host-keys.ts';
import { identitiesOf } from '../ssh/identities.ts';
import { parseFields, sh } from '../ssh/shell.ts';

// kexec takes only a few files into NixOS's installer. Without the right ones, nobody can log in to it.

/** The installer's sshd loads these two, and makes a new one in place of any that is missing. */
const HOST_KEY_FILES: Record<string, string> = {
  'ssh-ed25519': 'ssh_host_ed25519_key',
  'ssh-rsa': 'ssh_host_rsa_key',
};

const lockedOut = ({ name }: SshClient, why: string, fix: string): Refusal =>
  new Refusal(`Slipway could not log in to ${name} after kexec: ${why}.`, {
    details: [`${fix} Or boot ${name} from USB.`],
  });

async function requireHostKeyCarried(machine: SshClient, { type, key }: HostKey): Promise<void> {
  const folder = `${machine.paths.etc}/ssh`;
  const file = HOST_KEY_FILES[type];
  if (!file)
    throw lockedOut(machine, `the installer serves no ${type} host key`, 'Put its ed25519 key on record.');
  const { Link, Key = '' } = parseFields(
    await machine.output(
      'Reading the host keys',
      sh`
        cd ${folder} 2> /dev/null || exit 0
        for file in ssh_host_*; do if [ -L "$file" ] && [ -e "$file" ]; then echo "Link=$file"; break; fi; done
        [ ! -f ${file} ] || echo "Key=$(ssh-keygen -y -P '' -f ${file} 2> /dev/null || cat ${file}.pub)"`,
    ),
  );
  if (Link)
    throw lockedOut(
      machine,
      `${folder}/${Link} is a link, which would lead nowhere`,
      'Replace each link there with a copy of its file.',
    );
  if (Key.split(' ')[1] !== key)
    throw lockedOut(machine, `its host key is not in ${folder}/${file}`, 'Copy it there.');
}

/** nixos-anywhere becomes root in its own way, whatever the config's `sudo` says. Returns the user's home. */
async function requireWayToRoot(machine: SshClient): Promise<string> {
  const { user } = machine.settings;
  const becomeRoot = sh`if command -v sudo > /dev/null; then sudo -n true; else doas -n true; fi`;
  const { code, stdout } = await machine.run(
    sh`printf %s "$HOME"; ${user === 'root' ? sh`true` : becomeRoot}`,
    {
      asLoginUser: true,
    },
  );
  if (code === 0) return stdout;
  throw new Refusal(
    `nixos-anywhere needs sudo or doas with no password, and ${user} on ${machine.name} has neither.`,
    {
      details: ['Allow that, or set install.user to root.'],
    },
  );
}

async function requireLoginCarried(machine: SshClient, home: string): Promise<void> {
  const { user } = machine.settings;
  const declared = `${machine.paths.etc}/ssh/authorized_keys.d`;
  const authorized = await machine.output(
    'Reading the authorized keys',
    sh`
      for file in "$HOME"/.ssh/authorized_keys "$HOME"/.ssh/authorized_keys2 ${home}/.ssh/authorized_keys ${home}/.ssh/authorized_keys2 ${declared}/root ${declared}/${user}; do
        [ ! -e "$file" ] || grep -v '^[[:space:]]*#' "$file" || true
      done`,
  );
  const words = authorized.split(/\s+/);
  const { publicKeys } = await identitiesOf(machine.settings);
  if (!publicKeys.some((key) => words.includes(key)))
    throw lockedOut(
      machine,
      'its key is in none of the files that kexec takes along',
      `Add it to ${home}/.ssh/authorized_keys.`,
    );
}

/** Refuses unless the installer will show this host key, and let Slipway in as root. */
export async function requireAccessAfterKexec(machine: SshClient, hostKey: HostKey): Promise<void> {
  await requireHostKeyCarried(machine, hostKey);
  await requireLoginCarried(machine, await requireWayToRoot(machine));
}
