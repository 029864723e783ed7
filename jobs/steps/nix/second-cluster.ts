import { Refusal } from '../../../src/common/errors.ts';
import { findGuest } from '../../../src/config/inventory.ts';
import { memberOnNode } from '../../../src/etcd/view.ts';
import { missingImages } from '../../../src/nix/microvm.ts';
import type { EvaluatedGuest } from '../../../src/nix/nix.ts';
import type { Context, World } from '../../world.ts';
import type { Evidence } from '../disruption/verdict.ts';
import { evaluateGuest, pin } from './build.ts';
import { historyOf } from './deployments.ts';

type Volumes = EvaluatedGuest['volumes'];

/** The image that holds this folder. With bind mounts there is no telling, and then any of them might. */
export function imagesHolding(volumes: Volumes, folder: string): string[] {
  const [closest] = volumes
    .filter(({ mountPoint }) => mountPoint && `${folder}/`.startsWith(mountPoint.replace(/\/?$/, '/')))
    .sort((a, b) => (b.mountPoint?.length ?? 0) - (a.mountPoint?.length ?? 0));
  return (closest ? [closest] : volumes).map(({ image }) => image);
}

async function signOfNoData(
  world: World,
  evidence: Evidence,
  volumes: Volumes,
  isInstalled: boolean,
): Promise<string | undefined> {
  const { machine: guest, etcd, datastore } = evidence;
  const missing = await missingImages(
    world.ssh(guest.host),
    guest.name,
    imagesHolding(volumes, '/var/lib/rancher'),
  );
  if (missing.length > 0) return `${missing.join(', ')} is missing on ${guest.host}`;
  if (datastore) return datastore === 'none' ? 'its data folder is empty' : undefined;
  if (etcd.members.length > 0)
    return memberOnNode(etcd, guest.node) ? undefined : 'etcd has no member for it';
  return isInstalled || volumes.length > 0 ? undefined : 'it is not installed';
}

/**
 * A server with no data and no server to join starts a new, empty cluster. Beside a live one that is refused;
 * otherwise it may be the very first server, and the plan gets a warning.
 */
export async function checkSecondCluster(
  world: World,
  evidence: Evidence,
  build: Pick<EvaluatedGuest, 'joinsCluster' | 'volumes'>,
  isInstalled: boolean,
): Promise<string | undefined> {
  const { machine: guest, etcd, isApiUp } = evidence;
  if (guest.role !== 'server' || build.joinsCluster) return undefined;
  const sign = await signOfNoData(world, evidence, build.volumes, isInstalled);
  if (!sign) return undefined;
  if (etcd.members.length === 0 && !isApiUp) {
    return `${guest.name} has no etcd data (${sign}) and joins no server, so it will found a new, empty cluster.`;
  }
  throw new Refusal(
    `${guest.name} would found a second cluster: it has no etcd data (${sign}), and joins no server.`,
    {
      details: [
        'In the flake, set its serverAddr to a live server. Remove any old etcd member of that name, then deploy again.',
      ],
    },
  );
}

/** The same check for a runner that is on the host already. If the flake can't say, the server is taken to join nobody. */
export async function checkSecondClusterAsInstalled(
  context: Context,
  evidence: Evidence,
): Promise<string | undefined> {
  const { world } = context;
  if (evidence.machine.role !== 'server' || evidence.datastore === 'etcd' || evidence.datastore === 'sqlite')
    return undefined;
  const guest = findGuest(world.config, evidence.machine.name);
  const commit = (await historyOf(world, guest.name))?.runners[0]?.commit;
  const described = await pin(context, guest.cluster, commit)
    .then((pinned) => evaluateGuest(context, guest, pinned))
    .catch(() => ({ joinsCluster: false, volumes: [] }));
  return await checkSecondCluster(world, evidence, described, true);
}
