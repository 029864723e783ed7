import { expect, test } from 'vitest';
import { hexId } from '../../src/etcd/member-client.ts';
import { assembleView } from '../../src/etcd/view.ts';

const roster = ['a', 'b', 'c'].map((id) => ({
  id,
  name: `node-${id}-0123abcd`,
  learner: false,
  peerUrls: [],
  clientUrls: [],
}));
const answer = (id, status = {}, rest = {}) => ({
  route: id,
  members: roster,
  readSucceeded: true,
  refused: false,
  status: { id, clusterId: '1', leaderId: 'a', raftIndex: 5000, appliedIndex: 5000, alarms: [], ...status },
  ...rest,
});
const silence = (id, rest) => ({ route: id, expectedId: id, readSucceeded: false, refused: false, ...rest });
const view = (third, nodes) =>
  assembleView([answer('a'), answer('b'), third], { nodes, hostOf: () => undefined });

test.each([
  ['healthy', answer('c', { appliedIndex: 4990 })],
  ['lagging', answer('c', { appliedIndex: 100 })],
  ['no-quorum', answer('c', {}, { readSucceeded: false })],
  ['stopped', silence('c', { refused: true })],
  ['unknown', silence('c', { problem: 'no answer in time' })],
])('a member is seen as %s', (condition, probe) => {
  expect(view(probe).members.map((member) => member.condition)).toEqual(['healthy', 'healthy', condition]);
});

test.each([
  ['the leader', answer('c', { leaderId: 'c' })],
  ['the cluster ID', answer('c', { clusterId: '2' })],
  ['who the members are', answer('c', {}, { members: roster.slice(1) })],
])('a disagreement on %s is flagged', (topic, probe) => {
  expect(view(probe).disagreements).toEqual([expect.stringContaining(`disagree on ${topic}`)]);
});

test('a member that knows of no leader contradicts nobody', () => {
  expect(view(answer('c', { leaderId: undefined }, { readSucceeded: false })).disagreements).toEqual([]);
});

test('a Node stands for the member that its annotation names, not for an older namesake', () => {
  const nodes = [
    { name: 'renamed', memberName: 'node-a-0123abcd' },
    { name: 'node-b' },
    { name: 'node-c', memberName: 'node-c-ffffffff' },
  ];
  expect(view(answer('c'), nodes).members.map(({ node, hasNode }) => [node, hasNode])).toEqual([
    ['node-b', true],
    ['node-c', false],
    ['renamed', true],
  ]);
});

test('an ID above 2^53 keeps every digit', () => {
  expect(hexId('18446744073709551615')).toBe('ffffffffffffffff');
});

test('a witness is still one while the API gives no answer', () => {
  const { members } = assembleView(
    ['a', 'b', 'c'].map((id) => answer(id)),
    { knownWitnesses: ['node-c'], hostOf: () => undefined },
  );
  expect(members.map(({ witness, hasNode }) => [witness, hasNode])).toEqual([
    [false, undefined],
    [false, undefined],
    [true, undefined],
  ]);
});
