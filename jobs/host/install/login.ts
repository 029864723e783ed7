import { Refusal, raise, Unreachable, unlessSilent } from '../../../src/common/errors.ts';
import { runsInstaller } from '../../../src/nix/survey.ts';
import { SshClient } from '../../../src/ssh/client.ts';
import { LoginRefused, type PresentedKey } from '../../../src/ssh/connection.ts';
import type { HostKey } from '../../../src/ssh/host-keys.ts';
import type { Context } from '../../world.ts';

/** A way in to the machine, which trusts one host key. What it leaves out is as in the config. */
export interface Login {
  host: string;
  key: HostKey;
  user?: string;
  port?: number;
}

const INSTALLER_PORT = 22;

export async function withLogin<T>(
  { world }: Context,
  { host, key, user, port }: Login,
  work: (machine: SshClient) => Promise<T>,
): Promise<T> {
  const { settings } = world.ssh(host).pinnedTo(key, user);
  // The installer that kexec boots has no sudo.
  const machine = new SshClient({ ...settings, ...(port && { port }), ...(user === 'root' && { sudo: [] }) });
  try {
    return await work(machine);
  } finally {
    machine.close();
  }
}

export function presentedKeyAt({ world }: Context, host: string, port: number): Promise<PresentedKey> {
  return new SshClient({ ...world.ssh(host).settings, port }).presentedKey();
}

/** Silence, another key or another set of users: whatever the login was for does not run. */
export const isGone = (error: unknown): boolean =>
  [Unreachable, Refusal, LoginRefused].some((type) => error instanceof type);

export function isInInstaller(context: Context, installer: Login): Promise<boolean> {
  return withLogin(context, installer, runsInstaller).catch((error) =>
    isGone(error) ? false : raise(error),
  );
}

/** nixos-anywhere logs in to an installer as root, whatever user it is given. */
export async function rootLoginBeside(context: Context, login: Login): Promise<Login> {
  const root = { ...login, user: 'root' };
  await withLogin(context, root, runsInstaller).catch((error) => {
    if (!(error instanceof LoginRefused)) throw error;
    throw new Refusal(
      `nixos-anywhere logs in to the installer as root, and ${login.host} does not allow that.`,
      {
        details: ["On its console, add Slipway's key to /root/.ssh/authorized_keys."],
      },
    );
  });
  return root;
}

/** Only the config can say whether another port is forwarded to 22, or is the old sshd's own. */
export async function loginAfterKexec(
  context: Context,
  { host, key }: Login,
  configured: number | undefined,
): Promise<Login> {
  const { port: own, proxyCommand } = context.world.ssh(host).settings;
  const port = configured ?? INSTALLER_PORT;
  if (configured === undefined && own !== port) {
    throw new Refusal(
      `${host} is reached at port ${own}, and after kexec its sshd listens on ${port} only.`,
      {
        details: [
          `Set install.port to ${own} if that is forwarded to ${port}, or else to ${port}, and see that no firewall is in the way.`,
        ],
      },
    );
  }
  if (proxyCommand && port !== own)
    throw new Refusal(`The ProxyCommand of ${host} leads to port ${own} only, and not to install.port.`);
  const there = port === own ? undefined : await unlessSilent(presentedKeyAt(context, host, port));
  if (there?.type === key.type && there.key !== key.key)
    throw new Refusal(
      `Something else answers at port ${port} of ${host}, where install.port expects the installer.`,
    );
  return { host, key, user: 'root', port };
}
