import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { removalOf } from '../../../src/state/removals.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import { bootsOf, callsTo } from '../../support/scenario-kinds.ts';
import { k3s, metal, server, worker } from '../../support/topologies.ts';

describe('a cluster on 1.34', () => {
  const lab = useLab(k3s(server(1), worker(2), worker(3), metal('tin', 'agent', { isNixos: true })));
  const release = (name, version, rest) => lab.flake.release(name, 'good', { k3s: version, ...rest });
  const refusalOf = async (command) => (await lab.refusalOf(`${command} dry-run:true`)).content;

  test("the lab's release takes a version, and every runbook refuses a skipped minor in a dry run", async () => {
    const body = JSON.stringify({ guest: 'master-1', kind: 'good', k3s: '1.36.1' });
    expect(
      (
        await fetch(`${lab.lab.url}/lab/release`, {
          method: 'POST',
          headers: { 'content-type': 'application/json' },
          body,
        })
      ).status,
    ).toBe(200);
    for (const command of ['/deploy master-1', '/rollout', '/host switch host-a ref:main', '/cluster update'])
      expect(await refusalOf(command)).toContain(
        'from Kubernetes 1.34 to 1.36, and no minor version may be skipped',
      );
    await release('master-1', '1.33.9');
    expect(labelsOf(await lab.refusalOf('/deploy master-1'))).toContain('Restore a snapshot');
    await release('master-1', '1.34.1');
  });

  test('no agent leads the servers: not a guest, one that is only re-pointed, nor a machine', async () => {
    await release('worker-2', '1.35.0');
    await release('worker-3', '1.35.0', { restartIfChanged: false });
    await release('tin', '1.35.0');
    for (const command of [
      '/deploy worker-2',
      '/host switch host-b ref:main',
      '/host switch host-c ref:main',
      '/host switch tin',
    ])
      expect(await refusalOf(command)).toContain('an agent may not lead the servers');
  });

  test('a promotion may not bring an older server', async () => {
    await release('worker-2', '1.33.9', { role: 'server' });
    await release('tin', '1.33.9', { role: 'server' });
    for (const machine of ['worker-2', 'tin'])
      expect(await refusalOf(`/node promote ${machine}`)).toContain("a server can't go back a minor");
    await release('tin', '1.35.0', { role: 'agent' });
  });

  test("a version that can't be read is a warning", async () => {
    await release('worker-2', 'unstable', { role: 'agent' });
    expect((await lab.carryOut('/deploy worker-2 dry-run:true')).content).toContain(
      "can't read the Kubernetes version of worker-2",
    );
    await release('worker-2', '1.35.0');
  });

  test('a switch may not leave a server to change its minor at its next crash', async () => {
    await release('master-1', '1.35.0', { restartIfChanged: false });
    expect(await refusalOf('/host switch host-a ref:main')).toContain('with no snapshot and no gates');
    await release('master-1', '1.35.0', { restartIfChanged: true });
  });

  test('a rollout does not bring back a guest that was removed while its plan waited', async () => {
    const removal = removalOf({ stateDir: join(lab.dir, 'state') }, 'lab', 'worker-3');
    onTestFinished(() => removal.remove());
    const run = await lab.start('/rollout');
    const prompt = await run.prompt();
    await removal.write({ by: 'admin2', at: new Date().toISOString(), run: 'abc' });
    await run.confirm({ prompt, typed: 'lab' });
    expect((await run.ends('refused')).content).toContain('this run would bring it back');
  });

  test('a rollout counts on the servers that come first, and a switch of their host is a reboot', async () => {
    await release('master-1', '1.35.0');
    expect((await lab.carryOut('/rollout dry-run:true')).content).toContain('Roll out 3 guests?');
    expect((await lab.carryOut('/host switch host-a ref:main dry-run:true')).content).toMatch(
      /Reboot host-a into[\s\S]*could revert by itself/,
    );
  });

  test('a server that fails on a new minor is not rolled back unasked, and has a snapshot from before', async () => {
    await lab.flake.release('master-1', 'broken');
    const before = bootsOf(lab, 'master-1');
    const run = await lab.start('/deploy master-1');
    expect((await run.confirm({ typed: 'master-1' })).content).toContain(
      'If a gate fails, it stays cordoned',
    );
    const question = await run.prompt();
    expect(question.content).toContain('on a new minor version of Kubernetes, so it is not rolled back');
    await run.press(question, 'Leave it cordoned');
    await run.ends('cancelled');
    expect([bootsOf(lab, 'master-1') - before, (await lab.node('master-1')).cordoned]).toEqual([1, true]);
    expect(readdirSync(join(lab.dir, 'state/snapshots/lab'))).toEqual([expect.stringContaining(run.id)]);

    // No guard blocks a repair.
    const back = await lab.start('/guest rollback master-1');
    expect((await back.confirm({ typed: 'master-1' })).content).toContain('is unwell, so it may go back');
    await back.ends('succeeded');
    await lab.kubectl('uncordon', 'master-1');
  });

  test('an update takes in a machine that is a Node, and a guest that its host leaves alone', {
    timeout: 400_000,
  }, async () => {
    await release('master-1', '1.35.0');
    const { code, result, stderr } = await lab.terminal('/cluster update');
    expect([code, result], stderr).toMatchObject([
      0,
      { guests: ['master-1', 'worker-2', 'worker-3'], rebooted: ['host-a'] },
    ]);
    expect(stderr).not.toContain('🔁');
    expect((await lab.get('nodes')).items.map(({ status }) => status.nodeInfo.kubeletVersion)).toEqual(
      Array(4).fill('v1.35.0+k3s1'),
    );
    expect([lab.restartsOf('worker-3'), callsTo(lab, 'tin', /^systemctl reboot/).length]).toEqual([1, 0]);
  });
});

describe('a cluster on 1.33, whose etcd is older than 3.5.26', () => {
  const lab = useLab({ ...k3s(server(1)), k3s: '1.33.5' });

  test('may take a patch release, and not etcd 3.6', async () => {
    await lab.flake.release('master-1', 'good', { k3s: '1.34.1' });
    expect((await lab.refusalOf('/deploy master-1')).content).toContain('etcd 3.5.26 or later');
    await lab.flake.release('master-1', 'good', { k3s: '1.33.7' });
    expect((await lab.carryOut('/deploy master-1 dry-run:true')).content).toContain('k3s 1.33.5 → 1.33.7');
  });
});
