import { Refusal, unlessSilent } from '../../../src/common/errors.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import type { Machine } from '../../../src/config/inventory.ts';
import { readBootId } from '../../../src/distros/distribution.ts';
import { describeOtherNode, listNodes } from '../../../src/kube/nodes.ts';
import type { Node } from '../../../src/kube/objects.ts';
import { runsKubernetes } from '../../../src/nix/microvm.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Step, World } from '../../world.ts';
import { type Evidence, isDown } from './verdict.ts';

// A running machine whose Node can't be found may well run pods, under another name.

const SSH_TIMEOUT_MS = 4 * SECOND;

interface Seen extends Pick<Evidence, 'vm' | 'isApiUp'> {
  machine: Machine;
  node?: Node;
  bootId?: string;
}

/** Why a person must be asked before it goes down undrained. If it proves to be another Node, that is refused. */
export async function whyUnmatched(world: World, seen: Seen): Promise<string | undefined> {
  const { machine, vm, node } = seen;
  if (isDown(vm) || !seen.isApiUp) return undefined;
  if (node && (!seen.bootId || seen.bootId === node.status.nodeInfo.bootID)) return undefined;
  const isNode = machine.role !== 'none';
  if (!isNode && !(await runsKubernetes(world.ssh(machine.host), machine.name))) return undefined;

  const [bootId, nodes] = await Promise.all([
    seen.bootId ??
      withDeadline(readBootId(world.ssh(machine.name)), SSH_TIMEOUT_MS, machine.name).catch(() => undefined),
    unlessSilent(listNodes(world.cluster(machine.cluster).kube)),
  ]);
  const other = describeOtherNode(machine, bootId, nodes ?? []);
  if (other) throw new Refusal(`${other.problem}, so Slipway would not drain it.`, { details: [other.fix] });
  if (isNode) return node ? undefined : `${machine.cluster} has no Node ${machine.node}`;
  return bootId && nodes ? undefined : 'the config says that it is no Node, yet its system has k3s or RKE2';
}

export function askAboutUnmatched(name: string, reason: string): Step {
  return {
    id: 'match-node',
    title: `Ask whether ${name} may go down undrained`,
    effect: 'read',
    async act(step) {
      if (step.answerTo('unmatched', [name]) === 'go-on') return done(`${name} goes down without a drain`);
      return await step.ask({
        key: 'unmatched',
        covers: [name],
        blocks: [
          { heading: `Take ${name} down without a drain?` },
          `Slipway can't tell which Node it is: ${reason}.`,
          'Any pods on it stop at once, whatever their disruption budgets. If its Node has another name, set its node and role in the config.',
        ],
        choices: [
          { id: 'go-on', label: 'Go on without drain', style: 'danger', role: 'admin' },
          { id: 'cancel', label: 'Cancel', style: 'plain' },
        ],
      });
    },
  };
}
