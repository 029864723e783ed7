import { unlessSilent } from '../../../src/common/errors.ts';
import { SECOND } from '../../../src/common/time.ts';
import type { Machine } from '../../../src/config/inventory.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { listNodes } from '../../../src/kube/nodes.ts';
import type { Node } from '../../../src/kube/objects.ts';
import { type MicrovmState, readMicrovm } from '../../../src/nix/microvm.ts';
import type { PoweredMachine } from '../../../src/state/shutdowns.ts';
import type { Cluster, World } from '../../world.ts';

// Looks that take silence for an answer.

export function bootIdIfUp(world: World, machine: string): Promise<string | undefined> {
  return unlessSilent(readBootId(world.ssh(machine)));
}

export function vmIfHostUp(world: World, { host, name }: PoweredMachine): Promise<MicrovmState | undefined> {
  return unlessSilent(readMicrovm(world.ssh(host), name));
}

export function nodesIfApiUp({ kube }: Cluster): Promise<Node[] | undefined> {
  return unlessSilent(listNodes(kube, { timeoutMs: 5 * SECOND }));
}

export function poweredMachine({ name, role, node, host, isGuest }: Machine): PoweredMachine {
  return { name, role, node, host, isGuest };
}
