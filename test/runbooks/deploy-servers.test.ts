import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), server(2), server(3), worker(1)), (config) => {
  config.clusters.lab.timeouts.gate = '60s';
});

test('/etcd status agrees with etcdctl, and matches members to Nodes', async () => {
  const { code, result } = await lab.terminal('/etcd status');
  const leader = await lab.leader();
  const expected = (await lab.members('master-1')).map(({ id, name, node }) => ({
    id,
    name,
    node,
    leader: node === leader,
    healthy: true,
  }));
  expect(code).toBe(0);
  expect(result.members).toMatchObject(expected.sort((a, b) => a.node.localeCompare(b.node)));
});

test('the etcd leader hands over before it restarts, with no election', async () => {
  const leader = await lab.leader();
  const other = leader === 'master-1' ? 'master-2' : 'master-1';
  const term = async () =>
    JSON.parse(await lab.member(other).etcdctl('endpoint', 'status', '--write-out=json'))[0].Status.raftTerm;
  const [members, termBefore] = [await lab.members(other), await term()];
  await lab.flake.release(leader, 'good');

  const run = await lab.start(`/deploy ${leader}`);
  expect((await run.confirm()).content).toContain("is etcd's leader, and hands over first");
  await run.ends('succeeded');

  expect(run.text).toMatch(
    /Moved etcd's leader[\s\S]*Cordoned[\s\S]*Restarted[\s\S]*etcd member is caught up/,
  );
  expect(await lab.leader()).not.toBe(leader);
  expect(await term()).toBe(termBefore + 1);
  expect(await lab.members(leader)).toEqual(members);
  expect(lab.link(leader, 'booted')).toBe(await lab.runnerOf(leader));
  expect(await lab.node(leader)).toMatchObject({ ready: true, cordoned: false });
});

test('a member that stops between the plan and the click turns the deploy into a refusal', async () => {
  await lab.flake.release('master-2', 'good');
  const restarts = lab.restartsOf('master-2');
  const run = await lab.start('/deploy master-2');
  const plan = await run.prompt();
  await lab.fleet.powerOff('master-1');

  await run.confirm({ prompt: plan });
  const { content } = await run.ends('refused');
  expect(content).toContain('majority-must-remain');
  expect(content).toMatch(/Bring back .*master-1/);
  expect(lab.restartsOf('master-2')).toBe(restarts);
});

test('a first server that has lost its disk is not started beside the live cluster', async () => {
  await expect.poll(() => lab.member('master-2').etcdctl('get', 'anything')).toBe('');
  rmSync(join(lab.fleet.microvm('master-1').folder, 'var.img'));
  await lab.flake.release('master-1', 'good');

  const { content } = await (await lab.start('/deploy master-1')).ends('refused');
  expect(content).toContain('would found a second cluster');
  expect(content).toContain('var.img is missing on host-a');
  expect(lab.fleet.microvm('master-1').properties().ActiveState).toBe('inactive');
});

test('/etcd status flags a member with no Node', async () => {
  await expect
    .poll(() =>
      lab.kubectl('patch', 'node/master-1', '--type=merge', '--patch={"metadata":{"finalizers":null}}'),
    )
    .toContain('patched');
  await lab.kubectl('delete', 'node/master-1');
  expect((await lab.ask('/etcd status')).content).toMatch(/master-1[^🟢]*No Node has this member/u);
});
