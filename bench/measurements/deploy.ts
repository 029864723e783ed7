import { CLOSURE_MB, Deploys } from '../deploys.ts';
import type { Measurement } from '../measurement.ts';
import { SIX_GUESTS } from '../topologies.ts';

export const deploy: Measurement = {
  name: 'deploy',
  topology: SIX_GUESTS,
  rounds: 3,
  async measure(rig, rounds) {
    const deploys = await Deploys.prepare(rig, ['worker-1']);
    return await deploys.compare('/deploy guest:worker-1', rounds, {
      work: `Deploy of a worker with a ${CLOSURE_MB} MB closure`,
      target: { ratio: 0.85 },
    });
  },
};
