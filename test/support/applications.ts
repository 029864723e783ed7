import { afterEach, expect, onTestFinished } from 'vitest';
import { isReady, podSchema } from '../../lab/cluster/resources.ts';
import { follow } from '../../src/kube/follow.ts';

// For tests of what a run does to the applications in the namespace `default`.

const WORKERS = '--selector=!node-role.kubernetes.io/control-plane';
const POLICIES = 'validatingadmissionpolicybindings,validatingadmissionpolicies';

export const podsOf = async (lab, app) =>
  (await lab.get('pods', `--selector=app=${app}`)).items.filter(
    ({ metadata }) => !metadata.deletionTimestamp,
  );
export const readyOf = async (lab, app) => (await podsOf(lab, app)).filter(isReady).length;

/** Applies these, and waits until each pod runs. With `on`, they are all put on that node, and are free to leave it. */
export async function running(lab, manifests, on) {
  const others = on ? (await lab.names('nodes', WORKERS)).filter((name) => name !== on) : [];
  if (on) await lab.kubectl('cordon', ...others);
  await lab.apply(...manifests);
  for (const { kind, metadata, spec } of manifests.filter(({ spec }) => spec.template)) {
    const field = kind === 'Job' ? 'ready}=1' : `readyReplicas}=${spec.replicas}`;
    await lab.kubectl(
      'wait',
      `${kind}/${metadata.name}`,
      `--for=jsonpath={.status.${field}`,
      '--timeout=60s',
    );
  }
  if (on) await lab.kubectl('uncordon', ...others);
}

/** Follows the app's pods, and returns the way to ask for the fewest that served at any moment: Ready, on a machine that is on. */
export function watchServing(lab, app) {
  const stop = new AbortController();
  let [pods, fewest] = [undefined, Number.POSITIVE_INFINITY];
  const serves = (pod) =>
    isReady(pod) && !pod.metadata.deletionTimestamp && lab.fleet.machine(pod.spec.nodeName).isOn;
  const look = () => {
    if (pods) fewest = Math.min(fewest, [...pods.values()].filter(serves).length);
  };
  void follow(lab.fleet.controlPlane.api, {
    path: '/api/v1/namespaces/default/pods',
    query: { labelSelector: `app=${app}` },
    schema: podSchema,
    signal: stop.signal,
    onChange: (all) => {
      pods = all;
      look();
    },
  });
  const timer = setInterval(look, 50);
  onTestFinished(() => {
    stop.abort();
    clearInterval(timer);
  });
  return () => fewest;
}

/** New pods of the app stay at starting, as the API refuses their kubelet's report. Returns the way to let them go on. */
export async function holdNewPods(lab, app) {
  const [apiVersion, metadata] = ['admissionregistration.k8s.io/v1', { name: `hold-${app}` }];
  const rule = { apiGroups: [''], apiVersions: ['v1'], operations: ['UPDATE'], resources: ['pods/status'] };
  await lab.apply(
    {
      apiVersion,
      kind: 'ValidatingAdmissionPolicy',
      metadata,
      spec: {
        matchConstraints: { resourceRules: [rule], objectSelector: { matchLabels: { app } } },
        validations: [{ expression: 'oldObject.status.phase == object.status.phase', message: 'held' }],
      },
    },
    {
      apiVersion,
      kind: 'ValidatingAdmissionPolicyBinding',
      metadata,
      spec: { policyName: metadata.name, validationActions: ['Deny'] },
    },
  );
  const [
    {
      metadata: { name },
    },
  ] = await podsOf(lab, app);
  const probe = [
    'patch',
    'pod',
    name,
    '--subresource=status',
    '--dry-run=server',
    '--patch={"status":{"phase":"Failed"}}',
  ];
  await expect.poll(() => lab.kubectl(...probe).catch(({ message }) => message)).toContain('held');
  return () => lab.kubectl('delete', POLICIES, metadata.name);
}

/** Leaves the lab as each test found it, so that one failure doesn't cause the next. */
export function tidyAfterEach(lab) {
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail') await lab.ask(`/runs cancel ${(await lab.latestRun()).id}`);
    await lab.kubectl(
      'delete',
      `${POLICIES},pdb,deployments,statefulsets,jobs,pods`,
      '--all',
      '--wait=false',
    );
    await lab.kubectl('uncordon', WORKERS);
    await expect.poll(() => lab.names('pods')).toEqual([]);
  });
}
