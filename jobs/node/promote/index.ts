import { z } from 'zod';
import type { Block } from '../../../src/common/blocks.ts';
import { Refusal } from '../../../src/common/errors.ts';
import { findMachine } from '../../../src/config/inventory.ts';
import { evaluateRole } from '../../../src/nix/flake-facts.ts';
import type { Plan } from '../../../src/runs/api/index.ts';
import { etcdStatus } from '../../problems/buttons.ts';
import { takeSnapshot } from '../../steps/etcd/snapshot.ts';
import type { Gate } from '../../steps/gates/index.ts';
import { stageSystem } from '../../steps/nix/activation.ts';
import { buildRunner, optionsFor, pinCommit } from '../../steps/nix/build.ts';
import type { Runbook, RunContext } from '../../world.ts';
import { byActivation } from './by-activation.ts';
import { byInstaller } from './by-installer.ts';
import { byRunner } from './by-runner.ts';
import { type Candidate, observeCandidate } from './candidate.ts';
import { followMember } from './joining.ts';
import { clearLeftovers, movedTo } from './leftovers.ts';
import { gatesAsServer, type Method } from './method.ts';
import { describeGrowth, requireJoiningServer } from './rules.ts';

const input = z.object({ machine: z.string(), ref: z.string().optional() });

function describeLeftovers({ inside, oldMembers, node }: Candidate): Block[] {
  if (!inside)
    return [`${node} is stopped, so it is booted first. If it has old state, you are asked about that.`];
  return oldMembers.length + inside.traces.leftovers.length > 0
    ? ['What is left from its life as a server is cleared after a typed confirmation.']
    : [];
}

function plan(candidate: Candidate, own: { blocks: Block[]; boundTo: unknown }): Plan {
  const { node, voters, inside, oldMembers, wasRemoved } = candidate;
  return {
    blocks: [
      { heading: `Make ${node} a server?` },
      ...(wasRemoved ? ['It was removed from the cluster. This brings it back.'] : []),
      ...describeGrowth(voters.length, candidate.hostRisks),
      ...own.blocks,
      ...describeLeftovers(candidate),
      '',
      'Once it starts as a server, there is no rollback.',
    ],
    label: 'Confirm promotion',
    disturbs: [node],
    boundTo: [voters, inside?.install.machineId, inside?.traces, oldMembers, own.boundTo],
  };
}

interface Promoted {
  /** Where its old state went, if it had any. */
  aside?: string;
  warnings: string[];
}

async function promote<Facts>(run: RunContext, machine: string, method: Method<Facts>): Promise<Promoted> {
  const { cluster } = findMachine(run.world.config, machine);
  const { timeouts } = run.world.cluster(cluster).config;
  const { facts, recall } = await run.phase<{ candidate: Candidate; own: Facts; gates: Gate[] }>({
    id: 'promote',
    async observe(context) {
      const candidate = await observeCandidate(context.world, machine);
      if (candidate.membership)
        throw new Refusal(`${candidate.node} has joined etcd meanwhile.`, { details: [etcdStatus(cluster)] });
      const [own, gates] = await Promise.all([
        method.observe(context, candidate),
        gatesAsServer(context, machine),
      ]);
      return { candidate, own, gates };
    },
    touches: () => [{ machine }],
    plan: ({ candidate, own }) => plan(candidate, method.describe(own)),
    steps: ({ candidate, own, gates }) => [
      ...takeSnapshot(cluster),
      ...method.steps(own, candidate, clearLeftovers(candidate)),
      ...followMember(candidate, timeouts.gate),
      ...method.finish(own, gates),
    ],
  });
  return { aside: recall(movedTo), warnings: method.warnings?.(facts.own) ?? [] };
}

async function promoteByFlake(
  run: RunContext,
  { machine, cluster }: Candidate,
  ref: string | undefined,
): Promise<Promoted> {
  const target = findMachine(run.world.config, machine);
  const { program, config } = run.world.cluster(cluster);
  const pinned = await pinCommit(run, cluster, ref);
  await run.phase({
    id: 'check-role',
    async observe(context) {
      const what = { attribute: target.attribute, program };
      requireJoiningServer(
        machine,
        program,
        await evaluateRole(run.world.nix, pinned.url, what, optionsFor(context, cluster)),
      );
      return null;
    },
    steps: () => [],
  });
  if (target.isGuest)
    return await promote(
      run,
      machine,
      byRunner(await buildRunner(run, machine, pinned), config.timeouts.boot),
    );
  const build = await stageSystem(run, cluster, machine, pinned);
  return await promote(run, machine, byActivation(build, config.timeouts));
}

export const nodePromote: Runbook<z.output<typeof input>> = {
  name: 'node-promote',
  version: 2,
  kind: 'change',
  input,
  title: ({ machine }) => `Promote ${machine}`,

  async run(run, { machine, ref }) {
    const { cluster, node, role } = findMachine(run.world.config, machine);
    const { timeouts } = run.world.cluster(cluster).config;
    const { facts } = await run.phase<Candidate & { wasAgent: boolean }>({
      id: 'look',
      observe: async ({ world }) => ({
        ...(await observeCandidate(world, machine)),
        wasAgent: role === 'agent',
      }),
      steps: (seen) => (seen.membership === 'learner' ? followMember(seen, timeouts.gate) : []),
    });
    if (facts.membership === 'voter')
      return {
        blocks: [`${node} is a voter already. Nothing to do.`],
        result: { node, changed: false, setAside: null },
      };

    const { aside, warnings }: Promoted = facts.membership
      ? { warnings: [] }
      : await (facts.method === 'installer'
          ? promote(run, machine, byInstaller)
          : promoteByFlake(run, facts, ref));
    return {
      blocks: [
        `${node} is a server, and its etcd member is a caught-up voter.`,
        ...describeGrowth(facts.voters.length, facts.hostRisks),
        ...warnings,
        ...(aside
          ? [`Its old state is in ${aside}. That holds old keys and data: delete it once you are sure.`]
          : []),
        ...(facts.wasAgent ? [`When you next edit Slipway's config, give ${machine} "role: server".`] : []),
      ],
      result: { node, changed: !facts.membership, setAside: aside ?? null },
    };
  },
};
