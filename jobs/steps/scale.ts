import { Failure } from '../../src/common/errors.ts';
import { count } from '../../src/common/format.ts';
import { workloadProblem } from '../../src/kube/readiness.ts';
import { livePodsOf, readScale, scale, type WorkloadRef } from '../../src/kube/workloads.ts';
import { done, retry } from '../../src/runs/api/index.ts';
import type { Step } from '../world.ts';

/** A workload, and the replicas that it had or is to have again. */
export interface Scaled extends WorkloadRef {
  replicas: number;
}

export function namesOf(workloads: WorkloadRef[]): string {
  return workloads.length > 3
    ? count(workloads.length, 'workload')
    : workloads.map(({ name }) => name).join(', ');
}

export function scaleToZero(cluster: string, workloads: Scaled[]): Step {
  return {
    id: 'scale-down',
    title: `Scale ${namesOf(workloads)} to zero`,
    effect: 'reversible',
    disrupts: { action: 'stop', cluster, workloads },
    undo: [scaleBack(cluster, workloads)],
    async act({ world }) {
      for (const workload of workloads) await scale(world.cluster(cluster).kube, workload, 0);
      return done(`Scaled ${namesOf(workloads)} to zero`);
    },
  };
}

export function awaitPodsGone(cluster: string, workloads: WorkloadRef[], timeoutMs: number): Step {
  return {
    id: 'pods-gone',
    title: `Wait for the pods of ${namesOf(workloads)} to end`,
    effect: 'read',
    timeoutMs,
    async act({ world }) {
      const { kube } = world.cluster(cluster);
      const left: string[] = [];
      for (const workload of workloads) {
        if ((await readScale(kube, workload))?.replicas)
          throw new Failure(`Something has scaled ${workload.name} up again. Stop that first.`);
        left.push(...(await livePodsOf(kube, workload)).map(({ metadata }) => metadata.name));
      }
      return left.length > 0
        ? retry(`${count(left.length, 'pod')} still there: ${left.slice(0, 3).join(', ')}`)
        : done(`The pods of ${namesOf(workloads)} are gone`);
    },
  };
}

/** One that is gone, or that something else has scaled up, is left as it is. */
export function scaleBack(cluster: string, workloads: Scaled[]): Step {
  return {
    id: 'scale-up',
    title: `Scale ${namesOf(workloads)} back up`,
    effect: 'reversible',
    async act({ world }) {
      const { kube } = world.cluster(cluster);
      for (const workload of workloads) {
        if ((await readScale(kube, workload))?.replicas === 0) await scale(kube, workload, workload.replicas);
      }
      return done(`Scaled ${namesOf(workloads)} back up`);
    },
  };
}

export function awaitAvailable(cluster: string, workloads: WorkloadRef[], timeoutMs: number): Step {
  return {
    id: 'available',
    title: `Wait for the pods of ${namesOf(workloads)}`,
    effect: 'read',
    timeoutMs,
    async act({ world }) {
      for (const workload of workloads) {
        const problem = await workloadProblem(world.cluster(cluster).kube, workload);
        if (problem) return retry(problem);
      }
      return done(`The pods of ${namesOf(workloads)} are available`);
    },
  };
}
