import { once } from 'node:events';
import { connect, createServer, type Server } from 'node:net';
import { networkInterfaces } from 'node:os';
import { type Address, splice } from '../../src/common/dial.ts';
import { Failure } from '../../src/common/errors.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { MINUTE } from '../../src/common/time.ts';
import { fromTree } from './tree.ts';

export const CONTAINERS = {
  bot: '192.0.2.2',
  'server-1': '192.0.2.10',
  'host-a': '192.0.2.11',
  'host-b': '192.0.2.12',
};
export const GUESTS = {
  'worker-1': { address: '192.0.2.21', mac: '02:00:00:00:00:21', podNetwork: '10.42.1.0/24' },
  'worker-2': { address: '192.0.2.22', mac: '02:00:00:00:00:22', podNetwork: '10.42.2.0/24' },
};
export type ContainerName = keyof typeof CONTAINERS;
export type GuestName = keyof typeof GUESTS;

export const ADDRESSES: Record<string, string> = {
  ...CONTAINERS,
  ...Object.fromEntries(Object.entries(GUESTS).map(([name, { address }]) => [name, address])),
};

const BRIDGE = 'rig0';

async function ip(tree: string, command: string): Promise<void> {
  const argv = [...fromTree(tree, 'usr/bin/ip'), ...command.split(' ')];
  outputOf(await runProgram(argv, { timeoutMs: MINUTE }), `ip ${command}`);
}

/** It is down in a new namespace, and a lab needs nothing else. */
export const bringUpLoopback = (tree: string): Promise<void> => ip(tree, 'link set lo up');

/** The containers share the sandbox's network, each with an address on one bridge. The guests' taps join that. */
export async function createNetwork(tree: string): Promise<void> {
  if (Object.keys(networkInterfaces()).some((name) => name !== 'lo'))
    throw new Failure('The rig needs a network namespace in which only loopback is up.');
  await bringUpLoopback(tree);
  const commands = [
    // Without an address of its own, a bridge takes that of one of its ports, and these come and go.
    `link add name ${BRIDGE} address 02:00:00:00:00:01 up type bridge`,
    ...Object.values(CONTAINERS).map((address) => `address add ${address}/24 dev ${BRIDGE}`),
    ...Object.values(GUESTS).map(
      ({ address, podNetwork }) => `route add ${podNetwork} via ${address} dev ${BRIDGE} onlink`,
    ),
  ];
  for (const command of commands) await ip(tree, command);
}

export async function forwardPort(from: Address, to: Address): Promise<Server> {
  const server = createServer({ noDelay: true }, (socket) =>
    splice(socket, connect({ ...to, noDelay: true })),
  );
  await once(server.listen(from), 'listening');
  return server;
}
