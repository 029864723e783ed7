import { AsyncLocalStorage } from 'node:async_hooks';

export interface RemoteCall {
  system: 'ssh' | 'nix' | 'kubernetes' | 'etcd' | 'alertmanager' | 'local';
  /** A machine's name, or an address of `cluster`. */
  target: string;
  cluster?: string;
  command: string;
  /** It changes the cluster or a machine's services. A build or a copy into a Nix store does not. */
  changes: boolean;
  /** It stops or restarts something, or removes an etcd member. */
  disrupts?: boolean;
  /** It changes nothing that runs, but puts a new system on the machine, or runs that system's code there. */
  stages?: boolean;
}

type Auditor = (call: RemoteCall) => Promise<void>;

// Follows the work across awaits, so that no client has to be told which run it is serving.
const auditors = new AsyncLocalStorage<Auditor>();

export function withAuditor<T>(auditor: Auditor, work: () => Promise<T>): Promise<T> {
  return auditors.run(auditor, work);
}

/** Every client calls this just before it sends. Inside a run it is journalled, and a change may be turned down. */
export async function auditCall(call: RemoteCall): Promise<void> {
  await auditors.getStore()?.(call);
}
