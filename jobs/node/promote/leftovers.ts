import { Refusal } from '../../../src/common/errors.ts';
import { hasContainers, onlyOn, readInstall } from '../../../src/distros/node-install.ts';
import { asideFolder, readTraces, setAside, stopEverything } from '../../../src/distros/server-setup.ts';
import type { Disruption, Loss, Memo, Outcome } from '../../../src/runs/api/index.ts';
import { done, forGood, losses, retry, retryThenRefuse } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import { changeOn, underWayOn } from '../../steps/change-on.ts';
import { removeMember } from '../../steps/etcd/remove-member.ts';
import type { Consent, Step, StepContext } from '../../world.ts';
import type { Candidate, Target } from './candidate.ts';
import { objectionToJoining } from './rules.ts';

export const movedTo: Memo<string> = { key: 'moved-to' };

export async function hasJoined({ world }: StepContext, { cluster, node }: Target): Promise<boolean> {
  return (await world.cluster(cluster).etcd.observe()).members.some(
    (member) => member.node === node && member.status,
  );
}

async function leftoversOn({ world }: StepContext, { cluster, machine }: Target): Promise<string[]> {
  return (await readTraces(world.ssh(machine), world.cluster(cluster).program)).leftovers;
}

/** Only a quorum that lists no member here proves that this is no voter. */
export async function unlessOutside(
  { world }: StepContext,
  { cluster, node }: Target,
): Promise<Outcome | undefined> {
  const view = await world.cluster(cluster).etcd.observe();
  const objection = view.members.some((member) => member.node === node)
    ? new Refusal(`etcd lists a member on ${node}, so its service and its data are left alone.`)
    : objectionToJoining(view, node);
  return objection && retryThenRefuse(objection);
}

const setAsideLosses = (folders: string[]): Loss[] =>
  losses(
    'Cleared from its data folder',
    folders.map((folder) => `move ${folder} aside`),
  );

function consentToClear(planned: Candidate): Consent {
  return {
    key: 'leftovers',
    async describe({ world, runId }) {
      const { program } = world.cluster(planned.cluster);
      const machine = world.ssh(planned.machine);
      const [{ machineId }, { leftovers, memberName }] = await Promise.all([
        readInstall(machine, program),
        readTraces(machine, program),
      ]);
      const { oldMembers } = planned;
      return {
        blocks: [
          { heading: `Clear ${planned.node}'s earlier life as a server?` },
          ...(leftovers.length > 0
            ? [`Nothing is deleted. It goes to ${asideFolder(machine, program, runId)}.`]
            : []),
          `${planned.node} then joins as a new member, and this can no longer be cancelled.`,
        ],
        destroys: [
          ...forGood(oldMembers.map(({ id }) => `remove its old etcd member ${id}`)),
          ...setAsideLosses(leftovers),
        ],
        label: 'Confirm clearing',
        typed: planned.node,
        boundTo: [machineId, leftovers, memberName, oldMembers.map(({ id }) => id)],
      };
    },
  };
}

export function serviceStopOf({ machine }: Target): Disruption {
  return { action: 'stop', machines: [{ name: machine }] };
}

function moveAside(target: Candidate, consent: Consent): Step {
  return {
    id: 'move-aside',
    title: `Move ${target.node}'s old state aside`,
    effect: 'irreversible',
    consent,
    destroys: setAsideLosses(target.inside?.traces.leftovers ?? []),
    disrupts: serviceStopOf(target),
    isUnderWay: underWayOn(target.machine),
    // A removed server that has been started may set its data aside and rejoin by itself.
    isDone: async (step) => (await hasJoined(step, target)) || (await leftoversOn(step, target)).length === 0,
    guard: (step) => unlessOutside(step, target),
    async act(step) {
      const { program } = step.world.cluster(target.cluster);
      const machine = step.world.ssh(target.machine);
      const install = await readInstall(machine, program);
      const aside = asideFolder(machine, program, step.runId);
      await step.remember(movedTo, aside);
      const script = sh`${stopEverything(machine, program, install)}
        ${setAside(machine, program, step.runId)}`;
      const machineId = target.inside?.install.machineId ?? install.machineId;
      await changeOn(step, target.machine, 'Moving the old state aside', onlyOn(machine, machineId, script));
      return (await leftoversOn(step, target)).length === 0
        ? done(`Stopped ${program} on ${target.node}, and moved its old state to ${aside}`)
        : retry('the old state is still there');
    },
  };
}

/** For NixOS on bare metal, whose activation stops the agent's unit and nothing else. */
export function endAgentsContainers(target: Candidate): Step[] {
  const { cluster, machine: name, node, inside } = target;
  if (!inside?.install.killall) return [];
  const step: Step = {
    id: 'end-containers',
    title: `End the agent's containers on ${node}`,
    effect: 'reversible',
    commits: true,
    disrupts: serviceStopOf(target),
    isUnderWay: underWayOn(name),
    isDone: async (context) =>
      (await hasJoined(context, target)) || !(await hasContainers(context.world.ssh(name))),
    guard: (context) => unlessOutside(context, target),
    async act(context) {
      const [machine, { program }] = [context.world.ssh(name), context.world.cluster(cluster)];
      const script = stopEverything(machine, program, await readInstall(machine, program));
      await changeOn(
        context,
        name,
        'Ending the containers',
        onlyOn(machine, inside.install.machineId, script),
      );
      return (await hasContainers(machine))
        ? retry('containers are still running')
        : done(`Ended the agent's containers on ${node}`);
    },
  };
  return [step];
}

/** What a stopped guest has left over is only known once it has booted. */
export function clearLeftovers(candidate: Candidate): Step[] {
  const { inside, oldMembers } = candidate;
  const consent = consentToClear(candidate);
  const unlessItAnswers = (step: Step): Step => ({
    ...step,
    guard: async (context) =>
      (await hasJoined(context, candidate))
        ? retryThenRefuse(new Refusal(`A member on ${candidate.node} answers again, so it is no old one.`))
        : undefined,
  });
  return [
    ...oldMembers.map((member) =>
      unlessItAnswers({ ...removeMember(member, consent), id: `remove-member-${member.id}` }),
    ),
    ...(inside?.traces.leftovers.length === 0 ? [] : [moveAside(candidate, consent)]),
  ];
}
