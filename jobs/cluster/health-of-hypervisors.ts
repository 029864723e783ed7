import { unlessSilent } from '../../src/common/errors.ts';
import { formatDuration } from '../../src/common/format.ts';
import { MINUTE, SECOND, withDeadline } from '../../src/common/time.ts';
import { unlessForbidden } from '../../src/kube/api.ts';
import type { Finding } from '../../src/kube/health.ts';
import { type CaLife, getKubeVirt, readCaLife } from '../../src/kube/kubevirt/operator.ts';
import { describeDisk, readDisks } from '../../src/nix/disks.ts';
import { isInvisible } from '../host/fix/fixes.ts';
import type { Reading } from '../steps/gates/health.ts';
import type { Cluster, World } from '../world.ts';

// What /cluster health asks of KubeVirt and of Harvester's hosts. No run waits on these.

const SSH_WITHIN_MS = 5 * SECOND;
const RENEWAL_TAKES_MS = 10 * MINUTE;

export function certificateFindings(
  { renewsAt, expiresAt }: CaLife,
  now: number,
  namespace: string,
): Finding[] {
  if (now < renewsAt + RENEWAL_TAKES_MS && now < expiresAt) return [];
  const gap = formatDuration(Math.abs(expiresAt - now));
  const text = `KubeVirt's CA ${now < expiresAt ? `expires in ${gap}` : `expired ${gap} ago`}, and virt-operator has not renewed it`;
  return [{ key: `kubevirt-ca:${namespace}`, text }];
}

async function readCertificate({ kube }: Cluster): Promise<Reading | undefined> {
  const kubeVirt = await getKubeVirt(kube);
  const life = kubeVirt && (await readCaLife(kube, kubeVirt));
  if (!life) return undefined;
  return {
    summary: `its CA expires in ${formatDuration(life.expiresAt - Date.now())}`,
    findings: certificateFindings(life, Date.now(), kubeVirt.metadata.namespace),
  };
}

/** A host that doesn't answer is another area's problem. */
async function readDiskIds(world: World, { config, machines }: Cluster): Promise<Reading | undefined> {
  if (config.distribution !== 'harvester') return undefined;
  const read = async ({ machine, node }: Cluster['machines'][number]): Promise<Finding[] | undefined> =>
    (await withDeadline(readDisks(world.ssh(machine)), SSH_WITHIN_MS, machine).catch(() => undefined))
      ?.filter(isInvisible)
      .map((disk) => ({
        key: `wwn:${node}:${disk.name}`,
        text: `Harvester can't see a disk of ${node}, which has no WWN: ${describeDisk(disk)}`,
      }));
  const answers = (await Promise.all(machines.map(read))).filter((findings) => findings !== undefined);
  if (answers.length === 0) return undefined;
  return {
    summary: `Harvester can see all, on ${answers.length} of ${machines.length} hosts`,
    findings: answers.flat(),
  };
}

export const hypervisorReaders = (
  world: World,
  cluster: Cluster,
): Record<string, () => Promise<Reading | undefined>> => ({
  'KubeVirt certificates': () =>
    // Whether there is a KubeVirt can't be known while the API is away, which is reported already.
    unlessSilent(unlessForbidden(readCertificate(cluster))),
  'Disk IDs': () => readDiskIds(world, cluster),
});
