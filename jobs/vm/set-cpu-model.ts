import { z } from 'zod';
import { Refusal, raise } from '../../src/common/errors.ts';
import { count, inWords } from '../../src/common/format.ts';
import { pickName } from '../../src/common/names.ts';
import { hypervisorsAmong, modelsOf } from '../../src/kube/kubevirt/cpu-models.ts';
import { getKubeVirt, type KubeVirt, setClusterCpuModel } from '../../src/kube/kubevirt/operator.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import { listVms, type Vm, vmPath } from '../../src/kube/kubevirt/vms.ts';
import { listNodes } from '../../src/kube/nodes.ts';
import { fullName } from '../../src/kube/objects.ts';
import type { Plan } from '../../src/runs/api/index.ts';
import { restartVm } from '../problems/buttons.ts';
import { vmLabel } from '../steps/drain/vm-fates.ts';
import { type Field, setValue } from '../steps/set-value.ts';
import type { Cluster, Runbook } from '../world.ts';
import { findVm, plannedVm, refOf, requireKubeVirt, touchOf, type VmRef } from './find.ts';

/** Takes the model away again. */
export const NO_MODEL = 'default';

const MOST_RESTARTS_OFFERED = 3;

const input = z.object({ cluster: z.string(), model: z.string(), vm: z.string().optional() });
type Input = z.output<typeof input>;

interface Facts {
  /** Absent for the whole cluster. */
  vm?: VmRef;
  from: string;
  to: string;
  /** The nodes that can't offer it. */
  lacking: string[];
}

const modelOf = ({ spec }: Vm): string => spec.template.spec.domain?.cpu?.model ?? '';

const kubeVirtOf = async ({ name, kube }: Cluster): Promise<KubeVirt> =>
  (await getKubeVirt(kube)) ?? raise(new Refusal(`${name} has no KubeVirt resource to hold the setting.`));

function fieldOf(cluster: Cluster, vm: VmRef | undefined): Field {
  const { kube } = cluster;
  if (!vm)
    return {
      name: "the cluster's CPU model",
      read: async () => (await kubeVirtOf(cluster)).spec.configuration?.cpuModel ?? '',
      write: async (_, model) => setClusterCpuModel(kube, await kubeVirtOf(cluster), model || null),
    };
  return {
    name: `the CPU model of ${vmLabel(vm)}`,
    read: async () => modelOf(await plannedVm(kube, vm)),
    write: (_, model) =>
      kube.merge(vmPath(vm), {
        metadata: { uid: vm.uid },
        spec: { template: { spec: { domain: { cpu: { model: model || null } } } } },
      }),
  };
}

function plan(cluster: string, { vm, from, to, lacking }: Facts): Plan | undefined {
  if (from === to) return undefined;
  const whose = vm ? vmLabel(vm) : cluster;
  return {
    blocks: [
      { heading: to ? `Set the CPU model of ${whose} to ${to}?` : `Clear the CPU model of ${whose}?` },
      `It ${from ? `is ${from}` : 'has none'} now.${vm ? '' : " A VM's own model wins over it."}`,
      'It takes effect when a VM next starts. The guest then sees another CPU. Nothing is restarted now.',
      ...(vm ? [] : ['Check it again after an upgrade of Harvester.']),
    ],
    warnings: lacking.length > 0 ? [`A VM with ${to} can't run on ${inWords(lacking)}.`] : [],
    label: 'Confirm change',
    boundTo: [vm, from, to],
  };
}

export const vmSetCpuModel: Runbook<Input> = {
  name: 'vm-set-cpu-model',
  version: 1,
  kind: 'change',
  input,
  title: ({ cluster, vm, model }) => `Set the CPU model of ${vm ?? cluster} to ${model}`,

  async run(run, given) {
    const cluster = run.world.cluster(given.cluster);
    const { facts } = await run.phase<Facts>({
      id: 'set',
      async observe({ world }) {
        await requireKubeVirt(cluster);
        const vm = given.vm ? refOf(await findVm(cluster, given.vm)) : undefined;
        const nodes = hypervisorsAmong(await listNodes(cluster.kube));
        const offered = [...new Set(nodes.flatMap(modelsOf))];
        const model = pickName('CPU model', given.model, [...offered, 'host-model', NO_MODEL]);
        const lacking = offered.includes(model)
          ? nodes.filter((node) => !modelsOf(node).includes(model))
          : [];
        return {
          vm,
          from: await fieldOf(cluster, vm).read(world),
          to: model === NO_MODEL ? '' : model,
          lacking: lacking.map(({ metadata }) => metadata.name),
        };
      },
      touches: ({ vm }) => [vm ? touchOf(cluster.name, vm) : { cluster: cluster.name, object: 'kubevirt' }],
      plan: (seen) => plan(cluster.name, seen),
      steps: ({ vm, from, to }) => (from === to ? [] : [setValue(fieldOf(cluster, vm), from, to)]),
    });
    const { vm, from, to } = facts;
    const [instances, vms] = await Promise.all([requireKubeVirt(cluster), listVms(cluster.kube)]);
    const affected = vm ? [vmLabel(vm)] : vms.filter((one) => !modelOf(one)).map(fullName);
    const waiting = instances
      .filter((one) => isRunning(one) && affected.includes(fullName(one)))
      .filter(({ spec }) => (to ? spec.domain?.cpu?.model !== to : from !== to))
      .map(fullName);
    return {
      blocks: [
        `${vm ? vmLabel(vm) : cluster.name} ${to ? `has the CPU model ${to}` : 'names no CPU model'}${from === to ? ' already.' : '.'}`,
        ...(waiting.length > 0
          ? [
              `${vm ? 'It needs' : count(waiting.length, 'running VM needs', 'running VMs need')} a restart for that to take effect.`,
            ]
          : []),
        ...waiting.slice(0, MOST_RESTARTS_OFFERED).map((name) => restartVm(cluster.name, name)),
      ],
      result: { vm: vm ? vmLabel(vm) : null, model: to || null, needRestart: waiting },
    };
  },
};
