import { once } from 'node:events';
import { readdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { pinnedTo, workload } from '../support/manifests.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), worker(2)), (config) => {
  config.clusters.lab.timeouts = { drain: '15s', boot: '6s', gate: '10s' };
});

/** A site that is down for as long as `isDown` says so. */
const site = { isDown: () => false };
const http = createServer((_, response) => response.writeHead(site.isDown() ? 503 : 200).end('all ok'));
beforeAll(() => once(http.listen(0, '127.0.0.1'), 'listening'));
afterAll(() => void http.close());

const httpGate = () => ({
  name: 'site',
  timeout: '3s',
  http: { url: `http://127.0.0.1:${http.address().port}/`, contains: 'ok' },
});
const booted = () => lab.link('worker-1', 'booted');

async function deploy(kind, adjust) {
  const old = booted();
  if (kind) await lab.flake.release('worker-1', kind);
  return {
    old,
    ...(await lab.terminal('/deploy worker-1', { adjust: adjust && ((_, cluster) => adjust(cluster)) })),
  };
}

test("a Ready Node whose CNI pod only shows its old status fails the CNI's gate", async () => {
  const { state, stderr, old } = await deploy('no-pods');
  expect(state, stderr).toBe('rolled-back');
  expect(stderr).toMatch(/kube-system\/cilium-\S+ still shows its status from before the restart/);
  expect(booted()).toBe(old);
});

test('an HTTP gate that the new runner breaks rolls it back', async () => {
  const good = booted();
  site.isDown = () => booted() !== good;
  const { state, stderr } = await deploy('good', (cluster) => cluster.gates.push(httpGate()));
  expect(state, stderr).toBe('rolled-back');
  expect(stderr).toContain('answered 503, not 200');
  expect(booted()).toBe(good);
});

test('a gate that was failing already is reported, and causes no rollback', async () => {
  site.isDown = () => true;
  const { state, stderr } = await deploy('good', (cluster) => cluster.gates.push(httpGate()));
  expect(state, stderr).toBe('succeeded');
  expect(stderr).toMatch(/Failing already[\s\S]*It was failing before, too/);
  expect(booted()).toBe(await lab.runnerOf('worker-1'));
});

test("a command gate's words stay words, and with draining off no pod is evicted", async () => {
  const marker = lab.fleet.machine('host-b').path('home/a file; $(touch pwned)');
  writeFileSync(marker, '');
  await lab.apply(workload('Deployment', 'pinned', { spec: pinnedTo('worker-1') }));
  await lab.kubectl('wait', 'deployment/pinned', '--for=condition=Available');
  const pods = await lab.podsOn('worker-1', 'default');
  const { state, stderr } = await deploy('good', (cluster) => {
    cluster.drain = false;
    cluster.gates.push({ name: 'marker', command: { on: 'host-b', run: ['test', '-e', marker] } });
  });
  expect(state, stderr).toBe('succeeded');
  expect(stderr).toMatch(/Cordon and drain: the config turns it off[\s\S]*✅ Gate "marker" passes/);
  expect(await lab.podsOn('worker-1', 'default')).toEqual(pods);
  expect(readdirSync(lab.fleet.machine('host-b').path('home'))).not.toContain('pwned');
});

test('a workload that fits only on this node gets it back before its gate', async () => {
  const { state, stderr } = await deploy('good', (cluster) =>
    cluster.gates.push({ name: 'pinned', workload: { namespace: 'default', name: 'pinned' } }),
  );
  expect(state, stderr).toBe('succeeded');
  expect(stderr).toMatch(/Uncordoned worker-1 early[\s\S]*✅ Gate "pinned" passes/);
  await lab.kubectl('delete', 'deployment/pinned', '--cascade=foreground');
});

test("someone else's cordon is left in place", async () => {
  await lab.kubectl('cordon', 'worker-1');
  expect((await deploy('good')).state).toBe('succeeded');
  expect((await lab.node('worker-1')).cordoned).toBe(true);
  await lab.kubectl('uncordon', 'worker-1');
});

test('a guest that runs this very runner but is unhealthy is offered a restart', async () => {
  lab.fleet.service('worker-1').stopKubelet();
  await expect.poll(async () => (await lab.node('worker-1')).ready).toBe(false);
  const { state, stderr, old } = await deploy();
  expect(state, stderr).toBe('succeeded');
  expect(stderr).toMatch(/Restart worker-1 on host-a\?[\s\S]*already booted, but the guest is unhealthy/);
  expect([booted(), (await lab.node('worker-1')).ready]).toEqual([old, true]);
});

test('a worker is deployed with the API down, and the plan says what is skipped', async () => {
  Object.assign(lab.fleet.controlPlane, { isVipDown: true }).cutConnections();
  const { state, stderr } = await deploy('good');
  lab.fleet.controlPlane.isVipDown = false;
  expect(state, stderr).toBe('succeeded');
  expect(stderr).toContain('The gates that ask Kubernetes: the API is down');
  expect(booted()).toBe(await lab.runnerOf('worker-1'));
  await expect
    .poll(() => lab.node('worker-1'))
    .toMatchObject({ ready: true, bootId: lab.fleet.machine('worker-1').bootId });
  await lab.kubectl('wait', 'pods', '--all', '--all-namespaces', '--for=condition=Ready');
});

async function deployBrokenRelease() {
  await lab.flake.release('worker-2', 'broken');
  return await lab.terminal('/deploy worker-2', {
    adjust: (_, cluster) => Object.assign(cluster, { gates: [], timeouts: { gate: '3s', drain: '10s' } }),
  });
}

test('a repair that does not help fails, and is not rolled back', async () => {
  lab.fleet.service('worker-2').stopKubelet();
  await expect.poll(async () => (await lab.node('worker-2')).ready).toBe(false);
  const { state, stderr } = await deployBrokenRelease();
  expect(state, stderr).toBe('failed');
  expect(stderr).toContain('still unhealthy');
  expect(lab.link('worker-2', 'booted')).toBe(await lab.runnerOf('worker-2'));
});

test('a guest that was stopped, and fails on its new release, is stopped again', async () => {
  await lab.fleet.powerOff('worker-2');
  const { state, stderr } = await deployBrokenRelease();
  expect(state, stderr).toBe('rolled-back');
  expect(lab.fleet.machine('worker-2').isOn).toBe(false);
});
