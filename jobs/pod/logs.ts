import { z } from 'zod';
import { Failure, messageOf, raise, UsageError } from '../../src/common/errors.ts';
import { firstFew } from '../../src/common/format.ts';
import { pickName, unknownName } from '../../src/common/names.ts';
import type { KubeApi } from '../../src/kube/api.ts';
import { crashedContainer, diagnose } from '../../src/kube/diagnosis.ts';
import { isLive, workloadOf } from '../../src/kube/drain/filters.ts';
import { chooseLog, containersOf, readPodLog } from '../../src/kube/logs.ts';
import { listNodes, listPods } from '../../src/kube/nodes.ts';
import { fullName, isTrue, type Pod } from '../../src/kube/objects.ts';
import { listNamespaces } from '../../src/kube/workloads.ts';
import { LOG_LINES, showLog } from '../steps/show-log.ts';
import { labelOf, type Selection, selection } from '../workload/selection.ts';
import type { Runbook } from '../world.ts';

const input = selection.extend({ container: z.string().optional(), current: z.boolean() });

const urgencyOf = (pod: Pod): number =>
  !isLive(pod)
    ? 3
    : crashedContainer(pod, Date.now())
      ? 0
      : pod.spec.nodeName && !isTrue(pod, 'Ready')
        ? 1
        : 2;

/** A pod by its name, or the worst of a workload's or a namespace's. A pod's name alone will do where it is unique. */
async function findPod(api: KubeApi, { namespace, name }: Selection): Promise<Pod> {
  const namespaces = await listNamespaces(api);
  if (!name && !namespaces.includes(namespace)) {
    const named = (await listPods(api)).filter(({ metadata }) => metadata.name === namespace);
    if (named.length > 1) throw new UsageError(`"${namespace}" could be ${firstFew(named.map(fullName))}.`);
    if (named[0]) return named[0];
  }
  const pods = await listPods(api, pickName('namespace', namespace, namespaces));
  const exact = pods.find(({ metadata }) => metadata.name === name);
  const own = pods.filter((pod) => !name || workloadOf(pod) === `${namespace}/${name}`);
  const names = [...new Set(pods.flatMap((pod) => [workloadOf(pod).replace(/.*\//, ''), pod.metadata.name]))];
  return (
    exact ??
    own.toSorted((a, b) => urgencyOf(a) - urgencyOf(b))[0] ??
    raise(
      name ? unknownName(`pod in ${namespace}`, name, names) : new UsageError(`${namespace} has no pods.`),
    )
  );
}

export const podLogs: Runbook<z.output<typeof input>> = {
  name: 'pod-logs',
  version: 1,
  kind: 'read',
  input,
  title: (selected) => `Logs of ${labelOf(selected)}`,

  async run(context, { container, current, ...selected }) {
    const { kube } = context.world.cluster(selected.cluster);
    const pod = await findPod(kube, selected);
    const chosen = chooseLog(
      pod,
      Date.now(),
      container && pickName('container', container, containersOf(pod)),
    );
    const source = current ? { ...chosen, isPrevious: false, hasCrashed: false } : chosen;
    const explain = async (error?: unknown): Promise<never> => {
      const { text, quote } = diagnose(pod, { now: Date.now(), nodes: await listNodes(kube) });
      if (error && isTrue(pod, 'Ready')) throw error;
      throw new Failure(`${fullName(pod)} has no log to read: it is ${text}.`, {
        details: [...(quote ? [{ quote }] : []), ...(error ? [{ details: [messageOf(error)] }] : [])],
      });
    };
    // For a pod with no node, the API answers with an empty log.
    const text = pod.spec.nodeName
      ? await readPodLog(kube, pod, source, LOG_LINES).catch(explain)
      : await explain();
    return await showLog(context, {
      above: [
        { heading: fullName(pod) },
        `The container ${source.container}${source.hasCrashed ? ', up to its last crash' : ''}:`,
      ],
      text,
      file: `${pod.metadata.name}-${source.container}.log`,
      result: { pod: fullName(pod), container: source.container, previous: source.isPrevious },
    });
  },
};
