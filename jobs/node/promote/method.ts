import type { Block } from '../../../src/common/blocks.ts';
import type { HostFacts } from '../../steps/disruption/host.ts';
import { factsFrom, observeMachine } from '../../steps/disruption/observe.ts';
import { returnToService } from '../../steps/disruption/out-of-service.ts';
import type { Gate } from '../../steps/gates/index.ts';
import { passHealthGates } from '../../steps/gates/pass.ts';
import type { Context, Step } from '../../world.ts';
import type { Candidate } from './candidate.ts';

/** How one kind of machine becomes a server. The plan, the clearing and the following are the same for all. */
export interface Method<Facts> {
  observe(context: Context, candidate: Candidate): Promise<Facts>;
  describe(facts: Facts): { blocks: Block[]; boundTo: unknown };
  /** Up to the start of the server, with `clear` in its place. */
  steps(facts: Facts, candidate: Candidate, clear: Step[]): Step[];
  /** Once it votes: its gates, and the way back into service. */
  finish(facts: Facts, gates: Gate[]): Step[];
  /** For the last message. */
  warnings?(facts: Facts): string[];
}

export function finishOnMetal({ host }: { host: HostFacts }, gates: Gate[]): Step[] {
  return [
    ...host.machines.flatMap((machine) => passHealthGates({ ...machine, gates }, { wasRestarted: false })),
    ...returnToService(host.machines),
  ];
}

/** Its own gates can't pass yet, and must afterwards, so none of them is excused. */
export async function gatesAsServer({ world }: Context, machine: string): Promise<Gate[]> {
  const seen = await observeMachine(world, machine);
  const { gates } = await factsFrom(world, { ...seen, machine: { ...seen.machine, role: 'server' } });
  return gates.map((gate) => (gate.isOwn ? { ...gate, failingBefore: undefined } : gate));
}
