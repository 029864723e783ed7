import { z } from 'zod';
import { listedInFull } from '../../src/common/blocks.ts';
import { takesPods } from '../../src/kube/drain/scheduling.ts';
import {
  hasMaintenanceMarks,
  isLastAvailable,
  lastAvailableRefusal,
} from '../../src/kube/harvester/nodes.ts';
import { vmsStoppedFor } from '../../src/kube/kubevirt/vms.ts';
import { cordonNode, uncordonNode } from '../steps/drain/cordon.ts';
import { vmLabel } from '../steps/drain/facts.ts';
import { endMaintenance } from '../steps/drain/maintenance.ts';
import { type ClusterNode, findNode, targetOf } from '../steps/drain/node.ts';
import { startVms } from '../steps/drain/vms.ts';
import type { Runbook } from '../world.ts';

const input = z.object({ cluster: z.string(), node: z.string() });
type Input = z.output<typeof input>;

export const nodeCordon: Runbook<Input> = {
  name: 'node-cordon',
  version: 2,
  kind: 'change',
  input,
  title: ({ node }) => `Cordon ${node}`,

  async run(run, { cluster, node: typed }) {
    const { facts } = await run.phase<{ target: ClusterNode; isNeeded: boolean; isLast: boolean }>({
      id: 'cordon',
      async observe({ world }) {
        const { kube, config } = world.cluster(cluster);
        const { node, nodes } = await findNode(kube, typed);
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
  vms: { namespace: string; name: string; uid: string }[];
}

const isNeeded = ({ isCordoned, isInMaintenance, vms }: Return): boolean =>
  isCordoned || isInMaintenance || vms.length > 0;

export const nodeUncordon: Runbook<Input> = {
  name: 'node-uncordon',
  version: 2,
  kind: 'change',
  input,
  title: ({ node }) => `Uncordon ${node}`,

  async run(run, { cluster, node: typed }) {
    const { facts } = await run.phase<Return>({
      id: 'uncordon',
      async observe({ world }) {
        const { kube } = world.cluster(cluster);
        const { node } = await findNode(kube, typed);
        const vms = (await vmsStoppedFor(kube, node.metadata.name)).map(
          ({ metadata: { namespace, name, uid } }) => ({ namespace, name, uid }),
        );
        return {
          target: targetOf(cluster, node),
          isCordoned: node.spec.unschedulable,
          isInMaintenance: hasMaintenanceMarks(node),
          vms,
        };
      },
      touches: () => [{ cluster }],
      plan: (seen) =>
        isNeeded(seen)
          ? {
              blocks: [
                { heading: `Uncordon ${seen.target.name}?` },
                seen.isInMaintenance
                  ? 'It leaves maintenance mode, and takes pods again.'
                  : 'It takes pods again.',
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
    return {
      blocks: [isNeeded(facts) ? `${name} takes pods again.` : `${name} is not cordoned. Nothing to do.`],
      result: { node: name, cordoned: false, startedVms: facts.vms.map(vmLabel) },
    };
  },
};
