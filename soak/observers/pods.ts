import { createInterface } from 'node:readline';
import { z } from 'zod';
import type { Lab } from '../../lab/lab.ts';
import { raise } from '../../src/common/errors.ts';
import { pause, SECOND } from '../../src/common/time.ts';
import { APPS_NAMESPACE, hostOf } from '../cluster.ts';
import type { EventOf } from '../events.ts';
import { kubectl, kubectlArgv } from '../kubectl.ts';
import type { Timeline } from '../timeline.ts';

const PODS = `/api/v1/namespaces/${APPS_NAMESPACE}/pods`;

const podSchema = z.object({
  metadata: z.object({
    name: z.string(),
    resourceVersion: z.string(),
    deletionTimestamp: z.string().optional(),
    labels: z.object({ app: z.string() }),
  }),
  spec: z.object({ nodeName: z.string().optional() }),
  status: z.object({
    conditions: z
      .array(z.object({ type: z.string(), status: z.string(), reason: z.string().optional() }))
      .default([]),
    containerStatuses: z.array(z.object({ containerID: z.string().optional() })).default([]),
  }),
});
type Pod = z.output<typeof podSchema>;

const listSchema = z.object({
  metadata: z.object({ resourceVersion: z.string() }),
  items: z.array(podSchema),
});
const changeSchema = z.discriminatedUnion('type', [
  z.object({ type: z.enum(['ADDED', 'MODIFIED', 'DELETED']), object: podSchema }),
  z.object({ type: z.literal('ERROR'), object: z.object({ code: z.number() }) }),
]);

function stateOf({ metadata, status }: Pod, isGone: boolean): EventOf<'pod'>['state'] {
  const condition = (name: string): Pod['status']['conditions'][number] | undefined =>
    status.conditions.find(({ type, status }) => type === name && status === 'True');
  if (!isGone && !metadata.deletionTimestamp) return condition('Ready') ? 'ready' : 'unready';
  // Each of Kubernetes' controllers gives its own reason. A plain delete gives none.
  const { reason = 'EvictionByEvictionAPI' } = condition('DisruptionTarget') ?? {};
  return reason === 'EvictionByEvictionAPI' ? 'evicted' : 'collected';
}

/** Records every change to the apps' pods. A watch that is cut goes on from the last change, so none is missed. */
export class PodWatch {
  readonly #known = new Map<string, Pod>();
  #version?: string;

  constructor(
    private readonly lab: Lab,
    private readonly timeline: Timeline,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await pause(SECOND / 4, signal))
      await (this.#version === undefined ? this.#list() : this.#watch(signal));
  }

  async #list(): Promise<void> {
    const json = await kubectl(this.lab, 'get', `--raw=${PODS}`).catch(() => undefined);
    if (json === undefined) return;
    const { metadata, items } = listSchema.parse(JSON.parse(json));
    const gone = [...this.#known].filter(([name]) => !items.some((pod) => pod.metadata.name === name));
    for (const pod of items) this.#note(pod, false);
    for (const [, pod] of gone) this.#note(pod, true);
    this.#version = metadata.resourceVersion;
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const argv = kubectlArgv(this.lab, 'get', `--raw=${PODS}?watch=true&resourceVersion=${this.#version}`);
    const watch = this.lab.site.processes.start('soak-watch', argv, { piped: true });
    const input = watch.child.stdout ?? raise(new Error('kubectl has no pipe'));
    const stop = (): void => watch.signal('SIGKILL');
    signal.addEventListener('abort', stop);
    for await (const line of createInterface({ input })) {
      let json: unknown;
      try {
        json = JSON.parse(line);
      } catch {
        // The connection was cut in mid-line, and the next watch sends that change again.
        break;
      }
      const change = changeSchema.parse(json);
      if (change.type !== 'ERROR') {
        this.#note(change.object, change.type === 'DELETED');
        this.#version = change.object.metadata.resourceVersion;
      } else if (change.object.code === 410) this.#version = undefined;
    }
    signal.removeEventListener('abort', stop);
    await watch.stop();
  }

  #note(pod: Pod, isGone: boolean): void {
    const { name, labels } = pod.metadata;
    const node = pod.spec.nodeName;
    if (isGone) this.#known.delete(name);
    else this.#known.set(name, pod);
    if (!node) return;
    // The lab's kubelet starts a container's ID with the machine's boot ID.
    const boot = /\/\/(.{36})/.exec(pod.status.containerStatuses[0]?.containerID ?? '')?.[1];
    const state = stateOf(pod, isGone);
    this.timeline.record({
      type: 'pod',
      app: labels.app,
      name,
      node,
      host: hostOf(this.lab, node),
      state,
      boot,
    });
  }
}
