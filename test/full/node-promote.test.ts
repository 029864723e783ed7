import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { useLab } from '../support/lab.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';

const votersOf = async (lab, via) =>
  (await lab.members(via)).flatMap(({ node, learner }) => (learner ? [] : node)).sort();
const refusal = async (lab, command) => (await (await lab.start(command)).ends('refused')).content;

async function promote(lab, node, { clears = false } = {}) {
  const run = await lab.start(`/node promote ${node}`);
  const plan = await run.confirm();
  const consent = clears ? await run.confirm({ typed: node }) : undefined;
  await run.ends('succeeded');
  expect((await lab.get('node', node)).metadata.labels['node-role.kubernetes.io/etcd']).toBe('true');
  expect(await lab.node(node)).toMatchObject({ ready: true, cordoned: false });
  return { run, plan: plan.content, consent: consent?.content };
}

describe.each(['k3s', 'rke2'])("from %s's installer", (distribution) => {
  const lab = useLab({
    distribution,
    nodes: [metal('pi-1', 'server'), metal('pi-2', 'agent', { wasServer: true }), metal('pi-3', 'agent')],
  });
  const config = (node) => lab.fleet.machine(node).path('etc/rancher', distribution);

  test('a config that would reset the cluster is refused', async () => {
    mkdirSync(config('pi-2'), { recursive: true });
    writeFileSync(`${config('pi-2')}/config.yaml`, 'cluster-reset: true\n');
    expect(await refusal(lab, '/node promote pi-2')).toContain('would found a second cluster');
    writeFileSync(`${config('pi-2')}/config.yaml`, 'cluster-cidr: 10.9.0.0/16\n');
  });

  test("a former server joins with a live server's token and settings, and the token is seen nowhere", async () => {
    const { run, plan } = await promote(lab, 'pi-2', { clears: true });
    expect(plan).toMatch(/1 voter → 2[\s\S]*cluster-cidr/);
    expect(await votersOf(lab, 'pi-1')).toEqual(['pi-1', 'pi-2']);
    expect(await lab.member('pi-2').etcdctl('get', 'life')).toBe('');
    expect(
      existsSync(
        `${lab.fleet.machine('pi-2').paths.rancher}/${distribution}/slipway-aside-${run.id}/server/db/etcd/member`,
      ),
    ).toBe(true);
    expect(statSync(`${config('pi-2')}/server-token`).mode & 0o777).toBe(0o600);

    const secret = lab.fleet.service('pi-1').joinToken.split(':').at(-1);
    const places = [
      `${lab.dir}/state`,
      `${lab.dir}/logs`,
      ...['var/lib/slipway-changes', 'home'].map((path) => lab.fleet.machine('pi-2').path(path)),
    ];
    expect(() => execFileSync('grep', ['-rqsF', '-D', 'skip', secret, ...places])).toThrow(
      expect.objectContaining({ status: 1 }),
    );
    expect(JSON.stringify([lab.discord.rest.requests, lab.fleet.machine('pi-2').history])).not.toContain(
      secret,
    );
    expect((await (await lab.start('/node promote pi-2')).ends('succeeded')).content).toContain(
      'a voter already',
    );
  });

  test('a plain agent needs no typed confirmation, is a server after a reboot, and can be removed cleanly', async () => {
    await promote(lab, 'pi-3');
    await lab.fleet.hardware('pi-3').reboot();
    await lab.untilEtcdHealthy('pi-1');
    expect(await votersOf(lab, 'pi-1')).toEqual(['pi-1', 'pi-2', 'pi-3']);
    await until('the Node', async () => (await lab.node('pi-3')).bootId === lab.fleet.machine('pi-3').bootId);
    expect(await lab.terminal('/node remove pi-3')).toMatchObject({ state: 'succeeded' });
    expect(existsSync(lab.fleet.machine('pi-3').paths.rancher)).toBe(false);
    expect(await refusal(lab, '/node promote pi-3')).toMatch(/has no \S+ service/);
  });
});

describe('on NixOS', () => {
  const lab = useLab(
    k3s(server(1), server(2), server(3), worker(1), metal('pi-1', 'agent', { isNixos: true })),
  );

  test('the flake must make it a server that joins another', async () => {
    expect(await refusal(lab, '/node promote worker-1')).toContain('In the flake, worker-1 is an agent');
    await lab.flake.release('worker-1', 'good', { role: 'server', joins: false });
    expect(await refusal(lab, '/node promote worker-1')).toContain('would found a second cluster');
    expect(lab.restartsOf('worker-1')).toBe(0);
  });

  test('a voter that is down keeps its data, and nobody else joins meanwhile', async () => {
    const before = readFileSync(`${lab.member('master-3').dataDir}/name`, 'utf8');
    await lab.fleet.service('master-3').stop();
    for (const node of ['master-1', 'master-2']) await until('a leader', () => lab.member(node).isHealthy());
    await until('the API', () => lab.node('master-1'));
    expect(await refusal(lab, '/node promote master-3')).toContain('a voter that is down');
    expect(await refusal(lab, '/node promote worker-1')).toContain('master-3 is stopped');
    expect(readFileSync(`${lab.member('master-3').dataDir}/name`, 'utf8')).toBe(before);
  });

  test('a server that has lost its data has its old member removed, and joins as a new one', async () => {
    const old = (await lab.members('master-1')).find(({ node }) => node === 'master-3');
    lab.fleet.machine('master-3').wipeState();
    await until('its Node to be NotReady', async () => !(await lab.node('master-3')).ready);
    const { consent } = await promote(lab, 'master-3', { clears: true });
    expect(consent).toContain(`remove its old etcd member ${old.id}`);
    expect(await votersOf(lab, 'master-1')).toEqual(['master-1', 'master-2', 'master-3']);
    expect(await lab.members('master-1')).not.toContainEqual(old);
  });

  test('a removed guest is booted, cleared and brought back', async () => {
    expect(await lab.terminal('/node remove master-3')).toMatchObject({ state: 'succeeded' });
    const { plan } = await promote(lab, 'master-3', { clears: true });
    expect(plan).toContain('This brings it back');
    expect(await votersOf(lab, 'master-1')).toEqual(['master-1', 'master-2', 'master-3']);
    expect(readdirSync(`${lab.dir}/state/removed/lab`)).toEqual([]);
  });

  test('a cancel at the typed confirmation leaves bare metal the agent that it was, with its old state', async () => {
    const stale = lab.fleet.machine('pi-1').path('var/lib/rancher/k3s/server/tls');
    mkdirSync(stale, { recursive: true });
    const before = lab.systemOf('pi-1');
    await lab.flake.release('pi-1', 'good', { role: 'server' });
    const run = await lab.start('/node promote pi-1');
    await run.confirm();
    const consent = await run.prompt();
    expect(lab.fleet.service('pi-1').isRunning).toBe(false);
    await run.press(consent, 'Cancel');
    await run.ends('cancelled');
    expect(lab.systemOf('pi-1')).toEqual(before);
    expect(lab.fleet.service('pi-1')).toMatchObject({ isRunning: true, role: 'agent' });
    expect(existsSync(stale)).toBe(true);
    expect(await lab.members('master-1')).toHaveLength(3);
    expect((await lab.node('pi-1')).cordoned).toBe(false);
  });

  test('an agent guest is deployed as a server, and no rollback can undo that', async () => {
    await lab.flake.release('worker-1', 'good', { joins: true });
    await promote(lab, 'worker-1');
    expect(await votersOf(lab, 'master-1')).toContain('worker-1');
    expect(await refusal(lab, '/guest rollback worker-1')).toContain('no earlier runner');
  });

  test('a learner that joined by itself is followed until it votes, and is not restarted', async () => {
    const service = lab.fleet.service('master-3');
    const idOf = async () => (await lab.members('master-1')).find(({ node }) => node === 'master-3')?.id;
    await lab.makeLeader('master-1');
    const old = await idOf();
    await service.stop();
    await until('its removal', () => lab.member('master-1').etcdctl('member', 'remove', old));
    rmSync(service.member.dataDir, { recursive: true });
    service.start({ joins: true, staysLearner: true });
    const id = await until('its learner', idOf);
    await until('it to answer', () => service.member.etcdctl('endpoint', 'status'));
    const restarts = lab.restartsOf('master-3');

    const run = await lab.start('/node promote master-3');
    await run.saw(`joined etcd as ${id}, a learner`);
    await service.member.promote(id, lab.member('master-1'));
    service.stopKubelet();
    service.start({ joins: true });
    expect((await run.ends('succeeded')).content).toContain('caught-up voter');
    expect(await votersOf(lab, 'master-1')).toContain('master-3');
    expect(lab.restartsOf('master-3')).toBe(restarts);
  });
});
