import type { Button } from '../../src/common/blocks.ts';
import { allMachines } from '../../src/config/inventory.ts';
import { restrictionsOn } from '../../src/policy/policy.ts';
import type { Run, Trouble } from '../../src/runs/api/index.ts';
import type { World } from '../world.ts';
import * as buttons from './buttons.ts';
import { problemsIn } from './index.ts';
import { incidentsOf } from './problem.ts';
import { survey, WITHOUT_SLOW } from './survey.ts';

/** For whatever keeps these machines or Nodes away, as they are now. */
export async function waysToBringBack(world: World, cluster: string, names: string[]): Promise<Button[]> {
  return incidentsOf(problemsIn(await survey(world, cluster, WITHOUT_SLOW)))
    .filter(({ cause, symptoms }) =>
      [cause, ...symptoms].some(
        ({ area, subjects }) => area !== 'Workloads' && subjects?.some((name) => names.includes(name)),
      ),
    )
    .flatMap(({ cause }) => cause.buttons.slice(0, 1));
}

/** The cure for what ended a run badly, if Slipway has one. Never the run's own command. */
export async function remediesFor(
  world: World,
  run: Run,
  { kind, reason, away }: Trouble,
): Promise<Button[]> {
  if (kind === 'cancel') return [];
  const clusters = Object.keys(world.config.clusters);
  const restrictions = kind === 'refusal' ? await restrictionsOn(world.config, clusters) : [];
  const frozen = restrictions.filter((one) => one.kind === 'frozen' && one.reason === reason);
  const silent = allMachines(world.config).filter(({ name, host }) =>
    [name, host].some((machine) => reason.includes(`SSH to ${machine}:`)),
  );
  const wanted = [...(away ?? []), ...silent.flatMap(({ name, host }) => [name, host])];
  const cluster = run.cluster ?? silent[0]?.cluster;
  return [
    ...frozen.map((one) => buttons.unfreeze(one.cluster)),
    ...(cluster && wanted.length > 0 ? await waysToBringBack(world, cluster, wanted) : []),
    ...(cluster && away ? [buttons.etcdStatus(cluster)] : []),
  ].filter(({ command }) => !command.startsWith(run.command));
}
