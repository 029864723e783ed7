import { expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { k3s, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1)), ({ clusters }) => {
  Object.assign(clusters.lab, { gates: [], drain: false, timeouts: { boot: '6s', gate: '10s' } });
});

const booted = () => lab.link('worker-1', 'booted');

test('a rollback that fails too needs attention, and finishes on resume', async () => {
  const old = booted();
  await lab.flake.release('worker-1', 'broken');
  const run = await lab.start('/deploy worker-1');
  await run.confirm();
  await run.saw('Restarted worker-1');
  const host = lab.fleet.machine('host-a');
  const unit = 'install-microvm-worker-1.service';
  const original = host.systemd.units.get(unit);
  host.systemd.units.set(unit, { ...original, properties: () => ({ ActiveState: 'activating' }) });

  const { content } = await run.ends('needs-attention');
  expect(content).toMatch(
    /not Ready[\s\S]*Putting things back failed too[\s\S]*would undo the swap[\s\S]*\/runs resume/,
  );
  expect(booted()).not.toBe(old);
  host.systemd.units.set(unit, original);
  await lab.ask(`/runs resume ${run.id}`, 'operator');
  await run.ends('rolled-back');
  expect([booted(), (await lab.node('worker-1')).ready]).toEqual([old, true]);
});
