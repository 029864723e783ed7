import type { GuestSystem } from '../../lab/flake.ts';
import { hostsOf } from '../../lab/topology.ts';
import { TOPOLOGY } from '../cluster.ts';
import type { Random } from '../random.ts';
import type { Command } from './chat.ts';

/** A command, and the releases that its author commits first. */
export interface Errand extends Command {
  releases?: { machine: string; kind: GuestSystem['kind'] }[];
}

const NODES = TOPOLOGY.nodes.map(({ name }) => name);
const GUESTS = TOPOLOGY.nodes.filter(({ host }) => host).map(({ name }) => name);
const SERVERS = TOPOLOGY.nodes.filter(({ role }) => role === 'server').map(({ name }) => name);
const HOSTS = hostsOf(TOPOLOGY);

const GUEST_RELEASES = { good: 10, broken: 3, crashing: 1, 'no-pods': 1, unbuildable: 1 };
const HOST_RELEASES = { good: 8, 'cuts-ssh': 1, 'cuts-nodes': 1 };

type Draw = (random: Random) => Omit<Errand, 'kind'>;

const plain: Draw = () => ({});
const on =
  (targets: string[]): Draw =>
  (random) => ({ target: random.pick(targets) });

const deploy: Draw = (random) => {
  const target = random.pick(GUESTS);
  return { target, releases: [{ machine: target, kind: random.keyOf(GUEST_RELEASES) }] };
};

const rollout: Draw = (random) => {
  const guests = [...new Set([random.pick(GUESTS), random.pick(GUESTS), random.pick(GUESTS)])];
  return {
    releases: guests.map((machine) => ({ machine, kind: random.chance(0.15) ? 'broken' : 'good' })),
    options: random.chance(0.7) ? `guests:${guests.join(',')}` : undefined,
  };
};

const hostSwitch: Draw = (random) => {
  const target = random.pick(HOSTS);
  const guest = random.pick(TOPOLOGY.nodes.filter(({ host }) => host === target)).name;
  return {
    target,
    releases: [
      { machine: target, kind: random.keyOf(HOST_RELEASES) },
      { machine: guest, kind: random.chance(0.15) ? 'broken' : 'good' },
    ],
  };
};

/** Each changing command, with its weight. */
const CHANGES: Record<string, [number, Draw]> = {
  deploy: [10, deploy],
  rollout: [4, rollout],
  'guest restart': [3, on(GUESTS)],
  'guest rollback': [2, on(GUESTS)],
  'guest stop': [2, on(GUESTS)],
  'guest start': [1, on(GUESTS)],
  'host switch': [4, hostSwitch],
  'host reboot': [3, on(HOSTS)],
  'node cordon': [2, on(NODES)],
  'node uncordon': [2, on(NODES)],
  'node drain': [
    6,
    (random) => ({ target: random.pick(NODES), options: random.chance(0.3) ? 'force:true' : undefined }),
  ],
  'node reboot': [4, on(NODES)],
  'node remove': [6, on(NODES)],
  'cluster reboot': [2, (random) => ({ options: random.pick(['role:worker', 'role:worker', undefined]) })],
  'etcd move-leader': [2, on(SERVERS)],
  'etcd defrag': [2, plain],
  'etcd remove-member': [1, on(SERVERS)],
  'etcd snapshot': [1, plain],
  freeze: [1, () => ({ options: 'reason:soak' })],
};

const HAS_NO_DRY_RUN = ['etcd snapshot', 'freeze'];
const READS = ['etcd status', 'node list', 'guest list', 'cluster health', 'runs list', 'etcd snapshots'];

/** It depends on the seed alone, and not on the cluster, so some make no sense when their turn comes. */
export function drawChange(random: Random): Errand {
  const [kind, [, draw]] = random.pick(Object.entries(CHANGES), ([, [weight]]) => weight);
  const errand = { kind, ...draw(random) };
  if (errand.target && random.chance(0.04)) return { kind, target: `${errand.target}x` };
  if (HAS_NO_DRY_RUN.includes(kind) || !random.chance(0.06)) return errand;
  return { ...errand, options: `${errand.options ?? ''} dry-run:true`.trim() };
}

export const drawRead = (random: Random): Command => ({ kind: random.pick(READS) });
