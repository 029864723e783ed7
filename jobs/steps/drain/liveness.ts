import { raise } from '../../../src/common/errors.ts';
import { pause, SECOND, withDeadline } from '../../../src/common/time.ts';
import { allMachines } from '../../../src/config/inventory.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { hasStatus } from '../../../src/kube/api.ts';
import { readLeaseRenewal } from '../../../src/kube/leases.ts';
import { conditionOf, type Node } from '../../../src/kube/objects.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import type { Cluster, Context } from '../../world.ts';

export type Liveness = 'ready' | 'not-ready' | 'silent';

const SSH_TIMEOUT_MS = 3 * SECOND;
/** A kubelet renews its Lease every 10 s. */
const RENEWAL_MS = 13 * SECOND;

/** Nothing if there is no telling: a machine that doesn't answer on SSH may well run. */
async function isRunning({ world }: Context, cluster: string, node: Node): Promise<boolean | undefined> {
  const machine = allMachines(world.config).find(
    (one) => one.cluster === cluster && one.node === node.metadata.name,
  );
  if (!machine) return undefined;
  const look = machine.isGuest
    ? readMicrovm(world.ssh(machine.host), machine.name).then((vm) => !vm.isStopped)
    : readBootId(world.ssh(machine.name)).then(() => true);
  return await withDeadline(look, SSH_TIMEOUT_MS, machine.name).catch(() => undefined);
}

async function renewsLease({ signal }: Context, { kube }: Cluster, node: string): Promise<boolean> {
  const first = await readLeaseRenewal(kube, node);
  for (const until = Date.now() + RENEWAL_MS; Date.now() < until && !signal.aborted; ) {
    await pause(SECOND / 2, signal);
    if ((await readLeaseRenewal(kube, node)) !== first) return true;
  }
  return false;
}

/** A Node's Ready lingers for most of a minute after its machine has gone off, so it is not taken at its word. */
export async function livenessOf(context: Context, cluster: Cluster, node: Node): Promise<Liveness> {
  const ready = conditionOf(node, 'Ready')?.status;
  if (ready !== 'True') return ready === 'False' ? 'not-ready' : 'silent';
  const isAlive =
    (await isRunning(context, cluster.name, node)) ??
    (await renewsLease(context, cluster, node.metadata.name).catch(
      (error) => hasStatus(error, 403) || raise(error),
    ));
  return isAlive ? 'ready' : 'silent';
}
