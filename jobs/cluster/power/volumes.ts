import { type Block, bullets, listedInFull } from '../../../src/common/blocks.ts';
import { count } from '../../../src/common/format.ts';
import { type Attachment, readAttachments } from '../../../src/kube/longhorn/volumes.ts';
import { done, retry, warned } from '../../../src/runs/api/index.ts';
import { pauseWorkload } from '../../problems/buttons.ts';
import { askWhetherToWait, choseToGoOn } from '../../steps/ask-to-wait.ts';
import type { Step, StepContext } from '../../world.ts';

const QUESTION = 'attached';

export const isOfVm = ({ users }: Attachment): boolean =>
  users.some(({ kind }) => kind === 'VirtualMachineInstance');

function describeHolder({ label, users, tickets }: Attachment): string {
  const names = users.map(
    ({ kind, name }) => `the ${kind === 'VirtualMachineInstance' ? 'VM' : kind} ${name}`,
  );
  const holders = names.length > 0 ? names : tickets.map((ticket) => `the ticket ${ticket}`);
  return holders.length > 0
    ? `${label}, held by ${[...new Set(holders)].join(', ')}`
    : `${label}, still detaching`;
}

function howToRelease(cluster: string, attachments: Attachment[]): Block[] {
  const namespaces = attachments
    .filter((one) => one.users.length > 0 && !isOfVm(one))
    .map((one) => one.namespace);
  const buttons = [...new Set(namespaces)].slice(0, 3).map((namespace) => pauseWorkload(cluster, namespace));
  return buttons.length > 0 ? ['Pausing their workloads releases them.', ...buttons] : [];
}

export function describeHeld(cluster: string, held: Attachment[]): Block[] {
  return [
    ...listedInFull('⚠️ These volumes will not detach by themselves:', held.map(describeHolder)),
    ...howToRelease(cluster, held),
  ];
}

const volumesOf = (attached: Attachment[]): string[] => attached.map(({ volume }) => volume);

function askAbout(step: StepContext, cluster: string, attached: Attachment[]): Promise<never> {
  const blocks = [
    { heading: `${count(attached.length, 'volume is', 'volumes are')} still attached` },
    ...bullets(attached.map(describeHolder), attached.length),
    ...howToRelease(cluster, attached),
    'Powering off under an attached volume can cost its latest writes, and a rebuild.',
  ];
  return askWhetherToWait(step, { key: QUESTION, blocks, covers: volumesOf(attached) }, 'Power off anyway');
}

/** It asks at once when only the volumes in `held` are left, since no wait would help those. */
export function awaitDetached(cluster: string, held: Attachment[], timeoutMs: number): Step {
  const read = ({ world }: StepContext): Promise<Attachment[]> =>
    readAttachments(world.cluster(cluster).kube);
  return {
    id: 'detach',
    title: "Wait for Longhorn's volumes to detach",
    effect: 'read',
    timeoutMs,
    async act(step) {
      const attached = await read(step);
      const [first] = attached;
      if (!first) return done("Longhorn's volumes are detached");
      if (choseToGoOn(step, QUESTION, volumesOf(attached)))
        return warned(`going on with ${count(attached.length, 'volume')} attached`);
      const isHopeless = attached.every(({ volume }) => held.some((known) => known.volume === volume));
      const answer = step.answerTo(QUESTION, []);
      // "Power off anyway" was about other volumes than these.
      return (isHopeless && !answer) || answer === 'go-on'
        ? await askAbout(step, cluster, attached)
        : retry(describeHolder(first));
    },
    onTimeout: async (step) => await askAbout(step, cluster, await read(step)),
  };
}
