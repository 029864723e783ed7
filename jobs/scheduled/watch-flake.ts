import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { button } from '../../src/common/blocks.ts';
import { inWords } from '../../src/common/format.ts';
import { allMachines, findPhysical } from '../../src/config/inventory.ts';
import { isAncestor, type PinnedFlake } from '../../src/nix/flake.ts';
import { readMicrovm } from '../../src/nix/microvm.ts';
import { readCurrentSystem } from '../../src/nix/nixos.ts';
import { hasEnded, type Notice } from '../../src/runs/api/index.ts';
import { evaluateGuest, flakeOf, type Looking, optionsFor, pin } from '../steps/nix/build.ts';
import { historyOf, nameRelease } from '../steps/nix/deployments.ts';
import type { World } from '../world.ts';

// Says once that the flake's branch is ahead of what runs, and again only after the cluster has caught up.

const target = z.object({ machine: z.string(), host: z.string(), path: z.string() });
type Target = z.output<typeof target>;

const memorySchema = z
  .object({
    tip: z.object({ commit: z.string(), seenAt: z.number() }).optional(),
    /** Evaluating takes minutes, so it is done once for each commit. */
    evaluated: z.object({ commit: z.string(), targets: z.array(target) }).optional(),
    isTold: z.boolean().default(false),
  })
  .catch({ isTold: false });

/** One at a time, since each evaluation can take a gigabyte. What doesn't evaluate is `/cluster update`'s to explain. */
async function evaluateAll(looking: Looking, cluster: string, pinned: PinnedFlake): Promise<Target[]> {
  const { world, signal } = looking;
  const machines = allMachines(world.config).filter((machine) => machine.cluster === cluster);
  const targets: Target[] = [];
  for (const guest of machines.filter(({ isGuest }) => isGuest)) {
    const evaluated = await evaluateGuest(looking, guest, pinned).catch(() => signal.throwIfAborted());
    if (evaluated) targets.push({ machine: guest.name, host: guest.host, path: evaluated.runner });
  }
  for (const host of new Set(machines.map((machine) => machine.host))) {
    const evaluated = await world.nix
      .evaluateSystem(pinned.url, findPhysical(world.config, host).attribute, optionsFor(looking, cluster))
      .catch(() => signal.throwIfAborted());
    if (evaluated) targets.push({ machine: host, host, path: evaluated.toplevel });
  }
  return targets;
}

/** Not one that is off, that runs another branch, or that this very release has failed on. */
async function isBehind(
  world: World,
  cluster: string,
  commit: string,
  { machine, host, path }: Target,
): Promise<boolean> {
  const ssh = world.ssh(host);
  const running = machine === host ? await readCurrentSystem(ssh) : (await readMicrovm(ssh, machine)).booted;
  if (!running || running === path) return false;
  const history = await historyOf(world, machine);
  if (history?.failed?.some(({ runner }) => runner === path)) return false;
  const deployed = history?.runners.find(({ runner }) => runner === running)?.commit;
  return !deployed || (await isAncestor(flakeOf(world, cluster), world.config.stateDir, deployed, commit));
}

export async function watchFlake(looking: Looking, cluster: string, channel: string): Promise<void> {
  const { world } = looking;
  const runs = await world.client.store.activeRuns();
  if (runs.some((run) => run.kind === 'change' && !run.harmless && run.cluster === cluster && !hasEnded(run)))
    return;
  const topic = `flake/${cluster}`;
  const memory = memorySchema.parse(await world.notices.memory(topic));
  const pinned = await pin(looking, cluster, undefined);
  const { commit } = pinned;
  if (memory.tip?.commit !== commit) memory.tip = { commit, seenAt: Date.now() };

  // Whoever has just pushed may be about to deploy, so a commit must have stood for a look.
  const hasStood = Date.now() - memory.tip.seenAt > world.cluster(cluster).config.watch.flakeEvery / 2;
  if (hasStood && memory.evaluated?.commit !== commit)
    memory.evaluated = { commit, targets: await evaluateAll(looking, cluster, pinned) };
  const { commit: known = commit, targets = [] } = memory.evaluated ?? {};
  // A host that doesn't answer is no news either way.
  const verdicts = await Promise.all(
    targets.map((one) => isBehind(world, cluster, known, one).catch(() => undefined)),
  );
  const behind = targets.filter((_, index) => verdicts[index]).map(({ machine }) => machine);
  const isNews = hasStood && behind.length > 0 && !memory.isTold;
  memory.isTold = isNews || (memory.isTold && verdicts.some((verdict) => verdict !== false));

  const notice: Notice = {
    id: randomBytes(10).toString('hex'),
    channel,
    cluster,
    blocks: [
      { heading: `📦 An update is waiting · ${cluster}` },
      `${pinned.ref} is at ${nameRelease(pinned)}.`,
      `Behind it: ${inWords(behind)}.`,
      button('Plan the update', `/cluster update cluster:${cluster}`),
    ],
  };
  await world.notices.revise(topic, (stored) => ({
    memory,
    notices: isNews && !memorySchema.parse(stored).isTold ? [notice] : [],
  }));
}
