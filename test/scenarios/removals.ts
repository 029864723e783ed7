import { expect } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { removing } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';

export default scenarioGroup({
  topology: profileNamed('harvester'),
  scenarios: [
    {
      title: '/vm start',
      runbook: 'vm-start',
      async prepare(lab) {
        await lab.addVm({ name: 'mail', on: 'harv-4' });
        await lab.kubectl('patch', 'vm', 'mail', '--type=merge', '--patch={"spec":{"runStrategy":"Halted"}}');
        await expect.poll(() => lab.vm('mail')).toBeUndefined();
        return '/vm start mail';
      },
      check: async (lab) => expect((await lab.get('vmi', 'mail')).status.phase).toBe('Running'),
    },
    removing('harv-2', {
      title: 'the removal of the etcd leader',
      units: ['rke2-server', 'rke2-agent'],
      leads: true,
      via: 'harv-1',
      members: ['harv-1', 'harv-3'],
    }),
    removing('harv-3', {
      title: 'the removal of one of two voters',
      units: ['rke2-server', 'rke2-agent'],
      via: 'harv-1',
      members: ['harv-1'],
    }),
  ],
});
