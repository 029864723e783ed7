import { Refusal, raise, Unreachable } from '../../../src/common/errors.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { type Install, readInstall } from '../../../src/distros/node-install.ts';
import { ipAddressesOf } from '../../../src/kube/nodes.ts';
import { conditionOf, isTrue, type Node } from '../../../src/kube/objects.ts';
import { readMicrovm } from '../../../src/nix/microvm.ts';
import { addressesOf } from '../../steps/disruption/own-machine.ts';
import { clusterOf, findNode } from '../../steps/drain/node.ts';
import type { Cluster, World } from '../../world.ts';

/** How the node's machine will be made to stop. */
export type StopMethod =
  | { kind: 'dead' }
  | { kind: 'microvm'; guest: string; host: string; answersOnSsh: boolean }
  | { kind: 'nixos'; machine: string; install: Install }
  | { kind: 'uninstall'; machine: string; install: Install; uninstaller: string };

const SSH_TIMEOUT_MS = 5 * SECOND;

function silentIfUnreachable<T>(read: Promise<T>, who: string): Promise<T | Unreachable> {
  return withDeadline(read, SSH_TIMEOUT_MS, who).catch((error) =>
    error instanceof Unreachable ? error : raise(error),
  );
}

function wrongMachine(machine: string, node: Node, what: string): Refusal {
  return new Refusal(
    `The machine that the config calls ${machine} is not the Node ${node.metadata.name}: its ${what} differs. Check its address.`,
  );
}

/** Looks at the machine, and makes sure that it is the Node's. A node is dead only if its kubelet is silent too. */
export async function findStopMethod(world: World, cluster: Cluster, node: Node): Promise<StopMethod> {
  const { name } = node.metadata;
  const { bootID, machineID } = node.status.nodeInfo;
  const known = cluster.machines.find((machine) => machine.node === name);
  const deadUnlessReporting = (why: string): StopMethod =>
    conditionOf(node, 'Ready')?.status === 'Unknown'
      ? { kind: 'dead' }
      : raise(
          new Refusal(`${why}, yet its kubelet still counts as reporting.`, {
            details: ['If it is powered off, wait a minute for the Node to turn NotReady, and try again.'],
          }),
        );
  if (!known) return deadUnlessReporting(`${name} is not in the config, so Slipway can't log in to it`);

  if (known.isGuest) {
    const vm = await silentIfUnreachable(readMicrovm(world.ssh(known.host), known.machine), known.host);
    if (vm instanceof Unreachable)
      return deadUnlessReporting(`${name}'s host does not answer (${vm.message})`);
    if (vm.isStopped) return deadUnlessReporting(`${name} is stopped on ${known.host}`);
    const bootId = await withDeadline(readBootId(world.ssh(known.machine)), SSH_TIMEOUT_MS, name).catch(
      () => undefined,
    );
    if (bootId && isTrue(node, 'Ready') && bootId !== bootID)
      throw wrongMachine(known.machine, node, 'boot ID');
    return { kind: 'microvm', guest: known.machine, host: known.host, answersOnSsh: bootId !== undefined };
  }

  const { machine } = known;
  const install = await silentIfUnreachable(readInstall(world.ssh(machine), cluster.program), machine);
  if (install instanceof Unreachable)
    return deadUnlessReporting(`${name} does not answer on SSH (${install.message})`);
  if (install.machineId !== machineID) throw wrongMachine(machine, node, 'machine ID');
  // Cloned machines share a machine ID.
  if (isTrue(node, 'Ready') && install.bootId !== bootID) throw wrongMachine(machine, node, 'boot ID');
  if (install.units.length === 0)
    throw new Refusal(`${name} has no ${cluster.program} service that Slipway knows how to stop.`);
  if (install.isNixos) return { kind: 'nixos', machine, install };
  const uninstaller =
    install.uninstaller ??
    raise(
      new Refusal(
        `${name} has no ${cluster.program} uninstaller in ${world.ssh(machine).paths.scripts.join(', ')}.`,
      ),
    );
  return { kind: 'uninstall', machine, install, uninstaller };
}

/** Finds the Node, and a surviving server to work through if the kubeconfig's address is the departing node's. */
export async function locate(
  world: World,
  cluster: Cluster,
  typed: string,
): Promise<{ node: Node; nodes: Node[]; via?: string }> {
  const direct = await findNode(cluster, typed).catch((error) =>
    error instanceof Unreachable ? error : raise(error),
  );
  const name = direct instanceof Unreachable ? typed.toLowerCase() : direct.node.metadata.name;
  if (!(direct instanceof Unreachable)) {
    const machine = cluster.machines.find(({ node }) => node === name)?.machine;
    const own = [
      ...ipAddressesOf(direct.node),
      ...(machine ? await addressesOf([world.ssh(machine).settings.address]) : []),
    ];
    if (!(await addressesOf([cluster.kube.address.host])).some((address) => own.includes(address)))
      return direct;
  }
  const survivors = cluster.machines.filter(({ role, node }) => role === 'server' && node !== name);
  const attempts = survivors.map(async ({ machine: via }) => ({
    ...(await findNode(clusterOf(world, { cluster: cluster.name, via }), name)),
    via,
  }));
  const found = (await Promise.allSettled(attempts)).find((attempt) => attempt.status === 'fulfilled');
  if (found) return found.value;
  if (direct instanceof Unreachable) throw direct;
  // With no other server at all, the refusal to remove the last one says more.
  return survivors.length === 0 && direct.nodes.length === 1
    ? direct
    : raise(
        new Refusal(
          `The kubeconfig points at ${name}, and no other server's API could be reached over SSH. Point it elsewhere first.`,
        ),
      );
}
