import { deploying } from '../support/scenario-kinds.ts';
import { scenarioGroup } from '../support/scenarios.ts';
import { k3s, server, worker } from '../support/topologies.ts';

export default scenarioGroup({
  topology: k3s(server(1), server(2), server(3), worker(1), worker(2)),
  scenarios: [
    deploying('master-2', 'good', 'succeeded', 1),
    deploying('worker-1', 'broken', 'rolled-back', 2),
  ],
});
