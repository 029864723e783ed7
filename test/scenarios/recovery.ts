import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import { until } from '../../lab/wait.ts';
import {
  clusterIdOf,
  configMaps,
  dataOf,
  expectOneCluster,
  keptAside,
  resetsOn,
  untilQuorumIsLost,
  write,
} from '../support/recovery.ts';
import { callsTo } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const SERVERS = ['master-1', 'master-2', 'master-3'];
const daysLeft = (lab, machine, file) =>
  (Date.parse(new X509Certificate(readFileSync(dataOf(lab, machine, file))).validTo) - Date.now()) /
  86_400_000;

const rejoining = (machine, cluster) => ({
  title: `/etcd rejoin ${machine}`,
  runbook: 'etcd-rejoin',
  typed: machine,
  via: 'master-2',
  async prepare(lab) {
    await lab.fleet.powerOn(machine);
    await until('its boot', () => lab.fleet.service(machine).isRunning);
    return `/etcd rejoin ${machine}`;
  },
  async check(lab) {
    await expectOneCluster(lab, cluster);
    expect(keptAside(lab, machine)).toHaveLength(1);
  },
});

let oldClusterId;
const agentStops = (lab) => callsTo(lab, 'worker-1', /^systemctl stop/).length;

// NixOS guests. master-1 has --cluster-init and no join URL.
export default scenarioGroup({
  topology: k3s(server(1), server(2), server(3), worker(1)),
  scenarios: [
    {
      title: '/etcd recover',
      runbook: 'etcd-recover',
      via: null,
      typed: 'lab',
      async prepare(lab) {
        await write(lab, 'last-write');
        for (const guest of ['master-1', 'master-3']) await lab.fleet.powerOff(guest);
        await untilQuorumIsLost(lab, 'master-2');
        return '/etcd recover master-2';
      },
      async check(lab) {
        await expectOneCluster(lab, ['master-2']);
        expect(await configMaps(lab)).toContain('last-write');
        expect([resetsOn(lab, 'master-2'), keptAside(lab, 'master-2').length, agentStops(lab)]).toEqual([
          1, 1, 1,
        ]);
      },
    },
    rejoining('master-1', ['master-1', 'master-2']),
    rejoining('master-3', SERVERS),
    {
      title: '/etcd restore',
      runbook: 'etcd-restore',
      typed: 'lab',
      async prepare(lab) {
        await lab.carryOut('/etcd snapshot');
        await lab.kubectl('delete', 'configmap/last-write');
        oldClusterId = await clusterIdOf(lab, 'master-1');
        return '/etcd restore on:master-3';
      },
      async check(lab) {
        await expectOneCluster(lab, SERVERS);
        expect(await clusterIdOf(lab, 'master-1')).not.toBe(oldClusterId);
        expect(await configMaps(lab)).toContain('last-write');
        expect([resetsOn(lab, 'master-3'), agentStops(lab)]).toEqual([1, 2]);
      },
    },
    {
      title: '/cluster renew-certs',
      runbook: 'cluster-renew-certs',
      async prepare(lab) {
        // Too early for a restart alone to renew them.
        for (const machine of [...SERVERS, 'worker-1']) lab.fleet.service(machine).certificates.expireIn(200);
        return '/cluster renew-certs';
      },
      async check(lab) {
        for (const machine of [...SERVERS, 'worker-1']) {
          expect(daysLeft(lab, machine, 'agent/client-kubelet.crt')).toBeGreaterThan(364);
          expect(callsTo(lab, machine, /^k3s certificate rotate/)).toHaveLength(1);
        }
        await expectOneCluster(lab, SERVERS);
      },
    },
  ],
});
