import { type Block, listed } from '../../../src/common/blocks.ts';
import { count, inWords } from '../../../src/common/format.ts';
import { describeTolerance, majorityOf } from '../../../src/etcd/quorum.ts';
import type { Conclusion, FinishedPhase } from '../../../src/runs/api/index.ts';
import * as buttons from '../../problems/buttons.ts';
import { probeServer } from '../../steps/etcd/servers.ts';
import { gatesLeftFailing, passServiceGates } from '../../steps/gates/services.ts';
import type { RunContext } from '../../world.ts';
import { absentees, namesOf, type ResetFacts, restartedAgents, whereDataIs } from './facts.ts';
import { leftJoining } from './join.ts';
import { requireSameData } from './same-data.ts';

/** The gates, and then the last message. `headline` says what was done. */
export async function conclude(
  run: RunContext,
  facts: ResetFacts,
  { recall }: Pick<FinishedPhase<unknown>, 'recall'>,
  headline: Block[],
): Promise<Conclusion & { result: object }> {
  const { cluster, program, on, peers, agents = [] } = facts;
  requireSameData(cluster, on.machine, recall);
  const joining = namesOf(peers).filter((machine) => recall(leftJoining(machine)));
  const rejoined = namesOf(peers).filter((machine) => !joining.includes(machine));
  const gates = await run.phase<null>({
    id: 'gates',
    observe: async () => null,
    disturbs: () => ['*'],
    steps: () => [
      passServiceGates(cluster, [on.machine, ...rejoined, ...restartedAgents(facts)], {
        failingBefore: facts.failingGates,
      }),
    ],
  });

  const { status, members = [], readSucceeded } = await probeServer(run.world, cluster, on.machine);
  const voters = members.filter(({ learner }) => !learner).length;
  const away = absentees(facts);
  const unrestarted = namesOf(agents.filter(({ install }) => !install));
  return {
    blocks: [
      ...headline,
      readSucceeded
        ? `etcd has ${count(voters, 'voter')}. ${describeTolerance(voters - majorityOf(voters))}`
        : `⚠️ No read went through ${on.machine} just now.`,
      ...listed('⚠️ Still failing:', gates.recall(gatesLeftFailing) ?? []),
      ...(joining.length > 0
        ? [`⚠️ Still trying to join: ${inWords(joining)}. Once one has, /etcd rejoin finishes it.`]
        : []),
      ...(away.length > 0
        ? [
            `⚠️ Not rejoined: ${inWords(away, 9)}. Power on one at a time, and rejoin it before the next. Remove any that is gone for good.`,
          ]
        : []),
      ...(unrestarted.length > 0
        ? [`⚠️ Slipway can't log in to ${inWords(unrestarted)}. Restart ${program} there.`]
        : []),
      ...whereDataIs(run, cluster, namesOf([on, ...peers])),
      buttons.health(cluster),
    ],
    result: {
      on: on.machine,
      clusterId: status?.clusterId ?? null,
      rejoined,
      notRejoined: [...joining, ...away],
    },
  };
}
