import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { parse } from 'yaml';
import type { KubeApi } from '../../src/kube/api.ts';
import { follow } from '../../src/kube/follow.ts';
import { dropFinalizer, timestamp } from '../cluster/objects.ts';
import { type Node, type Resource, resourceSchema } from '../cluster/resources.ts';
import type { Webhook } from './webhooks.ts';

const CLOUD_INITS = '/apis/node.harvesterhci.io/v1beta1/cloudinits';
const FINALIZER = 'wrangler.cattle.io/harvester-node-cloud-init-controller';

type CloudInit = Resource<
  { matchSelector: Record<string, string>; filename: string; contents: string; paused?: boolean },
  { rollouts?: Record<string, { conditions: { status: string }[] }> }
>;
const cloudInitSchema = resourceSchema<CloudInit['spec'], CloudInit['status']>();

function isMapping(text: string): boolean {
  try {
    return parse(text)?.constructor === Object;
  } catch {
    return false;
  }
}

/** harvester-node-manager, which keeps each CloudInit's file in /oem and does nothing more. */
export class SimulatedNodeManager {
  /** How long it takes to notice a change. The old status stands meanwhile, and looks done. */
  lagMs = 800;
  #all: CloudInit[] = [];
  readonly #changedAt = new Map<string, number>();

  constructor(
    private readonly api: KubeApi,
    /** Nothing for a node that is down. */
    private readonly oemOf: (node: string) => string | undefined,
  ) {}

  readonly webhook: Webhook = {
    name: 'cloudinit.node.harvesterhci.io',
    isMutating: true,
    rule: {
      apiGroups: ['node.harvesterhci.io'],
      resources: ['cloudinits'],
      operations: ['CREATE', 'UPDATE'],
    },
    admit: async ({ name, object }) => {
      const { filename: given, contents } = (object as CloudInit).spec;
      const filename = basename(given).replace(/(?<!\.ya?ml)$/, '.yaml');
      const taken = [
        '90_custom.yaml',
        '99_settings.yaml',
        ...this.#all.flatMap(({ metadata, spec }) => (metadata.name === name ? [] : spec.filename)),
      ];
      if (taken.includes(filename)) return { code: 400, message: `filename ${filename} is taken` };
      return isMapping(contents)
        ? { patch: [{ op: 'replace', path: '/spec/filename', value: filename }] }
        : { code: 400, message: 'could not parse document as yaml' };
    },
  };

  start(signal: AbortSignal): void {
    const onChange = (all: ReadonlyMap<string, CloudInit>): void => {
      for (const { metadata, spec } of all.values())
        if (
          JSON.stringify(spec) !==
          JSON.stringify(this.#all.find((one) => one.metadata.uid === metadata.uid)?.spec)
        )
          this.#changedAt.set(metadata.uid, Date.now());
      this.#all = [...all.values()];
    };
    void follow(this.api, { path: CLOUD_INITS, schema: cloudInitSchema, signal, onChange });
  }

  async reconcile(nodes: Node[]): Promise<void> {
    const up = nodes.filter(({ metadata }) => this.oemOf(metadata.name));
    for (const one of this.#all) {
      const { metadata, spec } = one;
      const path = `${CLOUD_INITS}/${metadata.name}`;
      if (metadata.deletionTimestamp) {
        // They share one finalizer, so only the quickest node sees the deletion.
        const oem = this.oemOf(up[0]?.metadata.name ?? '');
        if (oem) rmSync(join(oem, spec.filename), { force: true });
        await dropFinalizer(this.api, path, metadata, FINALIZER);
      } else if (!metadata.finalizers.includes(FINALIZER)) {
        await this.api.merge(path, { metadata: { finalizers: [FINALIZER] } });
      } else if (!spec.paused && Date.now() - (this.#changedAt.get(metadata.uid) ?? 0) >= this.lagMs) {
        for (const node of up) await this.#sync(one, node);
      }
    }
  }

  async #sync({ metadata, spec, status }: CloudInit, { metadata: { name, labels } }: Node): Promise<void> {
    const oem = this.oemOf(name);
    if (!oem) return;
    const file = join(oem, spec.filename);
    const applies = Object.entries(spec.matchSelector).every(([key, value]) => labels[key] === value);
    mkdirSync(oem, { recursive: true });
    if (!applies) rmSync(file, { force: true });
    else if (!existsSync(file) || readFileSync(file, 'utf8') !== spec.contents)
      writeFileSync(file, spec.contents);
    const wanted = applies
      ? { Applicable: 'True', Present: 'True', OutOfSync: 'False' }
      : { Applicable: 'False', Present: 'False', OutOfSync: 'Unknown' };
    if (status.rollouts?.[name]?.conditions[0]?.status === wanted.Applicable) return;
    const conditions = Object.entries(wanted).map(([type, value]) => ({
      type,
      status: value,
      reason: `CloudInit${type}`,
      message: '',
      lastTransitionTime: timestamp(),
    }));
    await this.api.merge(`${CLOUD_INITS}/${metadata.name}/status`, {
      status: { rollouts: { [name]: { conditions } } },
    });
  }
}
