import type { Block } from '../../../src/common/blocks.ts';
import { isRunning } from '../../../src/kube/kubevirt/running.ts';
import { fullName } from '../../../src/kube/objects.ts';
import type { Runbook } from '../../world.ts';
import { findVm, type VmInput, vmInput } from '../find.ts';
import { type Cause, causesIn } from './causes.ts';
import { type Evidence, gatherEvidence } from './evidence.ts';

const MOST_EVENTS = 10;

function headingFor({ vm, instance }: Evidence, causes: Cause[]): string {
  const [name, kinds] = [fullName(vm), causes.map(({ kind }) => kind)];
  if (!instance || !isRunning(instance) || kinds.includes('node'))
    return kinds.join() === 'off' ? `⚪ ${name} is off` : `🔴 ${name} is down`;
  return `${causes.length > 0 ? '🟡' : '🟢'} ${name} runs on ${instance.status.nodeName}`;
}

const describe = ({ text, quote, remedy }: Cause): Block[] => [
  text,
  ...(quote ? [{ quote }] : []),
  ...(remedy ? [remedy] : []),
];

export const vmExplain: Runbook<VmInput> = {
  name: 'vm-explain',
  version: 1,
  kind: 'read',
  input: vmInput,
  title: ({ vm }) => `Explain the VM ${vm}`,

  async run({ world }, given) {
    const cluster = world.cluster(given.cluster);
    const evidence = await gatherEvidence(world, cluster, await findVm(cluster, given.vm));
    const causes = causesIn(evidence);
    const events = evidence.events
      .slice(0, MOST_EVENTS)
      .map(({ reason, message, at }) => ({ text: `${reason}: ${message}`, time: at }));
    const details = [...causes.flatMap(({ proof = [] }) => proof), ...events];
    return {
      blocks: [
        { heading: headingFor(evidence, causes) },
        ...(causes.length > 0
          ? causes.flatMap(describe)
          : ['Its events, conditions, launcher and volumes show nothing wrong.']),
        ...causes.flatMap(({ buttons = [] }) => buttons),
        ...(details.length > 0 ? [{ details }] : []),
      ],
      result: {
        vm: fullName(evidence.vm),
        node: evidence.instance?.status.nodeName ?? null,
        causes: causes.map(({ kind, text, remedy = null }) => ({ kind, text, remedy })),
      },
    };
  },
};
