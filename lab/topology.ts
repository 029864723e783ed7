import { pickName } from '../src/common/names.ts';

export interface NodeSpec {
  name: string;
  /** `none` is a guest that is no Node. */
  role: 'server' | 'agent' | 'none';
  /** The physical host of a microVM guest. A machine without one is bare metal. */
  host?: string;
  /** In the flake and the config, but not on its host yet. */
  isAbsent?: boolean;
  /** Harvester's: it votes in etcd, and runs no API server and no workloads. */
  isWitness?: boolean;
  /** For bare metal. Guests always are. */
  isNixos?: boolean;
  /** For bare metal: its disk has the data of an earlier cluster, of which it was the only server. */
  wasServer?: boolean;
}

/** Which machines a lab has. A test names only those that it needs. */
export interface Topology {
  distribution: 'k3s' | 'rke2' | 'harvester';
  nodes: NodeSpec[];
  /** For Harvester: what a test of backups or advisories needs, and others can do without. */
  apps?: ('velero' | 'ingress-nginx')[];
  /** Only the members, with no Kubernetes on top: quick, for tests of etcd alone. */
  etcdOnly?: boolean;
  etcdQuotaBytes?: number;
  /** The version of k3s or RKE2 that the flake starts with. */
  k3s?: string;
  /** etcd 3.4, for a test of that release's habits. */
  hasOldEtcd?: boolean;
  /** Physical machines that the flake has a system for, and that run something else until they are installed. */
  toInstall?: string[];
}

const PROFILES: Record<string, Topology> = {
  k3s: {
    distribution: 'k3s',
    nodes: ['a', 'b', 'c'].flatMap((letter, index): NodeSpec[] => [
      { name: `master-${index + 1}`, role: 'server', host: `host-${letter}` },
      { name: `worker-${index + 1}`, role: 'agent', host: `host-${letter}` },
    ]),
  },
  harvester: {
    distribution: 'harvester',
    apps: ['velero', 'ingress-nginx'],
    nodes: [
      { name: 'harv-1', role: 'server' },
      { name: 'harv-2', role: 'server' },
      { name: 'harv-3', role: 'server', isWitness: true },
      { name: 'harv-4', role: 'agent' },
    ],
  },
};

export function profileNamed(name: string): Topology {
  return PROFILES[pickName('profile', name, Object.keys(PROFILES))] as Topology;
}

export function hostsOf({ nodes }: Topology): string[] {
  return [...new Set(nodes.flatMap(({ host }) => host ?? []))];
}

/** The machines whose own system is in the flake. */
export function nixosMachinesOf(topology: Topology): string[] {
  const onMetal = topology.nodes.filter(({ isNixos, host }) => isNixos && !host).map(({ name }) => name);
  return [...new Set([...hostsOf(topology), ...onMetal, ...(topology.toInstall ?? [])])];
}
