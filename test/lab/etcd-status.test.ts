import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { dialDirectly, parseAddress } from '../../src/common/dial.ts';
import { pause } from '../../src/common/time.ts';
import { EtcdCluster } from '../../src/etcd/cluster.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly, server } from '../support/topologies.ts';

// No API server runs in this lab, so every test here also shows the command working with Kubernetes down.
const lab = useLab(etcdOnly(server(1), server(2), server(3), server(4, { isAbsent: true })));

const direct = (_, cluster) => {
  const endpoints = [lab.member('master-1').clientUrl];
  cluster.etcd.direct = { endpoints, ca: lab.lab.pki.ca, ...lab.lab.pki.client };
  cluster.guests = {};
};

test('a viewer sees every member, and how many failures the cluster survives', async () => {
  const { content } = await lab.ask('/etcd status', 'viewer');
  for (const { id } of await lab.members('master-1')) expect(content).toContain(id);
  expect(content).toContain(`${await lab.leader()} · leader`);
  expect(content).toContain('Quorum proven');
  expect(content).toContain('survives 1 more failure');
  expect(content).toMatch(/v3\.\d+\.\d+\n[\d.]+ KiB of 2 GiB \(0%\) · lag 0/);
  expect(content).toContain("Kubernetes API didn't answer");
});

test('the certificates that it read over SSH are nowhere on its disk', () => {
  const [, keyLine] = readFileSync(lab.lab.pki.client.key, 'utf8').split('\n');
  const files = readdirSync(join(lab.dir, 'state'), { recursive: true, withFileTypes: true }).filter(
    (entry) => entry.isFile(),
  );
  expect(files.length).toBeGreaterThan(0);
  for (const file of files)
    expect(readFileSync(join(file.parentPath, file.name), 'latin1')).not.toContain(keyLine);
});

test('with certificates and one endpoint, it finds the other members directly', async () => {
  const { result } = await lab.terminal('/etcd status', { adjust: direct });
  expect(result.members.map(({ node, healthy }) => [node, healthy])).toEqual(
    [1, 2, 3].map((n) => [`master-${n}`, true]),
  );
});

test("a member whose own SSH is down is reached through a neighbour's", async () => {
  const machine = lab.fleet.machine('master-2');
  machine.isUnreachable = true;
  machine.cutConnections();
  const { content } = await lab.ask('/etcd status');
  machine.isUnreachable = false;
  expect(content).toContain('3 of 3 voters healthy');
});

test('a look that runs out of time does not cut off a later one on the same connection', async () => {
  const { ca, client } = lab.lab.pki;
  let letThrough;
  const held = new Promise((resolve) => {
    letThrough = resolve;
  });
  const address = parseAddress(lab.member('master-1').clientUrl);
  const etcd = new EtcdCluster({
    seeds: [{ via: 'slow', address, dial: (to) => held.then(() => dialDirectly(to)) }],
    credentials: async () => ({
      ca: readFileSync(ca),
      cert: readFileSync(client.cert),
      key: readFileSync(client.key),
    }),
    serverName: 'localhost',
    placement: async () => ({ hostOf: () => undefined }),
  });
  const first = etcd.observe();
  await pause(1900);
  const second = etcd.observe();
  expect((await first).members).toEqual([]);
  letThrough();
  expect((await second).members).toHaveLength(3);
  etcd.close();
});

test('it answers within 3 s with a member frozen', async () => {
  const leader = await lab.leader();
  const frozen = lab.member(leader === 'master-3' ? 'master-2' : 'master-3');
  frozen.process.signal('SIGSTOP');
  const startedAt = Date.now();
  const { content } = await lab.ask('/etcd status');
  const tookMs = Date.now() - startedAt;
  frozen.process.signal('SIGCONT');

  expect(tookMs).toBeLessThan(3000);
  expect(content).toContain(`🔴 ${frozen.node}`);
  expect(content).toContain('One more failure stops the cluster');
});

test('with the leader frozen, quorum is unproven although the others still name it', async () => {
  await lab.untilEtcdHealthy();
  const frozen = lab.member(await lab.leader());
  frozen.process.signal('SIGSTOP');
  const { content } = await lab.ask('/etcd status');
  frozen.process.signal('SIGCONT');
  expect(content).toContain('Quorum is unproven');
  await lab.untilEtcdHealthy();
});

test('a server that has founded a cluster of its own is flagged', async () => {
  lab.fleet.machine('master-4').powerOn();
  lab.fleet.service('master-4').start({ joins: false });
  await expect
    .poll(async () => (await lab.ask('/etcd status')).content)
    .toMatch(/disagree on the cluster ID.*\(master-4\)/);
  await lab.fleet.service('master-4').stop();
});

test('a wrong host key stops the login', async () => {
  const knownHosts = join(lab.dir, 'wrong_known_hosts');
  const wrongKey = readFileSync(`${lab.lab.ssh.identityFile}.pub`, 'utf8').trim();
  writeFileSync(
    knownHosts,
    readFileSync(lab.lab.ssh.knownHosts, 'utf8').replace(/ssh-ed25519 \S+/g, wrongKey),
  );
  const { code, stderr } = await lab.terminal('/etcd status', {
    adjust: (config) => Object.assign(config.ssh, { knownHosts }),
  });
  expect(code).toBe(1);
  expect(stderr).toMatch(/host key of master-1 \(SHA256:\S+\) is not the one in/);
});

test('a k3s on SQLite is told so', async () => {
  const machine = lab.fleet.machine('master-4');
  machine.wipeState();
  mkdirSync(join(machine.paths.rancher, 'k3s/server/db'), { recursive: true });
  writeFileSync(join(machine.paths.rancher, 'k3s/server/db/state.db'), '');
  const adjust = (_, cluster) =>
    Object.assign(cluster, { guests: { 'master-4': cluster.guests['master-4'] } });
  expect((await lab.terminal('/etcd status', { adjust })).result).toMatchObject({
    datastore: 'sqlite',
    members: [],
  });
  expect((await lab.terminal('/node promote master-4', { adjust })).stderr).toContain('--cluster-init');
});

test('it fails when no member answers', async () => {
  for (const n of [1, 2, 3]) await lab.fleet.service(`master-${n}`).stop();
  const { code, state, stderr } = await lab.terminal('/etcd status', { adjust: direct });
  expect([code, state]).toEqual([1, 'failed']);
  expect(stderr).toContain('connection refused');
});
