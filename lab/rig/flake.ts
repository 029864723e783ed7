import { cp } from 'node:fs/promises';
import { sh } from '../../src/ssh/shell.ts';
import type { Container } from './container.ts';
import { GUESTS, type GuestName } from './network.ts';
import type { Files } from './ssh-keys.ts';
import { rigFile } from './tree.ts';

const FLAKE_DIR = '/srv/nix-config';

/** The guests' flake, in a git repository that the bot fetches over SSH. */
export class RigFlake {
  readonly url: string;
  readonly #guests = Object.fromEntries(
    Object.entries(GUESTS).map(([name, guest]) => [
      name,
      { ...guest, version: 1, kubeletFlags: [] as string[] },
    ]),
  );

  constructor(private readonly forge: Container) {
    this.url = `git+ssh://root@${forge.name}${FLAKE_DIR}`;
  }

  async create(secretsOf: (guest: string) => Files): Promise<void> {
    await cp(rigFile('flake'), this.forge.path(FLAKE_DIR), { recursive: true });
    for (const guest of Object.keys(GUESTS)) {
      for (const [path, text] of Object.entries(secretsOf(guest)))
        await this.forge.write(`${FLAKE_DIR}/secrets/${guest}${path}`, text);
    }
    await this.forge.run(sh`git init --quiet --initial-branch=main ${FLAKE_DIR}`);
    await this.#commit('Add the guests');
  }

  /** Commits a guest's next release, and returns its number. */
  async release(name: GuestName, kubeletFlags: string[] = []): Promise<number> {
    const version = (this.#guests[name]?.version ?? 0) + 1;
    this.#guests[name] = { ...GUESTS[name], version, kubeletFlags };
    await this.#commit(`Release ${version} of ${name}`);
    return version;
  }

  /** Builds a guest's runner on a machine, with no help from the bot. */
  async buildOn(machine: Container, guest: GuestName): Promise<string> {
    await cp(this.forge.path(FLAKE_DIR), machine.path(FLAKE_DIR), { recursive: true });
    const runner = `${FLAKE_DIR}#nixosConfigurations.${guest}.config.microvm.declaredRunner`;
    return await machine.run(
      sh`nix --extra-experimental-features 'nix-command flakes' build --no-link --print-out-paths ${runner}`,
    );
  }

  async #commit(message: string): Promise<void> {
    await this.forge.write(`${FLAKE_DIR}/guests.json`, JSON.stringify(this.#guests, null, 2));
    await this.forge.run(sh`
      cd ${FLAKE_DIR}
      git add --all
      git -c user.name=rig -c user.email=rig@example.invalid commit --quiet --message=${message}`);
  }
}
