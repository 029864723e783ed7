import { z } from 'zod';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import { type Instance, isFrozen, listVms, type Vm } from '../../src/kube/kubevirt/vms.ts';
import { conditionOf, fullName, isTrue } from '../../src/kube/objects.ts';
import { explainVm } from '../problems/buttons.ts';
import { problemsIn } from '../problems/index.ts';
import type { Problem } from '../problems/problem.ts';
import { survey, WITHOUT_SLOW } from '../problems/survey.ts';
import type { Runbook } from '../world.ts';
import { requireKubeVirt } from './find.ts';

const input = z.object({ cluster: z.string() });

const MARKS = { down: '🔴', troubled: '🟡', running: '🟢', off: '⚪' };
type State = keyof typeof MARKS;

function stateOf(
  vm: Vm,
  instance: Instance | undefined,
  problem: Problem | undefined,
): { state: State; note?: string } {
  if (problem)
    return {
      state: problem.isBroken ? 'down' : 'troubled',
      note: problem.lines?.find((line) => typeof line === 'string'),
    };
  if (!instance) return { state: 'off' };
  if (!isRunning(instance)) return { state: 'troubled', note: 'It is shutting down.' };
  if (isTrue(instance, 'Paused'))
    return { state: 'down', note: `It is paused: ${conditionOf(instance, 'Paused')?.reason}.` };
  if (isFrozen(instance)) return { state: 'troubled', note: 'Its filesystems are frozen.' };
  return isTrue(vm, 'RestartRequired')
    ? { state: 'troubled', note: 'A change waits for its next restart.' }
    : { state: 'running' };
}

export const vmList: Runbook<z.output<typeof input>> = {
  name: 'vm-list',
  version: 1,
  kind: 'read',
  isShared: true,
  input,
  title: () => 'List VMs',

  async run({ world }, { cluster }) {
    const seen = await survey(world, cluster, WITHOUT_SLOW);
    // A survey doesn't say why it found none. Asking again does.
    const { instances, all: vms } = seen.vms?.all.length
      ? seen.vms
      : {
          instances: await requireKubeVirt(world.cluster(cluster)),
          all: await listVms(world.cluster(cluster).kube),
        };
    const problems = problemsIn({ ...seen, vms: { all: vms, instances } });
    const rank = (state: State): number => Object.keys(MARKS).indexOf(state);
    const rows = vms
      .map((vm) => {
        const name = fullName(vm);
        const instance = instances.find((one) => fullName(one) === name);
        const problem = problems.find(({ key }) => key === `${cluster}/vm/${name}`);
        return {
          name,
          node: instance?.status.nodeName ?? null,
          ...stateOf(vm, instance, problem),
          remedy: problem?.buttons[0],
        };
      })
      .sort((a, b) => rank(a.state) - rank(b.state) || a.name.localeCompare(b.name));
    return {
      blocks: [
        { heading: `VMs · ${cluster}` },
        ...(rows.length === 0 ? ['There are none.'] : []),
        ...rows.flatMap(({ name, node, state, note }) => [
          `${MARKS[state]} ${name}${node ? ` · ${node}` : state === 'off' ? ' · off' : ''}`,
          ...(note ? [note] : []),
        ]),
        ...rows.filter(({ note }) => note).map(({ name, remedy }) => remedy ?? explainVm(cluster, name)),
      ],
      result: {
        vms: rows.map(({ name, node, state, note }) => ({ name, node, state, problem: note ?? null })),
      },
    };
  },
};
