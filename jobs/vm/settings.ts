import { z } from 'zod';
import type { Block } from '../../src/common/blocks.ts';
import { Refusal, raise } from '../../src/common/errors.ts';
import { count, formatDuration } from '../../src/common/format.ts';
import { SECOND } from '../../src/common/time.ts';
import { fieldsOf, readSetting, type Setting, writeSetting } from '../../src/kube/harvester/settings.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import { fullName } from '../../src/kube/objects.ts';
import { restartVm } from '../problems/buttons.ts';
import { setValue } from '../steps/set-value.ts';
import type { Runbook, RunContext } from '../world.ts';
import { requireKubeVirt } from './find.ts';

// Harvester's settings for all of a cluster's VMs.

const MOST_RESTARTS_OFFERED = 3;

interface Change {
  setting: string;
  /** Nothing if it is so already. */
  wanted(now: Setting): string | undefined;
  plan(now: Setting): Block[];
}

/** Returns whether it changed anything. */
async function changeSetting(
  run: RunContext,
  cluster: string,
  { setting, wanted, plan }: Change,
): Promise<boolean> {
  const { kube } = run.world.cluster(cluster);
  const read = async (): Promise<Setting> =>
    (await readSetting(kube, setting)) ??
    raise(new Refusal(`${cluster} has no Harvester setting ${setting}.`));
  const field = {
    name: setting,
    read: async () => (await read()).own,
    write: (_: unknown, value: string) => writeSetting(kube, setting, value),
  };
  const { facts } = await run.phase<{ now: Setting; to?: string }>({
    id: 'set',
    observe: () => read().then((now) => ({ now, to: wanted(now) })),
    touches: () => [{ cluster, object: `setting/${setting}` }],
    plan: ({ now, to }) =>
      to ? { blocks: plan(now), label: 'Confirm change', boundTo: [now, to] } : undefined,
    steps: ({ now, to }) => (to ? [setValue(field, now.own, to)] : []),
  });
  return facts.to !== undefined;
}

const ratioInput = z.object({ cluster: z.string(), ratio: z.number() });

export const vmOverheadRatio: Runbook<z.output<typeof ratioInput>> = {
  name: 'vm-overhead-ratio',
  version: 1,
  kind: 'change',
  input: ratioInput,
  title: ({ ratio }) => `Set the VMs' overhead ratio to ${ratio}`,

  async run(run, { cluster, ratio }) {
    const changed = await changeSetting(run, cluster, {
      setting: 'additional-guest-memory-overhead-ratio',
      wanted: ({ effective }) => (Number(effective) === ratio ? undefined : String(ratio)),
      plan: ({ effective }) => [
        { heading: `Change the overhead ratio of ${cluster} from ${effective || 0} to ${ratio}?` },
        "It multiplies the memory that each VM's pod gets beside the guest's. A higher one leaves room for fewer VMs.",
        'A VM gets it when it next starts or migrates. Nothing is restarted now.',
      ],
    });
    if (!changed)
      return {
        blocks: [`The overhead ratio is ${ratio} already. Nothing to do.`],
        result: { ratio, changed },
      };
    const running = (await requireKubeVirt(run.world.cluster(cluster))).filter(isRunning).map(fullName);
    return {
      blocks: [
        `The overhead ratio of ${cluster} is ${ratio}.`,
        ...(running.length > 0
          ? [
              `${count(running.length, 'running VM needs', 'running VMs need')} a restart or a migration to get it.`,
            ]
          : []),
        ...running.slice(0, MOST_RESTARTS_OFFERED).map((vm) => restartVm(cluster, vm)),
      ],
      result: { ratio, changed },
    };
  },
};

const failoverInput = z.object({ cluster: z.string(), seconds: z.number() });

export const vmFailover: Runbook<z.output<typeof failoverInput>> = {
  name: 'vm-failover',
  version: 1,
  kind: 'change',
  input: failoverInput,
  title: ({ seconds }) => `Fail VMs over after ${formatDuration(seconds * SECOND)}`,

  async run(run, { cluster, seconds }) {
    const after = formatDuration(seconds * SECOND);
    const changed = await changeSetting(run, cluster, {
      setting: 'vm-force-reset-policy',
      wanted(now) {
        const policy = fieldsOf(now);
        return policy.enable && policy.period === seconds
          ? undefined
          : JSON.stringify({ ...policy, enable: true, period: seconds });
      },
      plan(now) {
        const { enable, period } = fieldsOf(now);
        return [
          { heading: `Restart a dead node's VMs after ${after}?` },
          enable
            ? `Harvester waits ${formatDuration(Number(period) * SECOND)} now.`
            : "Harvester doesn't do that now.",
          'It counts from when the Node is not Ready. A node that is only cut off for that long loses its VMs too.',
        ];
      },
    });
    return {
      blocks: [
        `Harvester restarts a dead node's VMs elsewhere after ${after}${changed ? '.' : ' already. Nothing to do.'}`,
      ],
      result: { seconds, changed },
    };
  },
};
