import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { until } from '../../lab/wait.ts';
import { pause } from '../../src/common/time.ts';
import { useLab } from '../support/lab.ts';
import { k3s, server } from '../support/topologies.ts';
import { startEtcdWriter } from '../support/writer.ts';

// master-1 holds the VIP throughout, so that the API says which members have a Node.
const lab = useLab(k3s(server(1), server(2), server(3)));

const nodes = async () => (await lab.members('master-1')).map(({ node }) => node).sort();
const snapshots = () =>
  existsSync(join(lab.dir, 'state/snapshots/lab')) ? readdirSync(join(lab.dir, 'state/snapshots/lab')) : [];

/** Deletes the Node and leaves its member, as happens when someone strips the finalizer. */
async function orphan(node) {
  await lab.kubectl('patch', `node/${node}`, '--type=merge', '--patch={"metadata":{"finalizers":null}}');
  await lab.kubectl('delete', `node/${node}`);
}

describe('/etcd move-leader', () => {
  test('picks a follower, and a writer loses nothing', async () => {
    const leader = await lab.leader();
    const writer = startEtcdWriter(lab.member('master-1'));
    const run = await lab.start('/etcd move-leader', 'operator');
    await run.confirm({ user: 'operator' });
    const { content } = await run.ends('succeeded');
    await writer.finish();
    expect(await lab.leader()).not.toBe(leader);
    expect(content).toContain(`${await lab.leader()} now leads`);
  });

  test('asks again if leadership changed between the plan and the click, and takes a hex ID above 2^53', async () => {
    const members = await lab.members('master-1');
    const [target, first, second] = members.sort((a, b) =>
      BigInt(`0x${a.id}`) < BigInt(`0x${b.id}`) ? 1 : -1,
    );
    expect(BigInt(`0x${target.id}`)).toBeGreaterThan(2n ** 53n);
    await lab.makeLeader(first.node);
    const run = await lab.start(`/etcd move-leader to:${target.id}`);
    const plan = await run.prompt();
    await lab.makeLeader(second.node);

    await run.confirm({ prompt: plan });
    expect((await run.confirm()).content).toMatch(
      new RegExp(`Things have changed[\\s\\S]*From ${second.node}`),
    );
    await run.ends('succeeded');
    expect(await lab.leader()).toBe(target.node);
  });

  test('names the nearest members for an unknown one', async () => {
    expect(await lab.terminal('/etcd move-leader mastr-2')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('Nearest: master-2'),
    });
  });
});

describe('/etcd remove-member', () => {
  test('points to /node remove for a live node', async () => {
    expect((await (await lab.start('/etcd remove-member master-2')).ends('refused')).content).toContain(
      '/node remove node:master-2',
    );
  });

  test('refuses when a member freezes a second before the removal, which etcd itself would accept', async () => {
    await lab.makeLeader('master-1');
    await orphan('master-3');
    const run = await lab.start('/etcd remove-member master-3');
    await run.confirm();
    const typed = await run.prompt();
    expect(typed.content).toContain('3 voters → 2. One more failure stops the cluster.');

    lab.member('master-2').process.signal('SIGSTOP');
    await pause(1000);
    await run.confirm({ prompt: typed, typed: 'master-3' });
    const { content } = await run.ends('refused');
    expect(content).toContain('master-2 does not answer');
    expect(await lab.member('master-1').etcdctl('put', 'still', 'writable')).toContain('OK');
    lab.member('master-2').process.signal('SIGCONT');
    expect(await nodes()).toEqual(['master-1', 'master-2', 'master-3']);
    await lab.untilEtcdHealthy();
  });

  test('refuses when a member dies between the plan and the click', async () => {
    const run = await lab.start('/etcd remove-member master-3');
    const plan = await run.prompt();
    await lab.fleet.powerOff('master-2');
    await run.confirm({ prompt: plan });
    expect((await run.ends('refused')).content).toMatch(
      /majority-must-remain[\s\S]*Bring back master-2 first/,
    );
    expect(await nodes()).toHaveLength(3);
  });

  test("stops if it can't take a snapshot", async () => {
    const folder = join(lab.dir, 'state/snapshots');
    rmSync(folder, { recursive: true, force: true });
    writeFileSync(folder, 'in the way');
    const { state, stderr } = await lab.terminal('/etcd remove-member master-2');
    rmSync(folder);
    expect(state).toBe('failed');
    expect(stderr).toContain("Can't write the snapshot");
    expect(await nodes()).toHaveLength(3);
  });

  test('with one of three down, removes the dead one and no other', async () => {
    for (const live of ['master-1', 'master-3'])
      expect((await lab.terminal(`/etcd remove-member ${live}`)).state).toBe('refused');
    const { id } = (await lab.members('master-1')).find(({ node }) => node === 'master-2');
    const writer = startEtcdWriter(lab.member('master-1'));
    const run = await lab.start(`/etcd remove-member ${id.toUpperCase()}`);
    await run.confirm();
    await run.confirm({ typed: 'master-2' });
    await run.ends('succeeded');
    await writer.finish();
    expect(await nodes()).toEqual(['master-1', 'master-3']);
    expect(snapshots()).toEqual([expect.stringContaining(run.id)]);
  });

  test('removes an orphaned leader of two voters, after moving leadership, and a writer loses nothing', async () => {
    await lab.makeLeader('master-3');
    const writer = startEtcdWriter(lab.member('master-1'));
    const { state, stderr } = await lab.terminal('/etcd remove-member master-3');
    await writer.finish();
    expect(state, stderr).toBe('succeeded');
    expect(stderr).toContain("Moved etcd's leader to master-1");
    expect(await nodes()).toEqual(['master-1']);
  });
});

describe('a learner', () => {
  test('is shown as one, and never made leader', async () => {
    rmSync(join(lab.fleet.microvm('master-2').folder, 'var.img'));
    lab.fleet.machine('master-2').wipeState();
    lab.fleet.machine('master-2').powerOn();
    lab.fleet.service('master-2').start({ joins: true, staysLearner: true });
    await until('the learner', async () =>
      (await lab.ask('/etcd status')).content.includes('🟢 master-2 · learner'),
    );
    expect((await lab.terminal('/etcd move-leader master-2')).stderr).toContain('only a voter can lead');
    expect((await lab.terminal('/etcd move-leader')).state).toBe('refused');
    expect(await lab.leader()).toBe('master-1');
  });

  test('is not promoted while it is frozen, and is once it has caught up, after a snapshot', async () => {
    lab.member('master-2').process.signal('SIGSTOP');
    const frozen = await lab.terminal('/etcd promote master-2');
    lab.member('master-2').process.signal('SIGCONT');
    expect(frozen).toMatchObject({ state: 'refused', stderr: expect.stringContaining('not-caught-up') });

    const { id, state, stderr } = await lab.terminal('/etcd promote master-2');
    expect(state, stderr).toBe('succeeded');
    expect((await lab.members('master-1')).map(({ learner }) => learner)).toEqual([false, false]);
    expect(snapshots()).toContainEqual(expect.stringContaining(id));
  });
});
