import { expect, test } from 'vitest';
import { restartVerdict, wouldRestoreQuorum } from '../../jobs/steps/disruption/verdict.ts';
import { imagesHolding } from '../../jobs/steps/nix/second-cluster.ts';
import { observed, seats } from '../support/members.ts';

const etcd = (members, extras, rest) =>
  observed(members ? seats(members, extras) : [], { stoppedNodes: [], ...rest });
const evidence = (changes) => ({
  guest: { name: 'm1', node: 'm1', host: 'a', role: 'server' },
  vm: { isStopped: false, unit: 'active/running' },
  etcd: etcd(''),
  isEtcdNode: false,
  isApiUp: true,
  configuredServers: 3,
  ...changes,
});
const agent = { name: 'm1', node: 'm1', host: 'a', role: 'agent' };

test.each([
  ['an agent', { guest: agent }, undefined],
  ['an "agent" that etcd lists', { guest: agent, etcd: etcd('healthy healthy* stopped') }, 'refused'],
  [
    'an "agent" whose Node has the etcd label, with etcd unseen',
    { guest: agent, isEtcdNode: true },
    'refused',
  ],
  ['a stopped server, with nothing else in sight', { vm: { isStopped: true }, isApiUp: false }, 'safe'],
  ['a crash-looping server', { vm: { isStopped: false, unit: 'activating/auto-restart' } }, 'safe'],
  ['a running server whose etcd port is closed', { etcd: etcd('', [], { stoppedNodes: ['m1'] }) }, 'safe'],
  ['a running server, with the API up and etcd unseen', { configuredServers: 1 }, 'refused'],
  ['one of three servers, with everything unseen', { isApiUp: false }, 'refused'],
  ['the sole server, with everything unseen', { isApiUp: false, configuredServers: 1 }, 'downtime'],
  ['a server on SQLite', { datastore: 'sqlite' }, 'downtime'],
  ['a server that is provably no member', { etcd: etcd('healthy*', [{ node: 'x', host: 'b' }]) }, 'safe'],
  [
    'a server that might be a member under another name',
    { etcd: etcd('healthy*', [{ node: 'x' }]) },
    'refused',
  ],
])('restarting %s', (_, changes, decision) => {
  expect(restartVerdict(evidence(changes))?.decision).toBe(decision);
});

test.each([
  [{ configuredServers: 1 }, true],
  [{ configuredServers: 3 }, false],
  [{ etcd: etcd('stopped no-quorum stopped', [{}, { status: {} }]) }, true],
  [{ etcd: etcd('stopped no-quorum stopped stopped stopped', [{}, { status: {} }]) }, false],
])('whether a repair restores quorum: case %#', (changes, expected) => {
  expect(wouldRestoreQuorum(evidence(changes))).toBe(expected);
});

test.each([
  [['/', '/var', '/home'], ['/var.img']],
  [['/var/lib/rancher', '/var'], ['/var/lib/rancher.img']],
  [
    ['/va', '/persist'],
    ['/va.img', '/persist.img'],
  ],
])('of the volumes %j, the data is on %j', (mountPoints, images) => {
  const volumes = mountPoints.map((mountPoint) => ({ mountPoint, image: `${mountPoint}.img` }));
  expect(imagesHolding(volumes, '/var/lib/rancher')).toEqual(images);
});
