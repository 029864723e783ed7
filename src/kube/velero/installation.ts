import { coerce, satisfies } from 'semver';
import { z } from 'zod';
import type { KubeApi } from '../api.ts';
import type { Claim } from '../claims.ts';
import { listOf, metadata, strings } from '../objects.ts';
import { VELERO } from './objects.ts';

// How Velero is set up, and what a backup or a restore would lack.

const LONGHORN_DRIVER = 'driver.longhorn.io';
const CLASS_LABEL = 'velero.io/csi-volumesnapshot-class';

const locationSchema = z.object({
  metadata,
  spec: z.object({
    default: z.boolean().default(false),
    accessMode: z.string().default('ReadWrite'),
    objectStorage: z.object({ bucket: z.string(), caCert: z.string().optional() }),
  }),
  status: z.object({ phase: z.string().optional(), message: z.string().optional() }).prefault({}),
});
export type Location = z.output<typeof locationSchema>;

const containers = listOf(
  z.object({ name: z.string(), image: z.string().default(''), args: listOf(z.string()) }),
);
const deploymentSchema = z.object({
  metadata,
  spec: z.object({ template: z.object({ spec: z.object({ containers, initContainers: containers }) }) }),
  status: z.object({ readyReplicas: z.number().default(0) }).prefault({}),
});

export const snapshotClassSchema = z.object({ metadata, driver: z.string(), parameters: strings });
export type SnapshotClass = z.output<typeof snapshotClassSchema>;

export interface Velero {
  namespace: string;
  locations: Location[];
  /** Absent if it has no Deployment. */
  server?: { name: string; isReady: boolean; image: string; hasCsi: boolean; pluginImage?: string };
  hasNodeAgent: boolean;
}

/** Nothing if the cluster has no Velero. */
export async function readVelero(api: KubeApi): Promise<Velero | undefined> {
  const locations = await api.listIfServed(`${VELERO}/backupstoragelocations`, locationSchema);
  if (!locations) return undefined;
  const namespace = locations[0]?.metadata.namespace ?? 'velero';
  const apps = `/apis/apps/v1/namespaces/${namespace}`;
  const [deployments, agent] = await Promise.all([
    api.list(`${apps}/deployments`, deploymentSchema),
    api.get(`${apps}/daemonsets/node-agent`, z.object({ status: z.object({ numberReady: z.number() }) })),
  ]);
  const [server] = deployments.flatMap(
    ({
      metadata: { name },
      spec: {
        template: { spec },
      },
      status,
    }) =>
      spec.containers
        .filter((container) => container.name === 'velero')
        .map(({ image, args }) => ({
          name,
          image,
          isReady: status.readyReplicas > 0,
          hasCsi: args.some((arg) => arg.includes('EnableCSI')),
          pluginImage: spec.initContainers.find((one) => one.image.includes('kubevirt-velero-plugin'))?.image,
        })),
  );
  return {
    namespace,
    locations: locations.filter((location) => location.metadata.namespace === namespace),
    server,
    hasNodeAgent: (agent?.status.numberReady ?? 0) > 0,
  };
}

export const listSnapshotClasses = async (api: KubeApi): Promise<SnapshotClass[]> =>
  (await api.listIfServed('/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses', snapshotClassSchema)) ??
  [];

/** The named one, or the one that a new backup goes to. */
export const locationOf = ({ locations }: Velero, name?: string): Location | undefined =>
  locations.find(({ metadata, spec }) => (name ? metadata.name === name : spec.default)) ??
  (name ? undefined : locations.find(({ metadata }) => metadata.name === 'default'));

const versionIn = (image = ''): string | undefined =>
  coerce(/:(v?\d[^/@]*)(@.*)?$/.exec(image)?.[1])?.version;

/** From 0.9, a VM that is selected brings its cloud-init Secrets with it. */
export const pluginFollowsSecrets = ({ server }: Velero): boolean =>
  satisfies(versionIn(server?.pluginImage) ?? '', '>=0.9.0');

const pluginFor = (veleroImage: string): string =>
  `quay.io/kubevirt/kubevirt-velero-plugin:${satisfies(versionIn(veleroImage) ?? '', '>=1.18.0') ? 'v0.9.0' : 'v0.8.0'}`;

export interface Lack {
  problem: string;
  /** A command line. */
  fix?: string;
}

export interface Needs {
  /** By name, for a backup that exists. */
  location?: string;
  writes: boolean;
  hasVms: boolean;
  movesData: boolean;
}

function locationLacks(velero: Velero, { location: wanted, writes }: Needs): Lack[] {
  const { namespace, locations } = velero;
  const location = locationOf(velero, wanted);
  if (!location) {
    const fix =
      locations[0] && !wanted
        ? `velero -n ${namespace} backup-location set ${locations[0].metadata.name} --default`
        : `velero -n ${namespace} backup-location create ${wanted ?? 'default --default'} --provider aws --bucket BUCKET`;
    return [
      {
        problem: `Velero has no ${wanted ? `storage location ${wanted}` : 'default storage location'}.`,
        fix,
      },
    ];
  }
  const {
    metadata: { name },
    spec,
    status,
  } = location;
  const kubectl = `kubectl -n ${namespace}`;
  if (status.phase !== 'Available')
    return [
      {
        problem: `The storage location ${name} is ${status.phase ?? 'not checked yet'}${status.message ? ` (${status.message})` : ''}. Check its bucket and credentials.`,
        fix: `${kubectl} edit backupstoragelocation ${name}`,
      },
    ];
  const patch = `${kubectl} patch backupstoragelocation ${name} --type merge -p '{"spec":{"accessMode":"ReadWrite"}}'`;
  return writes && spec.accessMode === 'ReadOnly'
    ? [{ problem: `The storage location ${name} is read-only.`, fix: patch }]
    : [];
}

export function lacksOf(velero: Velero, needs: Needs): Lack[] {
  const { namespace, server, hasNodeAgent } = velero;
  if (!server)
    return [
      {
        problem: `Velero has no Deployment in ${namespace}.`,
        fix: 'velero install --features=EnableCSI --use-node-agent …',
      },
    ];
  const deployment = `deployment/${server.name}`;
  const all: (Lack | false)[] = [
    !server.isReady && {
      problem: 'Velero is not running.',
      fix: `kubectl -n ${namespace} describe ${deployment}`,
    },
    needs.hasVms &&
      !server.pluginImage && {
        problem: 'Velero lacks the KubeVirt plugin.',
        fix: `velero -n ${namespace} plugin add ${pluginFor(server.image)}`,
      },
    needs.movesData &&
      !server.hasCsi && {
        problem: 'Velero takes no CSI snapshots. Add --features=EnableCSI to its arguments.',
        fix: `kubectl -n ${namespace} edit ${deployment}`,
      },
    needs.movesData &&
      !hasNodeAgent && {
        problem: "Velero's node-agent, which moves the data, is not running. It comes with --use-node-agent.",
        fix: `kubectl -n ${namespace} describe daemonset/node-agent`,
      },
  ];
  return [...locationLacks(velero, needs), ...all.filter((lack) => lack !== false)];
}

/** Longhorn's other class makes a Longhorn backup of each volume first. */
const staysLocal = ({ driver, parameters }: SnapshotClass): boolean =>
  driver !== LONGHORN_DRIVER || parameters.type === 'snap';

/** Velero takes a driver's only class, or the one that has its label, whatever the value. */
export function snapshotClassLacks(
  claims: Claim[],
  classes: SnapshotClass[],
  hasBackupTarget: boolean,
): Lack[] {
  const label = (name: string, suffix: string): string =>
    `kubectl label volumesnapshotclass ${name} ${CLASS_LABEL}${suffix}`;
  return [...new Set(claims.flatMap(({ driver }) => driver ?? []))].flatMap((driver): Lack[] => {
    const own = classes.filter((one) => one.driver === driver);
    const chosen = own.length === 1 ? own[0] : own.find(({ metadata }) => CLASS_LABEL in metadata.labels);
    const best = own.find(staysLocal) ?? own[0];
    if (!best)
      return [
        { problem: `The driver ${driver} has no VolumeSnapshotClass. Its own manual has one to apply.` },
      ];
    if (!chosen)
      return [
        {
          problem: `Velero can't choose among the snapshot classes of ${driver}.`,
          fix: label(best.metadata.name, '=true'),
        },
      ];
    if (staysLocal(chosen) || hasBackupTarget) return [];
    return [
      {
        problem: `The snapshot class ${chosen.metadata.name} needs a Longhorn backup target, and there is none.`,
        fix:
          best === chosen
            ? undefined
            : `${label(chosen.metadata.name, '-')}\n${label(best.metadata.name, '=true')}`,
      },
    ];
  });
}
