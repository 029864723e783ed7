import type { UserName } from '../lab/discord/guild.ts';

// All that the checks go by. `since` is when a look began, or for a change, the last look that had not seen it.

export type IrreversibleStep = 'delete the Node' | 'remove the member' | 'uninstall' | 'clear the state';

export interface NodeState {
  name: string;
  isReady: boolean;
  isCordoned: boolean;
  /** The run that the Node's annotation names. */
  cordonedBy?: string;
}

export interface Standing {
  /** It has a question open, has been paused by someone, or has said that it needs attention. */
  waitsForPerson: boolean;
  /** The run that its card says it is queued behind. */
  behind?: string;
}

type Act =
  | { type: 'command'; user: UserName; kind: string; text: string; target?: string }
  /** Absent if the bot never answered. With no `run`, it started none. */
  | { type: 'reply'; command: number; run?: string; text: string }
  | {
      type: 'press';
      user: UserName;
      run?: string;
      message: string;
      question: string;
      label: string;
      isRed: boolean;
      isStale: boolean;
      typed?: string;
    }
  | { type: 'turned-down'; press: number; text: string }
  | { type: 'by-hand'; text: string }
  | { type: 'fault'; kind: string; text: string }
  | { type: 'member-frozen' | 'member-thawed'; node: string }
  /** People have had their time to end every run. */
  | { type: 'closing' };

type Observation =
  | { type: 'power'; machine: string; host: string; boot?: string }
  | { type: 'guest-stop'; node: string }
  | { type: 'etcd-started'; node: string }
  | { type: 'etcd-exited'; node: string; wasStopped: boolean }
  | { type: 'quorum'; since: number; voters: string[] }
  | { type: 'no-quorum'; since: number }
  | { type: 'nodes'; since: number; nodes: NodeState[] }
  | {
      type: 'pod';
      app: string;
      name: string;
      node: string;
      host: string;
      /** `collected` is deleted by one of Kubernetes' own controllers. */
      state: 'ready' | 'unready' | 'evicted' | 'collected';
      /** The boot of the machine in which its container started. */
      boot?: string;
    }
  | { type: 'irreversible'; since: number; step: IrreversibleStep; node: string }
  /** The run has appeared in Discord, or shows something new there. */
  | ({ type: 'run'; run: string } & Standing)
  | { type: 'run-stopped'; run: string; state: string };

export type Happening = Act | Observation;
export type SoakEvent = Happening & { id: number; at: number };
export type EventOf<Type extends SoakEvent['type']> = SoakEvent & { type: Type };

export function only<Type extends SoakEvent['type']>(
  events: readonly SoakEvent[],
  type: Type,
): EventOf<Type>[] {
  return events.filter((event): event is EventOf<Type> => event.type === type);
}

export function latest<Type extends SoakEvent['type']>(
  events: readonly SoakEvent[],
  type: Type,
): EventOf<Type> | undefined {
  return events.findLast((event): event is EventOf<Type> => event.type === type);
}
