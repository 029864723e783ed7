import { expect, test } from 'vitest';
import { useLab } from '../../support/lab.ts';
import { k3s, metal } from '../../support/topologies.ts';

const lab = useLab(k3s(metal('pi-1', 'server')));

test.each([
  ...[
    'list',
    'explain wiki',
    'start wiki',
    'stop wiki',
    'restart wiki',
    'migrate wiki',
    'reserve-memory wiki 1Gi',
    'cpu-models',
    'cpu-models set:Haswell',
  ].map((rest) => [`/vm ${rest}`, 'lab has no KubeVirt']),
  ...['create shop', 'list', 'show old', 'restore old', 'delete old'].map((rest) => [
    `/backup ${rest}`,
    'lab has no Velero',
  ]),
  ['/vm overhead-ratio 2', 'has no Harvester setting'],
  ['/vm failover 1m', 'has no Harvester setting'],
  ['/host fix disk-wwn', 'Host fixes are for Harvester'],
  ['/cluster support-bundle', 'lab is no Harvester'],
  ['/cluster mitigate CVE-2025-1974', "doesn't run RKE2's ingress-nginx"],
])('%s says what is missing', async (command, reason) => {
  expect(await lab.terminal(command)).toMatchObject({
    code: 1,
    state: 'refused',
    result: { reason: expect.stringContaining(reason) },
  });
});

test('the advisories are checked all the same, and /cluster health has no area for what is not there', async () => {
  const { content } = await lab.ask('/cluster advisories');
  expect(content).toMatch(/There are others[\s\S]*No pod runs ingress-nginx/);
  expect((await lab.ask('/cluster health')).content).not.toMatch(/KubeVirt|Disk IDs|Backups/);
});
