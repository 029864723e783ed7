import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { until } from '../../lab/wait.ts';
import { callsTo } from './scenario-kinds.ts';

// What a recovery must leave, read with etcdctl, kubectl and the servers' disks.

export const resetsOn = (lab, machine) =>
  callsTo(lab, machine, /^(k3s|rke2) server .*--cluster-reset/).length;

export const dataOf = (lab, machine, ...parts) =>
  join(lab.fleet.machine(machine).paths.rancher, lab.lab.site.program, ...parts);

export const keptAside = (lab, machine) =>
  readdirSync(dataOf(lab, machine)).filter((name) =>
    existsSync(dataOf(lab, machine, name, 'server/db/etcd/member/wal')),
  );

export async function clusterIdOf(lab, machine) {
  const json = await lab.member(machine).etcdctl('endpoint', 'status', '--write-out=json');
  return /"cluster_id":(\d+)/.exec(json)[1];
}

/** Each is asked by itself. */
export async function expectOneCluster(lab, servers) {
  for (const machine of servers) {
    const members = await lab.members(machine);
    expect(members.map(({ node, learner }) => [node, learner]).sort()).toEqual(
      servers.toSorted().map((node) => [node, false]),
    );
    expect(await lab.member(machine).isHealthy()).toBe(true);
  }
  expect(new Set(await Promise.all(servers.map((machine) => clusterIdOf(lab, machine)))).size).toBe(1);
}

export const write = (lab, name) =>
  until(`the ConfigMap ${name}`, async () => {
    await lab.apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name } });
    return true;
  });

export const configMaps = (lab) => until('the API', () => lab.names('configmaps', '--namespace=default'));

/** Until the leader has noticed, a read still goes through. */
export const untilQuorumIsLost = (lab, survivor) =>
  until('the loss of quorum', async () => !(await lab.member(survivor).isHealthy('--command-timeout=1s')));
