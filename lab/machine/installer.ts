import { existsSync, lstatSync, readFileSync, writeFileSync } from 'node:fs';
import { PORTS } from '../site.ts';
import type { LabMachine } from './machine.ts';
import type { SshAccess } from './ssh-access.ts';

/** Who gets in to NixOS's installer, and where. */
export class InstallerAccess {
  /** Where the installer's port 22 is reached. The machine's own port, if that is forwarded to 22. */
  port = PORTS.installerSsh;
  /** The users whom a stick was given the bot's key for. */
  stickUsers: string[];
  #carriedKeys = '';

  constructor(
    private readonly machine: LabMachine,
    private readonly ssh: SshAccess,
  ) {
    this.stickUsers = ['root', ssh.user];
  }

  /** What kexec's script packs for root: the usual files, whatever sshd is set to read. */
  packKeysOf(user: string): void {
    const { machine } = this;
    this.#carriedKeys = [
      ...['authorized_keys', 'authorized_keys2'].map((name) => machine.path('home/.ssh', name)),
      ...['root', user].map((name) => machine.path('etc/ssh/authorized_keys.d', name)),
    ]
      .map((file) => (existsSync(file) ? readFileSync(file, 'utf8') : ''))
      .join('\n');
  }

  /** A link is packed as a link, and leads nowhere in the installer. */
  isPacked(hostKey: string): boolean {
    return lstatSync(hostKey, { throwIfNoEntry: false })?.isFile() ?? false;
  }

  async open(from: 'kexec' | 'stick'): Promise<void> {
    const file = this.machine.path('installer_authorized_keys');
    writeFileSync(file, from === 'kexec' ? this.#carriedKeys : readFileSync(`${this.ssh.identityFile}.pub`));
    const users = from === 'kexec' ? ['root'] : this.stickUsers;
    await this.machine.useSshd({
      port: this.port,
      options: [`AuthorizedKeysFile=${file}`, `AllowUsers=${users.join(' ')}`],
    });
  }
}
