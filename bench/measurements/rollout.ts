import { CLOSURE_MB, Deploys } from '../deploys.ts';
import type { Measurement } from '../measurement.ts';
import { SIX_GUESTS } from '../topologies.ts';

export const rollout: Measurement = {
  name: 'rollout',
  topology: SIX_GUESTS,
  rounds: 2,
  async measure(rig, rounds) {
    const deploys = await Deploys.prepare(rig, rig.lab.flake.guestNames.toSorted());
    return await deploys.compare('/rollout', rounds, {
      work: `Rollout of six guests that share a ${CLOSURE_MB} MB closure`,
      target: { ratio: 0.75 },
    });
  },
};
