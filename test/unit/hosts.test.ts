import { expect, test } from 'vitest';
import { afterDeployment } from '../../jobs/steps/nix/deployments.ts';
import { inRolloutOrder } from '../../jobs/steps/rolling.ts';
import { parseDryActivation } from '../../src/nix/nixos.ts';

test('a dry activation tells restarts from stops', () => {
  const output = [
    'would stop the following units: microvm@a.service, microvm@gone.service',
    'would NOT stop the following changed units: microvm@kept.service',
    'would activate the configuration...',
    'would restart the following units: sshd.service',
    'would start the following units: microvm@a.service',
  ].join('\n');
  expect(parseDryActivation(output)).toEqual({
    restarts: ['sshd.service', 'microvm@a.service'],
    stops: ['microvm@gone.service'],
  });
});

test('the order is followers, the leader, workers, then the rest', () => {
  const machines = [
    ['dns', 'none'],
    ['w10', 'agent'],
    ['w2', 'agent'],
    ['m1', 'server'],
    ['m2', 'server'],
  ].map(([name, role]) => ({ name, role, node: name }));
  expect(
    inRolloutOrder(machines, { members: [{ node: 'm1', leader: true }] }).map(({ name }) => name),
  ).toEqual(['m2', 'm1', 'w2', 'w10', 'dns']);
});

test.each([
  ['', 'b', 'a', 'ba'],
  ['ba', 'c', 'b', 'cba'],
  ['ba', 'c', 'x', 'cxba'],
  ['cba', 'b', 'c', 'ba'],
  ['ba', 'b', undefined, 'ba'],
  ['edcba', 'f', 'e', 'fedcb'],
])('the history "%s", after booting %s from %s, is "%s"', (history, runner, previous, expected) => {
  const after = afterDeployment(
    [...history].map((earlier) => ({ runner: earlier })),
    { runner },
    previous,
  );
  expect(after.map((entry) => entry.runner).join('')).toBe(expected);
});
