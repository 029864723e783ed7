import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { Refusal, raise } from '../common/errors.ts';
import { hasStatus, type KubeApi } from './api.ts';
import { controllerOf, listOf, metadata, strings } from './objects.ts';
import { type AnyWorkload, replicasOf, type WorkloadKind, workloadPath } from './workloads.ts';

// A workload's revisions and the state of its rollout, as `kubectl rollout` reads and changes them.

export interface RolloutTarget {
  kind: WorkloadKind;
  namespace: string;
  name: string;
  uid: string;
}

const REVISION = 'deployment.kubernetes.io/revision';
const RESTARTED_AT = 'kubectl.kubernetes.io/restartedAt';

const templateSchema = z.looseObject({
  metadata: z.looseObject({ labels: strings, annotations: z.record(z.string(), z.string()).optional() }),
  spec: z.looseObject({
    containers: z.array(z.looseObject({ name: z.string(), image: z.string().default('') })),
  }),
});
type Template = z.output<typeof templateSchema>;

const withTemplate = z.object({ spec: z.object({ template: templateSchema }) });

export interface Revision {
  /** Of its ReplicaSet or ControllerRevision. A rollback gives it a new number, and leaves it this. */
  uid: string;
  number: number;
  template: Template;
}

const updatedOf = ({ kind, status }: AnyWorkload): number =>
  kind === 'DaemonSet' ? status.updatedNumberScheduled : status.updatedReplicas;

/** Those of a StatefulSet's pods that are below its partition keep their revision. */
const dueOf = (workload: AnyWorkload): number =>
  Math.max(0, replicasOf(workload).wanted - workload.spec.updateStrategy.rollingUpdate.partition);

export function isRollingOut(workload: AnyWorkload): boolean {
  const { kind, status } = workload;
  return (
    updatedOf(workload) < dueOf(workload) ||
    (kind === 'Deployment' && status.replicas > status.updatedReplicas)
  );
}

/** Only a Deployment says so itself. Any other kind has one if some pod is still on it. */
export function hasEarlierRevision(workload: AnyWorkload): boolean {
  return workload.kind === 'Deployment'
    ? Number(workload.metadata.annotations[REVISION]) > 1
    : isRollingOut(workload);
}

/** Nothing once it has the replicas that it wants, all available, and with `revision`, all on the latest. */
export function whyUnsettled(workload: AnyWorkload, { revision }: { revision: boolean }): string | undefined {
  const { kind, metadata: own, status } = workload;
  const { wanted } = replicasOf(workload);
  const available = kind === 'DaemonSet' ? status.numberAvailable : status.availableReplicas;
  if (status.observedGeneration < (own.generation ?? 0)) return 'its controller has yet to see the change';
  if (revision && updatedOf(workload) < dueOf(workload))
    return `${updatedOf(workload)} of ${dueOf(workload)} pods are new`;
  if (status.replicas > wanted) return `it still has ${status.replicas} pods, and wants ${wanted}`;
  return available < wanted ? `${available} of ${wanted} pods are available` : undefined;
}

/** What a controller adds to the copy that it keeps. */
function asDeclared({ $patch: _, ...template }: Template): Template {
  const { 'pod-template-hash': _hash, ...labels } = template.metadata.labels;
  return { ...template, metadata: { ...template.metadata, labels } } as Template;
}

/** The latest first. */
export async function listRevisions(
  api: KubeApi,
  { kind, namespace, name }: RolloutTarget,
): Promise<Revision[]> {
  const base = `/apis/apps/v1/namespaces/${namespace}`;
  const all =
    kind === 'Deployment'
      ? (await api.list(`${base}/replicasets`, withTemplate.extend({ metadata }))).map((set) => ({
          ...set,
          revision: Number(set.metadata.annotations[REVISION] ?? 0),
        }))
      : (
          await api.list(
            `${base}/controllerrevisions`,
            z.object({ metadata, revision: z.number(), data: z.unknown() }),
          )
        )
          .filter((one) => controllerOf(one)?.kind === kind)
          .map((one) => ({ ...one, ...withTemplate.parse(one.data) }));
  return all
    .filter((one) => controllerOf(one)?.name === name && controllerOf(one)?.kind === kind)
    .map(({ metadata: { uid }, revision, spec }) => ({
      uid,
      number: revision,
      template: asDeclared(spec.template),
    }))
    .sort((a, b) => b.number - a.number);
}

const replaced = ({ kind, name }: RolloutTarget): Refusal =>
  new Refusal(`The ${kind} ${name} has been deleted or replaced.`);

export async function readTemplate(api: KubeApi, target: RolloutTarget): Promise<Template> {
  const found = await api.get(workloadPath(target), withTemplate.extend({ metadata }));
  return found?.metadata.uid === target.uid ? found.spec.template : raise(replaced(target));
}

export const isOn = (template: Template, revision: Revision): boolean =>
  isDeepStrictEqual(template, revision.template);

export const imagesOf = ({ spec }: Template): string[] => spec.containers.map(({ image }) => image);

export const restartedAt = ({ metadata: own }: Template): string | undefined =>
  own.annotations?.[RESTARTED_AT];

/** What replacing its pods costs them. */
export function localDataOf({ spec }: Template): string[] {
  const volumes = listOf(
    z.object({ name: z.string(), emptyDir: z.unknown().optional(), ephemeral: z.unknown().optional() }),
  ).parse(spec.volumes);
  return volumes.flatMap(({ name, emptyDir, ephemeral }) => (emptyDir || ephemeral ? name : []));
}

export async function restart(api: KubeApi, target: RolloutTarget, at: string): Promise<void> {
  const patch = {
    metadata: { uid: target.uid },
    spec: { template: { metadata: { annotations: { [RESTARTED_AT]: at } } } },
  };
  await api
    .merge(workloadPath(target), patch)
    .catch((error) => raise(hasStatus(error, 404, 409) ? replaced(target) : error));
}

export async function rollBackTo(
  api: KubeApi,
  target: RolloutTarget,
  { number, template }: Revision,
): Promise<void> {
  await api.send('PATCH', workloadPath(target), {
    contentType: 'application/json-patch+json',
    summary: `the template of revision ${number}`,
    body: [
      { op: 'test', path: '/metadata/uid', value: target.uid },
      { op: 'replace', path: '/spec/template', value: template },
    ],
  });
}
