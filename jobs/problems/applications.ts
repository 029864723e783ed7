import type { Block, Button } from '../../src/common/blocks.ts';
import { diagnoseAll, isCrashLooping } from '../../src/kube/diagnosis.ts';
import { isLive, workloadOf } from '../../src/kube/drain/filters.ts';
import { faultOf, volumeFindings } from '../../src/kube/health.ts';
import { isRunning } from '../../src/kube/kubevirt/running.ts';
import { drainThatHalted, type Instance, needsStart, type Vm, vmOf } from '../../src/kube/kubevirt/vms.ts';
import { fullName, isTrue, type Pod } from '../../src/kube/objects.ts';
import { isServing, isUnschedulable, livePodsAmong } from '../../src/kube/replicas.ts';
import { hasEarlierRevision, isRollingOut } from '../../src/kube/rollouts.ts';
import { type AnyWorkload, replicasOf } from '../../src/kube/workloads.ts';
import * as buttons from './buttons.ts';
import { causesOn, isDown, nodeNamed, nodesAway, PATIENT_LOOKS } from './machines.ts';
import type { Problem } from './problem.ts';
import type { Survey } from './survey.ts';

// The rules for what users lose: workloads, VMs and volumes. Pure.

/** From this many on, they are one alert. */
const MANY_WORKLOADS = 4;

/** A pod that can't be placed may be short of any Node that is away. A crash is the pod's own. */
function causesOf(survey: Survey, pods: Pod[]): string[] {
  const away = nodesAway(survey);
  const nodes = pods.flatMap((pod) =>
    isUnschedulable(pod)
      ? away
      : isCrashLooping(pod, survey.at) && !away.includes(pod.spec.nodeName ?? '')
        ? []
        : (pod.spec.nodeName ?? []),
  );
  return [...new Set(nodes.flatMap((node) => causesOn(survey, node)))];
}

/** A crash in the middle of a rollout is most likely the new revision's. */
export function remediesForWorkload(cluster: string, workload: AnyWorkload, isCrashing: boolean): Button[] {
  const name = fullName(workload);
  return [
    ...(isCrashing ? [buttons.podLogs(cluster, name)] : []),
    ...(hasEarlierRevision(workload) && isRollingOut(workload)
      ? [buttons.rollBackWorkload(cluster, name)]
      : []),
  ];
}

function workloadProblem(survey: Survey, workload: AnyWorkload, looping: Set<string>): Problem[] {
  const { cluster, at: now, nodes = [], pods = [], config } = survey;
  const name = fullName(workload);
  const { wanted, ready } = replicasOf(workload);
  if (wanted === 0 || workload.metadata.deletionTimestamp || (ready >= wanted && !looping.has(name)))
    return [];
  const unready = livePodsAmong(pods, workload).filter((pod) => !isServing(pod));
  const [worst] = diagnoseAll(unready, { now, nodes });
  const isCrashing = looping.has(name);
  const count = `${ready} of ${wanted} Ready`;
  const why: Block[] = worst ? [worst.sentence, ...(worst.quote ? [{ quote: worst.quote }] : [])] : [];
  return [
    {
      key: `${cluster}/workload/${name}`,
      area: 'Workloads',
      isBroken: ready === 0,
      isMinor: ready > 0 && !isCrashing,
      patienceMs: worst && worst.kind !== 'starting' ? 0 : PATIENT_LOOKS * config.watch.every,
      title:
        ready === 0
          ? `${name} has no Ready replica`
          : isCrashing
            ? `${name} is in a crash loop`
            : `${name} has ${count}`,
      lines: [...why, ...(isCrashing && ready > 0 ? [`It has ${count}.`] : [])],
      // Each Node that is away takes its share of every DaemonSet, which says nothing new.
      symptom: workload.kind === 'DaemonSet' && ready > 0 ? undefined : `${name}: ${count}.`,
      causes: [...causesOf(survey, unready), `${cluster}/workloads`],
      subjects: [name, ...unready.map(fullName)],
      over: isCrashing ? `${name} no longer crashes` : `${name} is no longer down`,
      buttons: [...remediesForWorkload(cluster, workload, isCrashing), buttons.workloadStatus(cluster, name)],
    },
  ];
}

/** For an operator's pods, a Job's and bare ones. */
function otherCrashLoop(survey: Survey, name: string, pods: Pod[]): Problem {
  const { cluster, at: now, nodes = [] } = survey;
  return {
    key: `${cluster}/workload/${name}`,
    area: 'Workloads',
    isBroken: false,
    title: `${name} is in a crash loop`,
    lines: diagnoseAll(pods, { now, nodes })
      .slice(0, 1)
      .map(({ sentence }) => sentence),
    symptom: `${name} is in a crash loop.`,
    causes: [...causesOf(survey, pods), `${cluster}/workloads`],
    subjects: [name, ...pods.map(fullName)],
    over: `${name} no longer crashes`,
    buttons: pods.slice(0, 1).map((pod) => buttons.podLogs(cluster, fullName(pod), `Logs of ${name}`)),
  };
}

function workloadProblems(survey: Survey): Problem[] {
  const { cluster, at, pods, workloads } = survey;
  if (!pods || !workloads) return [];
  const crashing = pods.filter((pod) => isLive(pod) && isCrashLooping(pod, at));
  const looping = new Set(crashing.map(workloadOf));
  const others = [...looping].filter((name) => !workloads.some((workload) => fullName(workload) === name));
  const all = [
    ...workloads.flatMap((workload) => workloadProblem(survey, workload, looping)),
    ...others.map((name) =>
      otherCrashLoop(
        survey,
        name,
        crashing.filter((pod) => workloadOf(pod) === name),
      ),
    ),
  ];
  const away = new Set(nodesAway(survey).map((node) => `${cluster}/node/${node}`));
  const unexplained = all.filter(
    ({ isMinor, patienceMs, causes = [] }) => !isMinor && !patienceMs && !causes.some((key) => away.has(key)),
  );
  const many: Problem = {
    key: `${cluster}/workloads`,
    area: 'Workloads',
    isBroken: false,
    title: `${unexplained.length} workloads are failing`,
    over: 'Most workloads are well again',
    buttons: [
      ...unexplained.slice(0, 2).flatMap((problem) => problem.buttons.slice(-1)),
      buttons.health(cluster),
    ],
  };
  return unexplained.length >= MANY_WORKLOADS ? [many, ...all] : all;
}

function isOnDeadNode(survey: Survey, { status: { nodeName = '' } }: Instance): boolean {
  const [node, machine] = [nodeNamed(survey, nodeName), survey.machines.find((one) => one.node === nodeName)];
  return (
    (node !== undefined && !isTrue(node, 'Ready')) ||
    survey.hosts.some((host) => host.name === machine?.host && isDown(survey, host))
  );
}

function vmProblem(survey: Survey, vm: Vm, instance: Instance | undefined): Problem[] {
  const { cluster, pods = [], config } = survey;
  const name = fullName(vm);
  const common = {
    key: `${cluster}/vm/${name}`,
    area: 'VMs',
    isBroken: true,
    title: `The VM ${name} is down`,
    symptom: `The VM ${name} is down.`,
    subjects: [name],
    over: `The VM ${name} is no longer down`,
  };
  const drained = drainThatHalted(vm);
  if (drained) {
    const lines = [`The drain of ${drained} shut it down, and nothing has started it since.`];
    return [
      {
        ...common,
        isBroken: false,
        title: `The VM ${name} is off`,
        lines,
        subjects: [name, drained],
        buttons: [buttons.startVm(cluster, name)],
      },
    ];
  }
  if (vm.metadata.deletionTimestamp || (needsStart(vm) && (!instance || vm.spec.runStrategy !== 'Manual')))
    return [];
  if (!instance || ['Succeeded', 'Failed'].includes(instance.status.phase)) {
    if (vm.spec.runStrategy === 'Once') return [];
    const lines = [`Its run strategy is ${vm.spec.runStrategy ?? 'Always'}, yet it doesn't run.`];
    return [
      {
        ...common,
        lines,
        causes: nodesAway(survey).flatMap((node) => causesOn(survey, node)),
        buttons: [buttons.startVm(cluster, name), buttons.explainVm(cluster, name)],
      },
    ];
  }
  const { nodeName = '' } = instance.status;
  if (isOnDeadNode(survey, instance))
    return [
      {
        ...common,
        lines: [`It was on ${nodeName}.`],
        causes: causesOn(survey, nodeName),
        buttons: [buttons.explainVm(cluster, name), buttons.nodeList(cluster)],
      },
    ];
  if (isRunning(instance)) return [];
  const launchers = pods.filter(
    (pod) =>
      isLive(pod) && pod.metadata.namespace === vm.metadata.namespace && vmOf(pod)?.name === vm.metadata.name,
  );
  const fault = launchers.map(faultOf).find(Boolean);
  return [
    {
      ...common,
      lines: [`It ${fault ?? `is ${instance.status.phase}`}.`],
      patienceMs: fault ? 0 : PATIENT_LOOKS * config.watch.every,
      causes: causesOf(survey, launchers),
      buttons: [buttons.explainVm(cluster, name)],
    },
  ];
}

function volumeProblems(survey: Survey): Problem[] {
  const { cluster, longhorn } = survey;
  const faulted = longhorn ? volumeFindings(longhorn).filter(({ key }) => key.endsWith(':faulted')) : [];
  return faulted.map(({ key, text }) => {
    const [, volume] = key.split(':');
    const homes = longhorn?.replicas
      .filter(({ spec }) => spec.volumeName === volume)
      .map(({ spec }) => spec.nodeID);
    return {
      key: `${cluster}/volume/${volume}`,
      area: 'Longhorn',
      isBroken: true,
      title: text,
      lines: ['It has no sound replica. Salvage it in Longhorn, or restore it from a backup.'],
      symptom: `${text}.`,
      causes: homes?.flatMap((node) => causesOn(survey, node)),
      over: text.replace(/faulted$/, 'no longer faulted'),
      buttons: [buttons.nodeList(cluster)],
    };
  });
}

export function applicationProblems(survey: Survey): Problem[] {
  const { all = [], instances = [] } = survey.vms ?? {};
  const byName = new Map(instances.map((instance) => [fullName(instance), instance]));
  return [
    ...workloadProblems(survey),
    ...all.flatMap((vm) => vmProblem(survey, vm, byName.get(fullName(vm)))),
    ...volumeProblems(survey),
  ];
}
