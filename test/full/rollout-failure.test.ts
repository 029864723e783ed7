import { expect, test } from 'vitest';
import { profileNamed } from '../../lab/topology.ts';
import { useLab } from '../support/lab.ts';

const lab = useLab(profileNamed('k3s'));

const ALL = ['master', 'worker'].flatMap((role) => [1, 2, 3].map((n) => `${role}-${n}`));
const booted = () => ALL.map((guest) => lab.link(guest, 'booted'));

test('a broken fourth guest is rolled back, the last two are untouched, and the first three can follow it', {
  timeout: 500_000,
}, async () => {
  const [before, images] = [booted(), ALL.map((guest) => lab.images(guest))];
  for (const guest of ALL) await lab.flake.release(guest, guest === 'worker-1' ? 'broken' : 'good');
  const run = await lab.start('/rollout');
  await run.confirm();
  for (const guest of ['master-1', 'master-2', 'master-3', 'worker-1']) await run.saw(`Restarted ${guest}`);

  const offer = await run.prompt();
  expect(offer.content).toMatch(/Roll back the earlier guests\?[\s\S]*worker-1 is not Ready/);
  expect(booted()).toEqual([...(await lab.flake.build(ALL.slice(0, 3))), ...before.slice(3)]);
  await run.confirm({ prompt: offer });
  const { content } = await run.ends('rolled-back');

  expect(content).toContain('↩️ worker-1: put back\n▫️ worker-2: not touched\n▫️ worker-3: not touched');
  expect(booted()).toEqual(before);
  expect(ALL.map((guest) => lab.restartsOf(guest))).toEqual([2, 2, 2, 2, 0, 0]);
  expect(ALL.map((guest) => lab.images(guest))).toEqual(images);
});
