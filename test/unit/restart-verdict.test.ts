import { expect, test } from 'vitest';
import { restartVerdict, verdictsFor, wouldRestoreQuorum } from '../../jobs/steps/disruption/verdict.ts';
import { imagesHolding } from '../../jobs/steps/nix/second-cluster.ts';
import { observed, seats } from '../support/members.ts';

const etcd = (members, extras, rest) =>
  observed(members ? seats(members, extras) : [], { stoppedNodes: [], ...rest });
const evidence = (changes) => ({
  machine: { name: 'm1', node: 'm1', host: 'a', role: 'server' },
  vm: { isStopped: false, unit: 'active/running' },
  etcd: etcd(''),
  isEtcdNode: false,
  isApiUp: true,
  configuredServers: 3,
  ...changes,
});
const agent = { name: 'm1', node: 'm1', host: 'a', role: 'agent' };

test.each([
  ['an agent', { machine: agent }, undefined],
  ['an "agent" that etcd lists', { machine: agent, etcd: etcd('healthy healthy* stopped') }, 'refused'],
  [
    'an "agent" whose Node has the etcd label, with etcd unseen',
    { machine: agent, isEtcdNode: true },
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

const answering = (conditions, rest) =>
  etcd(
    conditions,
    conditions.split(' ').map((word) => ({ status: /^(healthy|no-quorum)/.test(word) ? {} : undefined })),
    rest,
  );
const withQuorum = (conditions) => ({ etcd: answering(conditions, { quorumProven: true }) });
const withoutQuorum = (conditions) => ({
  etcd: answering(conditions, { quorumProven: false }),
  isApiUp: false,
});
const second = { machine: { name: 'm9', node: 'm9', host: 'b', role: 'server' }, datastore: 'none' };

test.each([
  [
    'restarts no voter while another is down',
    'restart',
    'failure',
    withQuorum('healthy healthy* stopped'),
    'refused',
  ],
  ['restarts a member that is stopped', 'restart', 'failure', withQuorum('stopped healthy* healthy'), 'safe'],
  [
    'restarts a silent member of a cluster that is seen to be down',
    'restart',
    'failure',
    withoutQuorum('unknown no-quorum stopped'),
    undefined,
  ],
  [
    'restarts no member in the middle of an election',
    'restart',
    'failure',
    withoutQuorum('no-quorum no-quorum stopped'),
    'refused',
  ],
  [
    'restarts no silent member while the API still answers',
    'restart',
    'failure',
    { ...withoutQuorum('unknown no-quorum unknown'), isApiUp: true },
    'refused',
  ],
  ['stops no voter of two', 'stop', 'cancel', withQuorum('healthy healthy*'), 'refused'],
  [
    'stops no second server that may be about to vote',
    'stop',
    'cancel',
    { ...second, ...withQuorum('healthy*') },
    'refused',
  ],
  [
    'stops a second server that has failed to join',
    'stop',
    'failure',
    { ...second, ...withQuorum('healthy*') },
    'safe',
  ],
  [
    'stops a fourth server that may be about to vote',
    'stop',
    'cancel',
    { ...second, ...withQuorum('healthy* healthy healthy') },
    'safe',
  ],
])('an undo %s', (_, action, cause, changes, decision) => {
  expect(verdictsFor(action, [evidence(changes)], cause)[0]?.decision).toBe(decision);
});
