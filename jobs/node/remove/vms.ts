import type { Finding } from '../../../src/kube/health.ts';
import { isRunning } from '../../../src/kube/kubevirt/running.ts';
import { isHalted, listInstances, listVms } from '../../../src/kube/kubevirt/vms.ts';
import { fullName } from '../../../src/kube/objects.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import type { Cluster, StepContext } from '../../world.ts';
import type { RemovalFacts } from './facts.ts';

/** The instance that each VM was last seen running as. */
const lastSeen: Memo<Record<string, string>> = { key: 'window-vms' };

/** A VM that is down leaves no sick object behind, and one that restarts between two looks only a new UID. */
export async function vmRegressions(
  step: StepContext,
  { kube }: Cluster,
  { drain }: RemovalFacts,
): Promise<Finding[]> {
  const [instances = [], vms] = await Promise.all([listInstances(kube), listVms(kube)]);
  const running = Object.fromEntries(
    instances.filter(isRunning).map((one) => [fullName(one), one.metadata.uid]),
  );
  const migrated = (drain?.vms ?? [])
    .filter(({ fate }) => fate === 'migrates')
    .map(({ namespace, name }) => `${namespace}/${name}`);
  const before = step.recall(lastSeen) ?? Object.fromEntries(migrated.map((vm) => [vm, running[vm] ?? '']));
  await step.remember(lastSeen, { ...before, ...running });
  return vms
    .filter((vm) => !isHalted(vm))
    .map(fullName)
    .filter((vm) => vm in before && before[vm] !== running[vm])
    .map((vm) => ({ key: `vm:${vm}`, text: `The VM ${vm} ${running[vm] ? 'has restarted' : 'is down'}` }));
}
