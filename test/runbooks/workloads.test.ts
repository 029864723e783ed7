import { beforeAll, expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { namespace, workload } from '../support/manifests.ts';
import { k3s, metal } from '../support/topologies.ts';

const lab = useLab(k3s(metal('pi-1', 'server')));

const replicas = async () =>
  Object.fromEntries(
    (await lab.get('deployments,statefulsets', '--namespace=apps')).items.map(({ metadata, spec }) => [
      metadata.name,
      spec.replicas,
    ]),
  );
const scale = (name, to) => lab.kubectl('scale', name, '--namespace=apps', `--replicas=${to}`);

async function play(command) {
  const run = await lab.start(command, 'operator');
  const plan = await run.confirm({ user: 'operator' });
  return { plan: plan.content, end: (await run.ends('succeeded')).content };
}

beforeAll(async () => {
  const web = workload('Deployment', 'web', { namespace: 'apps', replicas: 3 });
  web.metadata.labels = { 'kustomize.toolkit.fluxcd.io/name': 'apps' };
  await lab.apply(
    namespace('apps'),
    web,
    workload('StatefulSet', 'db', { namespace: 'apps', replicas: 2 }),
    workload('Deployment', 'idle', { namespace: 'apps', replicas: 0 }),
  );
  await lab.kubectl('autoscale', 'statefulset/db', '--namespace=apps', '--max=4');
});

test('a pause warns of what would undo it, a second one keeps the record, and a new bot resumes from it', async () => {
  await play('/workload pause Apps Web');
  expect(await replicas()).toEqual({ web: 0, db: 2, idle: 0 });
  expect((await play('/workload pause apps')).plan).toMatch(/db: the autoscaler db/);
  expect(await lab.names('pods', '--namespace=apps')).toEqual([]);

  await lab.restartBot();
  await play('/workload resume apps');
  expect(await replicas()).toEqual({ web: 3, db: 2, idle: 0 });
  expect(await lab.names('pods', '--namespace=apps')).toHaveLength(5);
  expect((await (await lab.start('/workload resume apps')).ends('succeeded')).content).toContain(
    'Nothing to do',
  );
});

test('a workload that somebody has scaled since is left as it is', async () => {
  expect((await play('/workload pause apps web')).plan).toContain("Flux's Kustomization apps");
  await scale('deployment/web', 1);
  expect((await play('/workload resume apps')).end).toContain('web is at 1 already');
  expect((await replicas()).web).toBe(1);
});

test('a pause that something undoes at once fails, and puts the other workloads back', async () => {
  const hold = (finalizers) =>
    lab.kubectl(
      'patch',
      'pod/db-1',
      '--namespace=apps',
      '--type=merge',
      `--patch=${JSON.stringify({ metadata: { finalizers } })}`,
    );
  await hold(['lab/slow']);
  const run = await lab.start('/workload pause apps', 'operator');
  await run.confirm({ user: 'operator' });
  await expect.poll(replicas).toMatchObject({ web: 0, db: 0 });
  await scale('deployment/web', 1);
  expect((await run.ends('rolled-back')).content).toContain('Something has scaled web up again');
  await hold(null);
  expect(await replicas()).toEqual({ web: 1, db: 2, idle: 0 });
});

test('it refuses to scale away volumes, and names the nearest for a wrong name', async () => {
  const policy = '{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}}';
  await lab.kubectl('patch', 'statefulset/db', '--namespace=apps', `--patch=${policy}`);
  const refusal = async (command) => (await (await lab.start(command)).ends('refused')).content;
  expect(await refusal('/workload pause apps')).toContain('would delete its volumes');
  expect(await refusal('/workload pause aps')).toContain('Nearest: apps');
  expect(await refusal('/workload pause apps wbe')).toContain('Nearest: ');
  expect((await lab.ask('/workload pause ../nodes')).content).toContain('namespace must be');
  expect(await replicas()).toEqual({ web: 1, db: 2, idle: 0 });
});
