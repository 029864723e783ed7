import { profileNamed, type Topology } from '../lab/topology.ts';

/** Three servers and three workers, as guests of three hosts. */
export const SIX_GUESTS = profileNamed('k3s');

export const ONE_SERVER: Topology = {
  distribution: 'k3s',
  nodes: [{ name: 'master-1', role: 'server', host: 'host-a' }],
};

export const ONE_MEMBER: Topology = { ...ONE_SERVER, etcdOnly: true };
