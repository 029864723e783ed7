import { findPhysical } from '../../../src/config/inventory.ts';
import type { PinnedFlake } from '../../../src/nix/flake.ts';
import { deploymentsOf } from '../../../src/state/deployments.ts';
import type { Step, World } from '../../world.ts';
import { flakeOf, type SystemBuild } from '../nix/build.ts';
import { recordDeployment } from '../nix/deployments.ts';

// Which commit a switch takes when none is named: the one that was last put on the host or on a guest of it.

export interface LastChange {
  machine: string;
  commit: string;
}

export async function lastChangeOn(world: World, host: string): Promise<LastChange | null> {
  const guests = findPhysical(world.config, host).machines.filter(({ isGuest }) => isGuest);
  const latest = await Promise.all(
    [host, ...guests.map(({ name }) => name)].map(async (machine) => {
      const { commit, at = 0 } = (await deploymentsOf(world.config, machine).read())?.runners[0] ?? {};
      return commit ? [{ machine, commit, at }] : [];
    }),
  );
  const [newest] = latest.flat().sort((a, b) => b.at - a.at);
  // A switch notes its guests after the host.
  return newest ? (latest.flat().find(({ commit }) => commit === newest.commit) ?? newest) : null;
}

export function explainChoice(
  world: World,
  { cluster, host, ref }: { cluster: string; host: string; ref?: string },
  last: LastChange | null,
  { commit }: PinnedFlake,
): string {
  const [chosen, branch] = [commit.slice(0, 7), flakeOf(world, cluster).ref];
  if (ref) return `It takes ${chosen} because you named ${ref}.`;
  if (!last)
    return `It takes ${chosen}, the tip of ${branch}, because nothing has been deployed to ${host} yet.`;
  const why =
    last.machine === host ? `${host} was last switched to it` : `${last.machine} was last deployed at it`;
  return `It takes ${chosen} because ${why}. For the newest commit, add ref:${branch}.`;
}

export const recordSwitch = (host: string, { toplevel, flake }: SystemBuild, oldSystem: string): Step => ({
  ...recordDeployment(host, { runner: toplevel, commit: flake.commit, subject: flake.subject }, oldSystem),
  id: 'record-system',
  title: 'Note the system, for the next switch',
});
