import { profileNamed } from '../../lab/topology.ts';
import { removing } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';

export default scenarioGroup({
  topology: profileNamed('harvester'),
  scenarios: [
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
