import { describe, expect, test } from 'vitest';
import { describePromotion } from '../../jobs/node/promote/harvester.ts';
import { objectionToJoining, standingOf } from '../../jobs/node/promote/rules.ts';
import { startOf } from '../../src/distros/flags.ts';
import { sharedSettings } from '../../src/distros/server-flags.ts';
import { serverUnitFrom } from '../../src/distros/unit-file.ts';

describe('a member under the name of a machine that is to be promoted', () => {
  const [own, other] = [{ memberName: 'pi-0a0a0a0a' }, { memberName: 'pi-1b1b1b1b' }];
  test.each([
    ['answers', { status: {} }, { disk: other, runsAsAgent: true }, 'voter'],
    ['answers as a learner', { status: {}, learner: true }, {}, 'learner'],
    ['is silent, with its data on the disk', {}, { disk: own }, 'silent-voter'],
    ['is silent, and the disk is out of sight', {}, { runsAsAgent: true }, 'silent-voter'],
    ['is silent, and the machine has become an agent', {}, { disk: own, runsAsAgent: true }, 'old'],
    ["is silent, with another member's data on the disk", {}, { disk: other }, 'old'],
    ['is silent, with no data on the disk', {}, { disk: {} }, 'old'],
    ['is a silent learner', { learner: true }, { disk: own }, 'old'],
  ])('that %s', (_, member, signs, standing) => {
    expect(standingOf({ name: own.memberName, ...member }, signs)).toBe(standing);
  });
});

describe('joining', () => {
  const member = (node, rest) => ({ id: node, node, condition: 'healthy', learner: false, ...rest });
  const view = (members, rest) => ({ members, quorumProven: true, alarms: [], disagreements: [], ...rest });
  test.each([
    ['is allowed beside healthy voters', view([member('a'), member('b')]), undefined],
    [
      'is allowed beside its own dead member',
      view([member('a'), member('b'), member('pi', { condition: 'stopped' })]),
      undefined,
    ],
    [
      'is refused beside another dead member',
      view([member('a'), member('b'), member('c', { condition: 'unknown' })]),
      'c does not answer',
    ],
    ['is refused beside a learner', view([member('a'), member('b', { learner: true })]), 'one at a time'],
    ['is refused with no quorum', view([member('a')], { quorumProven: false }), 'no-quorum'],
    ['is refused in a split', view([member('a')], { disagreements: ['Members disagree'] }), 'split-view'],
    [
      'is refused under a CORRUPT alarm',
      view([member('a')], { alarms: [{ alarm: 'CORRUPT' }] }),
      'corruption',
    ],
  ])('%s', (_, seen, reason) => {
    expect(objectionToJoining(seen, 'pi')?.message).toEqual(reason && expect.stringContaining(reason));
  });
});

test("a new server takes a running one's shared flags, and nothing that is that node's own or secret", () => {
  const annotation = JSON.stringify(
    'server --cluster-init --token ******** --node-ip 10.0.0.1 --disable traefik --disable servicelb --flannel-backend none --disable-kube-proxy --secrets-encryption true --tls-san vip'.split(
      ' ',
    ),
  );
  const start = (args) => startOf({ metadata: { annotations: { 'k3s.io/node-args': args } } }, 'k3s');
  expect(sharedSettings(start(annotation).settings, []).settings).toEqual({
    disable: ['traefik', 'servicelb'],
    'flannel-backend': ['none'],
    'disable-kube-proxy': ['true'],
    'secrets-encryption': ['true'],
    'tls-san': ['vip'],
  });
  expect([undefined, '{', '{}'].map(start)).toEqual([undefined, undefined, undefined]);
});

describe("a server's unit", () => {
  const unit = (command) =>
    `[Service]\nEnvironmentFile=-/etc/systemd/system/k3s-agent.service.env\nEnvironment=K3S_TOKEN=secret\nExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/local/bin/k3s \\\n    ${command.join(' \\\n\t')} \\\n\n`;
  test.each([
    [['agent'], 'server'],
    [
      ['agent', "'--token'", "'secret'", "'--node-label'", "'room=the attic'"],
      "server '--node-label' 'room=the attic'",
    ],
    [
      ["'agent'", "'--token=secret'", "'-s'", "'https://old:6443'", "'--node-ip=10.0.0.2'"],
      "server '--node-ip=10.0.0.2'",
    ],
    [
      ['server', "'--cluster-init'", "'--disable'", "'traefik'", "'--kubelet-arg'", "'x=$&'"],
      "server '--kubelet-arg' 'x=$&'",
    ],
    [
      ['server', "'--etcd-arg'", "'--snapshot-count=1'", "'--agent-token=secret'", "'--docker'"],
      "server '--docker'",
    ],
    [['agent', "'--disable-apiserver-lb'"], 'server'],
  ])('is made from %j', (command, expected) => {
    const made = serverUnitFrom(unit(command));
    expect(/^ExecStart=\S+ (.*)$/m.exec(made.replace(/ \\\n +/g, ' '))[1]).toBe(expected);
    expect(made).toContain('/k3s.service.env\nExecStartPre=');
    expect(made).not.toContain('secret');
  });

  test('is not guessed from one that runs a wrapper', () => {
    expect(() => serverUnitFrom('[Service]\nExecStart=/bin/sh -c "k3s agent"\n')).toThrow('not as k3s');
  });
});

describe("Harvester's promotion of w", () => {
  const node = (name, { role, status, age = '2026-01-02', ready = 'True' } = {}) => ({
    metadata: {
      name,
      creationTimestamp: age,
      labels: role ? { [role.includes('/') ? role : `node-role.harvesterhci.io/${role}`]: 'true' } : {},
      annotations: status ? { 'harvesterhci.io/promote-status': status } : {},
    },
    status: { conditions: [{ type: 'Ready', status: ready }] },
  });
  const servers = (amount) =>
    [...'abc'].slice(0, amount).map((name) => node(name, { role: 'node-role.kubernetes.io/etcd' }));
  test.each([
    ['is not due beside three', {}, servers(3), 'No promotion is due'],
    ['is not due in a cluster of two', {}, servers(1), 'until the cluster has 3'],
    ['is next', {}, servers(2), 'w is next'],
    ['never comes for a worker', { role: 'worker' }, servers(2), 'never promoted'],
    ['waits for an older node', {}, [...servers(2), node('old', { age: '2026-01-01' })], 'old is ahead'],
    [
      'goes before an older node if installed for it',
      { role: 'management' },
      [...servers(2), node('old', { age: '2026-01-01' })],
      'w is next',
    ],
    ['is blocked by a failed one', {}, [...servers(2), node('x', { status: 'failed' })], 'waits for x'],
    ['has failed', { status: 'failed' }, servers(2), 'blocks every other'],
  ])('%s', (_, own, others, text) => {
    const w = node('w', own);
    expect(describePromotion(w, [...others, w])).toContain(text);
  });
});
