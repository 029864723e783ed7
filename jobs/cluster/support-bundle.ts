import { z } from 'zod';
import { Failure, Refusal, raise } from '../../src/common/errors.ts';
import { formatBytes, truncate } from '../../src/common/format.ts';
import { HOUR } from '../../src/common/time.ts';
import { HARVESTER } from '../../src/kube/harvester/addons.ts';
import { conditions, createdAt, metadata } from '../../src/kube/objects.ts';
import { done, skipped } from '../../src/runs/api/index.ts';
import { lookAgain } from '../steps/look-again.ts';
import type { Cluster, Runbook, Step } from '../world.ts';

const input = z.object({ cluster: z.string() });

const BUNDLES = `${HARVESTER}/namespaces/harvester-system/supportbundles`;

const bundleSchema = z.object({
  metadata,
  status: z
    .object({
      state: z.string().default('generating'),
      progress: z.number().default(0),
      filename: z.string().default(''),
      filesize: z.number().default(0),
      conditions,
    })
    .prefault({ conditions: [] }),
});
type Bundle = z.output<typeof bundleSchema>;

const getBundle = ({ kube }: Cluster, name: string): Promise<Bundle | undefined> =>
  kube.get(`${BUNDLES}/${name}`, bundleSchema);
const requireBundle = async (cluster: Cluster, name: string): Promise<Bundle> =>
  (await getBundle(cluster, name)) ?? raise(new Failure(`The bundle ${name} has expired or been deleted.`));

function steps(cluster: Cluster, name: string, description: string): Step[] {
  const { kube } = cluster;
  const body = {
    apiVersion: 'harvesterhci.io/v1beta1',
    kind: 'SupportBundle',
    metadata: { name },
    spec: { description },
  };
  const discard: Step = {
    id: 'discard',
    title: `Delete the bundle ${name}`,
    effect: 'reversible',
    async act() {
      const bundle = await getBundle(cluster, name);
      return bundle
        ? await kube
            .remove(`${BUNDLES}/${name}`, bundle.metadata.uid)
            .then(() => done(`Deleted the bundle ${name}`))
        : skipped();
    },
  };
  return [
    {
      id: 'create',
      title: `Ask for the bundle ${name}`,
      effect: 'reversible',
      act: () => kube.create(BUNDLES, body).then(() => done(`Asked for the bundle ${name}`)),
      undo: [discard],
    },
    {
      id: 'wait',
      title: 'Collect the logs',
      effect: 'read',
      async act() {
        const bundle = await requireBundle(cluster, name);
        const { state, progress } = bundle.status;
        return state === 'generating'
          ? lookAgain(`Collected ${progress}%`, { since: createdAt(bundle), limitMs: HOUR })
          : skipped();
      },
    },
  ];
}

export const clusterSupportBundle: Runbook<z.output<typeof input>> = {
  name: 'cluster-support-bundle',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input,
  title: () => 'Make a support bundle',

  async run(run, given) {
    const [cluster, name] = [run.world.cluster(given.cluster), `slipway-${run.runId}`];
    await run.phase<null>({
      id: 'bundle',
      async observe() {
        const all =
          (await cluster.kube.listIfServed(BUNDLES, bundleSchema)) ??
          raise(new Refusal(`${cluster.name} is no Harvester, so it makes no support bundle.`));
        const busy = all.find(({ status }) => status.state === 'generating');
        return busy
          ? raise(new Refusal(`Harvester is still making the bundle ${busy.metadata.name}.`))
          : null;
      },
      touches: () => [{ cluster: cluster.name, object: 'support-bundle' }],
      plan: () => ({
        blocks: [
          { heading: `Make a support bundle of ${cluster.name}?` },
          'Harvester starts a pod on every node, and collects logs and resources. That takes some minutes.',
          'The bundle stays in the cluster. Look through it before you pass it on.',
        ],
        label: 'Confirm bundle',
        boundTo: null,
      }),
      steps: () => steps(cluster, name, `Asked for by ${run.requester.name}, in Slipway's run ${run.runId}`),
    });
    const { state, filename, filesize, conditions: all } = (await requireBundle(cluster, name)).status;
    const reason = all.findLast(({ message }) => message)?.message;
    if (state !== 'ready')
      throw new Failure('Harvester could not make the bundle.', {
        details: reason ? [{ quote: truncate(reason, 200) }] : [],
      });
    // Without `retain`, the first download deletes it.
    const url = `https://${cluster.kube.address.host}/v1/harvester/supportbundles/${name}/download?retain=true`;
    return {
      blocks: [
        `The support bundle is ready: ${formatBytes(filesize)}.`,
        "Log in to Harvester's UI, and open this within 30m:",
        { code: url },
      ],
      result: { name, filename, bytes: filesize, url },
    };
  },
};
