import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { mebibytesIn } from '../../commands/vm.ts';
import { certificateFindings } from '../../jobs/cluster/health-of-hypervisors.ts';
import { causesIn } from '../../jobs/vm/explain/causes.ts';
import { reservedIn } from '../../jobs/vm/memory.ts';
import { hypervisorsAmong, newestOf, sharedModels } from '../../src/kube/kubevirt/cpu-models.ts';
import { instanceSchema, vmSchema } from '../../src/kube/kubevirt/vms.ts';
import { ticketTrouble } from '../../src/kube/longhorn/tickets.ts';
import { attachmentSchema, volumeSchema } from '../../src/kube/longhorn/volumes.ts';
import { nameFor } from '../../src/kube/objects.ts';
import { is, meta, node, pod } from '../support/kube-objects.ts';

test.each([
  [['Intel Broadwell Skylake-Server', 'Intel Broadwell Skylake-Server SapphireRapids'], 'Skylake-Server'],
  [
    ['Intel Haswell-noTSX Haswell-noTSX-IBRS IvyBridge', 'Intel Haswell-noTSX-IBRS Haswell-noTSX IvyBridge'],
    'Haswell-noTSX',
  ],
  [['Intel SierraForest IvyBridge', 'Intel SierraForest IvyBridge'], 'IvyBridge'],
  [['AMD Westmere SandyBridge EPYC EPYC-Rome', 'AMD Westmere SandyBridge EPYC EPYC-Milan'], 'EPYC'],
  [['AMD Westmere EPYC', 'Intel Westmere Haswell'], undefined],
  [['Intel Haswell', 'Intel Penryn witness', ''], 'Haswell'],
])('nodes with %j share %s', (all, expected) => {
  const labelOf = (word) =>
    word === 'witness'
      ? 'node-role.harvesterhci.io/witness'
      : `cpu-${/^(AMD|Intel)$/.test(word) ? 'vendor' : 'model'}.node.kubevirt.io/${word}`;
  const nodes = all.map((words, index) =>
    node(`n${index}`, {
      labels: Object.fromEntries(
        words
          .split(' ')
          .filter(Boolean)
          .map((word) => [labelOf(word), 'true']),
      ),
    }),
  );
  expect(newestOf(sharedModels(hypervisorsAmong(nodes)))).toBe(expected);
});

test.each([
  ['512Mi', 512],
  ['512 MB', 512],
  ['1g', 1024],
  ['1,5 GiB', 1536],
  [' 0 ', 0],
])('the amount "%s" is %i MiB', (typed, expected) => expect(mebibytesIn(typed)).toBe(expected));

test.each(['512', 'lots', '-1Gi', '1,024Mi', '1Ti', 'Mi'])('the amount "%s" is refused', (typed) =>
  expect(() => mebibytesIn(typed)).toThrow('a size with a unit'),
);

test("a run's name for an object fits a label, and ends in its id", () => {
  const subjects = fc.stringMatching(/^[a-z0-9][a-z0-9.-]{0,100}$/);
  fc.assert(
    fc.property(subjects, (subject) =>
      /^(?=.{1,63}$)[a-z0-9](.*[a-z0-9])?-txyt3wr$/.test(nameFor(subject, 'txyt3wr')),
    ),
    { seed: 17 },
  );
});

test.each([
  [50, []],
  [80 + 5 / 60, []],
  [90, ["KubeVirt's CA expires in 10h, and virt-operator has not renewed it"]],
  [102, ["KubeVirt's CA expired 2h ago, and virt-operator has not renewed it"]],
])('a CA that is due at hour 80 and expires at 100, seen at %d', (hour, expected) => {
  const [renewsAt, expiresAt, now] = [80, 100, hour].map((hours) => hours * 3600_000);
  expect(certificateFindings({ renewsAt, expiresAt }, now, 'kubevirt').map(({ text }) => text)).toEqual(
    expected,
  );
});

describe('a VM on a waits for its volume', () => {
  const own = { type: 'csi-attacher', nodeID: 'a' };
  const troubleWith = ({
    on = '',
    other,
    status = { satisfied: false },
    generation = 0,
    known = ['own', 'other'],
  }) =>
    ticketTrouble(
      volumeSchema.parse({
        metadata: meta('v'),
        status: { state: on ? 'attached' : 'detached', currentNodeID: on },
      }),
      attachmentSchema.parse({
        spec: { volume: 'v', attachmentTickets: { own: { ...own, generation }, ...(other && { other }) } },
        status: { attachmentTicketStatuses: { own: status } },
      }),
      'a',
      known,
    );

  test.each([
    [
      { on: 'b', other: { type: 'longhorn-api', nodeID: 'b' } },
      /held on b, by a longhorn-api ticket.*never expires/,
    ],
    [
      { on: 'a', other: { type: 'longhorn-api', nodeID: 'a', parameters: { disableFrontend: 'true' } } },
      /in maintenance mode/,
    ],
    [{ on: 'b', other: { type: 'snapshot-controller', nodeID: 'b' } }, /gives way to a VM by itself/],
    [{ on: 'b', other: { type: 'volume-expansion-controller', nodeID: 'b' } }, /Wait for that work/],
    [{ on: 'b', other: { type: 'csi-attacher', nodeID: 'b' } }, /A pod on b still has it/],
    [{ on: 'b', other: { type: 'csi-attacher', nodeID: 'b' }, known: ['own'] }, /probably stale/],
    [{ other: { type: 'csi-attacher', nodeID: 'b' } }, /stays detached while both a and b/],
    [{ on: 'b', other: { type: 'share-manager-controller', nodeID: 'b' } }, /not attached to a yet/],
    [{ on: 'a', status: { satisfied: true }, generation: 1 }, /hasn't answered its ticket/],
  ])('with %j', (given, expected) => {
    const { text, remedy } = troubleWith(given);
    expect(`${text} ${remedy}`).toMatch(expected);
  });

  test('not in a migration, whose two tickets are both satisfied', () => {
    expect(
      troubleWith({ on: 'b', other: { type: 'csi-attacher', nodeID: 'b' }, status: { satisfied: true } }),
    ).toBeUndefined();
  });
});

describe('why a VM is down or restarting', () => {
  const killOf = (uid) =>
    `oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/kubepods-burstable-pod${uid}.slice,task=qemu-system-x86`;
  const earlierPod = { kind: 'Pod', uid: 'ab-cd', reason: 'Scheduled', message: '' };
  const crash = {
    kind: 'VirtualMachineInstance',
    isWarning: true,
    reason: 'Stopped',
    message: 'The VirtualMachineInstance crashed.',
  };
  const running = (status) =>
    instanceSchema.parse({
      metadata: meta('vm'),
      spec: {},
      status: { phase: 'Running', nodeName: 'a', ...is(), ...status },
    });
  const unplaced = (nodeSelector) =>
    pod('launcher', {
      nodeSelector,
      phase: 'Pending',
      status: { conditions: [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }] },
    });

  test.each([
    ['nothing', {}, []],
    [
      'a kill of its earlier pod',
      { events: [crash, earlierPod], oomKills: [{ node: 'a', lines: [killOf('ab_cd')] }] },
      ['oom'],
    ],
    [
      "a kill of another VM's pod",
      { events: [crash, earlierPod], oomKills: [{ node: 'a', lines: [killOf('ef_01')] }] },
      ['crash'],
    ],
    [
      'a model that no node has',
      { launchers: [unplaced({ 'cpu-model.node.kubevirt.io/EPYC': 'true' })] },
      ['cpu'],
    ],
    ['a label that no node has', { launchers: [unplaced({ rack: 'c' })] }, ['selector']],
    [
      'a full disk',
      { instance: running({ conditions: [{ type: 'Paused', status: 'True', reason: 'PausedIOError' }] }) },
      ['paused'],
    ],
    ['a skipped thaw', { instance: running({ fsFreezeStatus: 'frozen' }) }, ['frozen']],
    ['a shutdown from inside', { instance: undefined }, ['off']],
    [
      'an instance that KubeVirt could not create',
      {
        instance: undefined,
        vm: vmSchema.parse({
          metadata: meta('vm'),
          spec: { runStrategy: 'RerunOnFailure' },
          status: { conditions: [{ type: 'Failure', status: 'True', message: 'exceeded quota' }] },
        }),
      },
      ['failure'],
    ],
    ['no sign at all', { instance: running({ phase: 'Scheduled' }) }, ['unknown']],
  ])('with %s', (_, evidence, expected) => {
    const vm = vmSchema.parse({ metadata: meta('vm'), spec: { runStrategy: 'RerunOnFailure' } });
    const quiet = {
      launchers: [],
      migrations: [],
      events: [],
      volumes: [],
      attachedByKubernetes: [],
      oomKills: [],
    };
    expect(
      causesIn({ cluster: 'lab', vm, instance: running(), nodes: [node('a')], ...quiet, ...evidence }).map(
        ({ kind }) => kind,
      ),
    ).toEqual(expected);
  });
});

test.each([
  ["Harvester's annotation", { 'harvesterhci.io/reservedMemory': '512Mi' }, undefined, 512],
  ["the guest's size, on plain KubeVirt", {}, '1536Mi', 512],
  ['neither', {}, undefined, 0],
])('reserved memory is read from %s', (_, annotations, guest, mebibytes) => {
  const domain = { resources: { limits: { memory: '2Gi' } }, memory: { guest } };
  const vm = vmSchema.parse({
    metadata: { ...meta('vm'), annotations },
    spec: { template: { spec: { domain } } },
  });
  expect(reservedIn(vm)).toBe(mebibytes * 2 ** 20);
});
