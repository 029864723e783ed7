import { AsyncLocalStorage } from 'node:async_hooks';

export interface RemoteCall {
  system: 'ssh' | 'nix' | 'kubernetes' | 'etcd' | 'local';
  target: string;
  command: string;
  /** It changes the cluster or a machine's services. A build or a copy into a Nix store does not. */
  changes: boolean;
}

type Overseer = (call: RemoteCall) => Promise<void>;

// Follows the work across awaits, so that no client has to be told which run it is serving.
const overseers = new AsyncLocalStorage<Overseer>();

export function overseeing<T>(overseer: Overseer, work: () => Promise<T>): Promise<T> {
  return overseers.run(overseer, work);
}

/** Every client calls this just before it sends. Inside a run it is journalled, and a change may be turned down. */
export async function auditCall(call: RemoteCall): Promise<void> {
  await overseers.getStore()?.(call);
}
