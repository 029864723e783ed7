import { existsSync } from 'node:fs';
import { expect } from 'vitest';
import {
  backupIn,
  chartValues,
  dataOf,
  getInstance,
  getVm,
  ingress,
  isAdmitted,
  VELERO,
  writeData,
} from '../support/harvester.ts';
import { simply } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { harvesterWith } from '../support/topologies.ts';

const settingIs = (name, check) => async (lab) =>
  check((await lab.get('settings.harvesterhci.io', name)).value);
const veleroBackups = (lab) => lab.names('backups.velero.io', VELERO);
const hostsWith = (lab, file) =>
  ['harv-1', 'harv-2'].filter((name) => existsSync(lab.fleet.machine(name).path('oem', file)));

let before;

/** For a command that the VM's earlier boot is compared with. */
const fromBoot = (runbook, command, check) => ({
  ...simply(runbook, command, check),
  async prepare(lab) {
    before = await lab.vm('wiki');
    return command;
  },
});

export default scenarioGroup({
  topology: harvesterWith('velero', 'ingress-nginx'),
  scenarios: [
    simply('vm-stop', '/vm stop wiki', async (lab) =>
      expect([await lab.vm('wiki'), (await getVm(lab, 'wiki')).spec.runStrategy]).toEqual([
        undefined,
        'Halted',
      ]),
    ),
    simply('vm-start', '/vm start wiki', async (lab) => expect((await lab.vm('wiki')).node).toBe('harv-2')),
    simply('vm-reserve-memory', '/vm reserve-memory wiki 256Mi', async (lab) =>
      expect((await getVm(lab, 'wiki')).spec.template.spec.domain.memory.guest).toBe('1792Mi'),
    ),
    simply('vm-set-cpu-model', '/vm cpu-models set:Broadwell vm:wiki', async (lab) =>
      expect((await getVm(lab, 'wiki')).spec.template.spec.domain.cpu.model).toBe('Broadwell'),
    ),
    fromBoot('vm-restart', '/vm restart wiki', async (lab) => {
      const { metadata, spec, status } = await getInstance(lab, 'wiki');
      expect([metadata.uid === before.uid, status.phase, spec.domain.memory.guest]).toEqual([
        false,
        'Running',
        '1792Mi',
      ]);
    }),
    fromBoot('vm-migrate', '/vm migrate wiki harv-1', async (lab) => {
      expect(await lab.vm('wiki')).toEqual({ uid: before.uid, node: 'harv-1' });
      expect(await lab.names('vmim')).toHaveLength(1);
    }),
    simply(
      'vm-overhead-ratio',
      '/vm overhead-ratio 2',
      settingIs('additional-guest-memory-overhead-ratio', (value) => expect(value).toBe('2')),
    ),
    simply(
      'vm-failover',
      '/vm failover 1m',
      settingIs('vm-force-reset-policy', (value) =>
        expect(JSON.parse(value)).toEqual({ enable: true, period: 60, vmMigrationTimeout: 180 }),
      ),
    ),
    {
      title: '/backup create of one VM',
      runbook: 'backup-create',
      prepare: async () => '/backup create default wiki',
      async check(lab) {
        const { items } = await lab.get('backups.velero.io', VELERO);
        expect(items.map(({ status }) => [status.phase, status.hookStatus])).toEqual([
          ['Completed', { hooksAttempted: 2 }],
        ]);
        expect(lab.fleet.harvester.virtApi.freezes).toEqual(['default/wiki']);
        expect((await getVm(lab, 'wiki')).metadata.labels).toBeUndefined();
      },
    },
    {
      title: '/backup restore over the live VM',
      runbook: 'backup-restore',
      typed: 'wiki',
      async prepare(lab) {
        await writeData(lab, 'wiki', 'encrypted by a stranger');
        return `/backup restore ${(await veleroBackups(lab))[0]}`;
      },
      async check(lab) {
        expect([await dataOf(lab, 'wiki'), (await getInstance(lab, 'wiki')).status.phase]).toEqual([
          'the data of wiki',
          'Running',
        ]);
        expect([
          (await lab.names('restores.velero.io', VELERO)).length,
          await lab.names('configmaps', VELERO),
        ]).toEqual([1, []]);
      },
    },
    {
      title: '/backup delete',
      runbook: 'backup-delete',
      get typed() {
        return before;
      },
      async prepare(lab) {
        [before] = await veleroBackups(lab);
        return `/backup delete ${before}`;
      },
      check: async (lab) =>
        expect([await veleroBackups(lab), lab.fleet.harvester.velero.stored]).toEqual([[], []]),
    },
    {
      title: '/backup create of a namespace, whose freeze hook times out',
      runbook: 'backup-create',
      state: 'failed',
      async prepare(lab) {
        lab.fleet.harvester.velero.faults.slowToFreeze.add('wiki');
        return '/backup create default';
      },
      check: async (lab) =>
        expect([
          lab.fleet.harvester.virtApi.freezes.length,
          (await getInstance(lab, 'wiki')).status.fsFreezeStatus,
        ]).toEqual([2, undefined]),
    },
    {
      title: "/backup restore of Harvester's own snapshot",
      runbook: 'backup-restore',
      typed: 'wiki',
      async prepare(lab) {
        const snapshot = backupIn(await lab.carryOut('/backup create default type:snapshot'));
        await writeData(lab, 'wiki', 'a failed upgrade');
        return `/backup restore ${snapshot}`;
      },
      async check(lab) {
        expect([await dataOf(lab, 'wiki'), (await getInstance(lab, 'wiki')).status.phase]).toEqual([
          'the data of wiki',
          'Running',
        ]);
        expect([(await lab.names('pvc')).length, (await lab.names('virtualmachinerestores')).length]).toEqual(
          [2, 1],
        );
      },
    },
    simply('cluster-mitigate', '/cluster mitigate CVE-2026-42946', async (lab) => {
      const admits = (target) => isAdmitted(lab, ingress('new', { 'rewrite-target': target }));
      expect([await admits('/a'), await admits('/a?b')]).toEqual([true, false]);
    }),
    simply('cluster-mitigate', '/cluster mitigate CVE-2025-1974', async (lab) => {
      expect(await lab.names('validatingwebhookconfigurations')).not.toContain(
        'rke2-ingress-nginx-admission',
      );
      expect(await chartValues(lab)).toContain('proxy-body-size: "0"');
    }),
    simply('host-fix', '/host fix nic-offloads-off', (lab) =>
      expect(hostsWith(lab, '99_disable_offloads.yaml')).toEqual(['harv-1', 'harv-2']),
    ),
    simply('host-fix', '/host fix nic-offloads-off remove:true', async (lab) =>
      expect([hostsWith(lab, '99_disable_offloads.yaml'), await lab.names('cloudinits')]).toEqual([[], []]),
    ),
    simply('cluster-support-bundle', '/cluster support-bundle', async (lab) =>
      expect(
        (await lab.get('supportbundles', '--namespace=harvester-system')).items.map(
          ({ status }) => status.state,
        ),
      ).toEqual(['ready']),
    ),
  ],
});
