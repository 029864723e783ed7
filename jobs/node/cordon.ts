import { z } from 'zod';
import { listedInFull } from '../../src/common/blocks.ts';
import {
  hasMaintenanceMarks,
  isLastAvailable,
  lastAvailableRefusal,
} from '../../src/kube/harvester/nodes.ts';
import { vmsStoppedFor } from '../../src/kube/kubevirt/vms.ts';
import { isTrue } from '../../src/kube/objects.ts';
import { takesPods } from '../../src/kube/scheduling/selectors.ts';
import { cordonNode, uncordonNode } from '../steps/drain/cordon.ts';
import { type Liveness, livenessOf } from '../steps/drain/liveness.ts';
import { endMaintenance } from '../steps/drain/maintenance.ts';
import { type ClusterNode, findNode, readPlannedNode, targetOf } from '../steps/drain/node.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import { startVms, vmsNotRunning } from '../steps/drain/vms.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string(), node: z.string() });
type Input = z.output<typeof input>;

export const nodeCordon: Runbook<Input> = {
  name: 'node-cordon',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: ({ node }) => `Cordon ${node}`,

  async run(run, { cluster, node: typed }) {
    const { facts } = await run.phase<{ target: ClusterNode; isNeeded: boolean; isLast: boolean }>({
      id: 'cordon',
      async observe({ world }) {
        const { config } = world.cluster(cluster);
        const { node, nodes } = await findNode(world.cluster(cluster), typed);
        if (config.distribution === 'harvester' && isLastAvailable(node, nodes))
          throw lastAvailableRefusal(node.metadata.name);
        return {
          target: targetOf(cluster, node),
          isNeeded: !node.spec.unschedulable,
          isLast: !nodes.some((other) => other !== node && takesPods(other)),
        };
      },
      touches: () => [{ cluster }],
      plan: ({ target, isNeeded, isLast }) =>
        isNeeded
          ? {
              blocks: [
                { heading: `Cordon ${target.name}?` },
                'Its pods stay, and no new ones come.',
                ...(isLast ? ['⚠️ No other node takes pods.'] : []),
              ],
              label: 'Confirm cordon',
              boundTo: [target.uid, isLast],
            }
          : undefined,
      steps: ({ target, isNeeded }) => (isNeeded ? [cordonNode(target)] : []),
    });
    const { name } = facts.target;
    return {
      blocks: [facts.isNeeded ? `${name} is cordoned.` : `${name} is cordoned already. Nothing to do.`],
      result: { node: name, cordoned: true },
    };
  },
};

interface Return {
  target: ClusterNode;
  isCordoned: boolean;
  isInMaintenance: boolean;
  liveness: Liveness;
  vms: { namespace: string; name: string; uid: string }[];
}

const isNeeded = ({ isCordoned, isInMaintenance, vms }: Return): boolean =>
  isCordoned || isInMaintenance || vms.length > 0;

export const nodeUncordon: Runbook<Input> = {
  name: 'node-uncordon',
  version: 2,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: ({ node }) => `Uncordon ${node}`,

  async run(run, { cluster, node: typed }) {
    const { kube } = run.world.cluster(cluster);
    const { facts, recall } = await run.phase<Return>({
      id: 'uncordon',
      async observe(context) {
        const { node } = await findNode(context.world.cluster(cluster), typed);
        const vms = (await vmsStoppedFor(kube, node.metadata.name)).map(
          ({ metadata: { namespace, name, uid } }) => ({ namespace, name, uid }),
        );
        return {
          target: targetOf(cluster, node),
          isCordoned: node.spec.unschedulable,
          isInMaintenance: hasMaintenanceMarks(node),
          liveness: await livenessOf(context, run.world.cluster(cluster), node),
          vms,
        };
      },
      touches: () => [{ cluster }],
      plan: (seen) =>
        isNeeded(seen)
          ? {
              blocks: [
                { heading: `Uncordon ${seen.target.name}?` },
                ...(seen.isInMaintenance ? ['It leaves maintenance mode.'] : []),
                seen.liveness === 'ready'
                  ? 'It takes pods again.'
                  : "⚠️ It isn't Ready, so it takes no pods until it is.",
                ...listedInFull('These VMs start again:', seen.vms.map(vmLabel)),
              ],
              label: 'Confirm uncordon',
              boundTo: seen,
            }
          : undefined,
      steps: ({ target, isCordoned, isInMaintenance, vms }) => [
        ...(isInMaintenance ? [endMaintenance(target)] : []),
        ...(isCordoned || isInMaintenance ? [uncordonNode(target, 'anyone')] : []),
        ...(vms.length > 0 ? [startVms(target, vms)] : []),
      ],
    });
    const { name } = facts.target;
    const off = recall(vmsNotRunning) ?? [];
    const isReady = facts.liveness === 'ready' && isTrue(await readPlannedNode(run, facts.target), 'Ready');
    const outcome = isReady
      ? `${name} takes pods again.`
      : `${name} is uncordoned, but it isn't Ready, so it takes no pods yet.`;
    return {
      blocks: [
        isNeeded(facts)
          ? outcome
          : `${name} is not cordoned${isReady ? '' : ", but it isn't Ready"}. Nothing to do.`,
        ...listedInFull("⚠️ These VMs don't run:", off),
      ],
      result: {
        node: name,
        cordoned: false,
        startedVms: facts.vms.map(vmLabel).filter((vm) => !off.includes(vm)),
      },
    };
  },
};
