import { describe, expect, test } from 'vitest';
import { crashShop } from '../../../lab/cluster/workloads.ts';
import { until } from '../../../lab/wait.ts';
import { podsOf, running } from '../../support/applications.ts';
import { useLab } from '../../support/lab.ts';
import { pinnedTo, workload } from '../../support/manifests.ts';
import { expectOneScreen, filesOf, isPrivate, labelsOf } from '../../support/messages.ts';
import { harvester, k3s, metal, server, worker } from '../../support/topologies.ts';

const alertOn = (lab, text) =>
  until(`an alert on "${text}"`, () => lab.alerts.find(({ content }) => content.includes(text)));

describe('on k3s', () => {
  const lab = useLab(k3s(server(1), worker(2), worker(3)), (config) => {
    config.clusters.lab.timeouts.gate = '15s';
  });
  const web = () => lab.get('deployment/web', '--namespace=shop');

  test('a revision that crashes is found, explained and rolled back', async () => {
    const before = (await web()).spec.template;
    await crashShop(lab.fleet.controlPlane.api, 'revision');
    const alert = await alertOn(lab, 'shop/web is in a crash loop');
    expect(labelsOf(alert).slice(0, 3)).toEqual([
      'Logs of shop/web',
      'Roll back shop/web',
      'Status of shop/web',
    ]);
    expect((await lab.ask('/workload status shop', 'viewer')).shown).toMatch(
      /in CrashLoopBackOff: the container web exits with 1[\s\S]*A rollout is under way/,
    );
    expect((await lab.press(alert, 'Logs of shop/web')).shown).toContain('DATABASE_URL is not set');
    const firstOf = async (command, values, option) =>
      (await lab.discord.autocomplete('admin', command, values, option)).choices[0];
    await expect.poll(() => firstOf('workload status', {}, 'namespace')).toMatchObject({ value: 'shop' });
    await expect
      .poll(async () => (await firstOf('pod logs', { namespace: 'shop' }, 'name')).name)
      .toMatch(/^🔴 web-/);

    const run = lab.runIn(await lab.press(alert, 'Roll back shop/web'));
    await run.confirm();
    await run.ends('succeeded');
    const { spec, status } = await web();
    expect(spec.template).toEqual(before);
    expect(status).toMatchObject({ replicas: 6, readyReplicas: 6, updatedReplicas: 6 });
    await alertOn(lab, 'shop/web no longer crashes');
  });

  test("a pod's log is for operators, redacted, and shown only to whoever asked", async () => {
    const annotations = { 'lab/crash': 'DB_PASSWORD=hunter2hunter2\npanic: @everyone ``` no route' };
    await lab.apply(workload('Deployment', 'api', { annotations }));
    await expect.poll(async () => (await podsOf(lab, 'api'))[0]?.status.containerStatuses).toBeDefined();
    expect((await lab.ask('/pod logs default/api', 'viewer')).content).toContain('needs the operator role');

    const answer = await lab.ask('/pod logs default/api', 'operator');
    const [file] = filesOf(lab.discord, answer);
    expect([isPrivate(answer), answer.mention_everyone]).toEqual([true, false]);
    expect(answer.shown).toMatch(/up to its last crash[\s\S]*no route/);
    expectOneScreen({ content: answer.shown });
    expect(file).toMatch(/^app is listening[\s\S]*DB_PASSWORD=/);
    expect(JSON.stringify([file, lab.discord.messages.all, await lab.audit()])).not.toContain('hunter2');
    expect((await lab.ask('/pod logs default apj')).content).toMatch(/Nearest: api,/);
    await lab.kubectl('delete', 'deployment/api');
  });

  test("a node's log is private too, and a guest that is off has its console", async () => {
    expect((await lab.ask('/node logs worker-2', 'viewer')).content).toContain('needs the operator role');
    const answer = await lab.ask('/node logs worker-2', 'operator');
    expect([isPrivate(answer), answer.attachments[0].filename]).toEqual([true, 'worker-2-k3s.log']);
    await lab.fleet.powerOff('worker-2');
    expect((await lab.ask('/node logs worker-2')).shown).toContain(
      "worker-2 doesn't answer, so this is from host-b",
    );
    expect((await lab.terminal('/host start host-b')).result.started).toEqual(['worker-2']);
  });

  test("a scaling that can't get there says why, in the scheduler's words", async () => {
    await lab.apply(workload('Deployment', 'nowhere', { replicas: 0, spec: pinnedTo('worker-9') }));
    const run = await lab.start('/workload scale default nowhere 2');
    await run.confirm();
    expect((await run.ends('failed')).shown).toMatch(
      /2 pods are Pending, with no node to run on\.\n> .*didn't match/,
    );
    await lab.kubectl('delete', 'deployment/nowhere');
  });

  test.each(['restart default synced', 'scale default synced 3', 'rollback default synced'])(
    '/workload %s warns that Flux would undo it',
    async (command) => {
      const manifest = workload('Deployment', 'synced', { annotations: { command } });
      manifest.metadata.labels = { 'kustomize.toolkit.fluxcd.io/name': 'apps' };
      await running(lab, [manifest]);
      expect((await lab.terminal(`/workload ${command} dry-run`)).result.plan).toMatch(
        /This may not last:\n.*Flux's Kustomization apps/,
      );
    },
  );

  test("a StatefulSet's rollback replaces the pod that is stuck", async () => {
    await running(lab, [workload('StatefulSet', 'db', { replicas: 2 })]);
    await lab.apply(workload('StatefulSet', 'db', { replicas: 2, annotations: { 'lab/crash': 'panic' } }));
    await expect
      .poll(async () => (await lab.ask('/workload status default db')).shown)
      .toContain('CrashLoopBackOff');
    expect(await lab.terminal('/workload rollback default db')).toMatchObject({ state: 'succeeded' });
    expect((await lab.get('statefulset/db')).status.readyReplicas).toBe(2);
  });
});

describe('on Harvester', () => {
  const lab = useLab(
    harvester(metal('harv-1', 'server'), metal('harv-2', 'agent'), metal('harv-3', 'agent')),
  );

  test('a VM that a forced drain has halted is a problem, with a button that starts it', async () => {
    await lab.addVm({ name: 'gpu', on: 'harv-3', pinnedBy: 'HostDeviceNotLiveMigratable' });
    const drain = await lab.start('/node drain harv-3 force:true');
    await until('the drain to end', () => drain.confirmWhatIsAsked('harv-3'));
    await drain.ends('succeeded');
    expect(await lab.vm('gpu')).toBeUndefined();
    expect((await lab.terminal('/cluster health')).result.healthy).toBe(false);
    for (const command of ['/cluster health', '/node list'])
      expect((await lab.ask(command)).shown).toContain('The VM default/gpu is off');

    const run = lab.runIn(
      await lab.press(await alertOn(lab, 'The VM default/gpu is off'), 'Start default/gpu'),
    );
    await run.confirm();
    await run.ends('succeeded');
    expect((await lab.get('vmi/gpu')).status.phase).toBe('Running');
    expect((await lab.terminal('/node uncordon harv-3')).state).toBe('succeeded');
  });

  test("a VM on a dead node is told under that node's alert", async () => {
    await lab.addVm({ name: 'mail', on: 'harv-2' });
    await lab.fleet.powerOff('harv-2');
    const alert = await alertOn(lab, 'harv-2 is down');
    await expect.poll(() => alert.content).toContain('The VM default/mail is down');
    await expect.poll(() => lab.kubectl('get', 'events')).toMatch(/NodeNotReady +pod\/virt-launcher-mail/);
    const { shown } = await lab.ask('/cluster health');
    expect(shown).toMatch(/🔴 harv-2 is down[\s\S]*default\/mail is down/);
    expect(shown).not.toContain('NodeNotReady');
    expect(lab.notices.filter((text) => text.includes('mail'))).toHaveLength(1);
  });
});
