import type { Outcome, Retry } from './outcome.ts';
import type { StepContext } from './step.ts';

/** An etcd member as a plan names it. */
export interface MemberRef {
  cluster: string;
  id: string;
  label: string;
}

/** A machine as a plan saw it. If the Node or the runner has changed since, the step is refused. */
export interface PlannedMachine {
  name: string;
  nodeUid?: string;
  runner?: string;
  /** To tell whether Slipway runs there. Without them, the guard asks the machine. */
  bootIds?: string[];
  addresses?: string[];
}

/** What a step takes down. It only says so: the engine puts it to the disruption guard before the step acts. */
export interface Disruption {
  /**
   * After `restart` and `defragment` it comes back by itself. `start` is for a guest that is down. `shutdown` and
   * `erase` end a whole cluster or machine, so they need a confirmed downtime instead of a quorum. So does `outage`, which
   * stops k3s or RKE2 on servers that stay on. `rejoin` stops it on one that the cluster at `through` doesn't list.
   */
  action: 'start' | 'restart' | 'defragment' | 'stop' | 'remove' | 'shutdown' | 'erase' | 'outage' | 'rejoin';
  /** The server whose etcd speaks for the cluster, while others may hold an older one. */
  through?: string;
  /** Guests, and Nodes on bare metal, that go down together. */
  machines?: PlannedMachine[];
  /** A physical machine that goes down with everything on it. */
  host?: PlannedMachine;
  /** If it is named, quorum is judged for this member and not for the machines. */
  member?: MemberRef;
  /** The cluster that ends, or that the VMs and workloads are in. */
  cluster?: string;
  /** In a shutdown, the member that goes last, and so must lead. */
  leader?: MemberRef;
  vms?: { namespace: string; name: string }[];
  workloads?: { kind: 'Deployment' | 'StatefulSet'; namespace: string; name: string; uid: string }[];
}

/**
 * What must come first: a move of etcd's leader, or a drain of a node that has taken pods again. The engine records it
 * apart from the step, which has not begun.
 */
export interface Preparation {
  status: 'prepare';
  id: string;
  title: string;
  /** What to say once it has worked. */
  note: string;
  /** Gives an outcome if it has to wait. */
  act(): Promise<Retry | undefined>;
}

/** It changes nothing itself. */
export interface DisruptionGuard<W> {
  /** Before a plan is shown. Refuses, or returns what the plan must warn of. */
  vet(world: W, disruption: Disruption): Promise<string[]>;
  /** Before every try of the step. Nothing means that the way is clear. `isLastLook` is false for an early check. */
  check(
    step: StepContext<W>,
    disruption: Disruption,
    isLastLook: boolean,
  ): Promise<Outcome | Preparation | undefined>;
}
