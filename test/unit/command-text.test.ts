import fc from 'fast-check';
import { quote } from 'shlex';
import { expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { UsageError } from '../../src/common/errors.ts';
import { formatCommand, parseCommand } from '../../src/dispatch/command-text.ts';

const known = { clusters: ['lab', 'prod'], guests: ['worker-1', 'worker-2', 'master-1'] };
const parse = (text) => parseCommand(text, commands, known).values;
const seeded = { seed: 20261226, numRuns: 300 };

test.each([
  ['/deploy guest:w host:h', { guest: 'w', host: 'h' }],
  ['deploy w h main', { guest: 'w', host: 'h', ref: 'main' }],
  ['/deploy h guest:w', { guest: 'w', host: 'h' }],
  ['/Deploy guest: w  dry-run: True ', { guest: 'w', 'dry-run': true }],
  ['/deploy w dry-run', { guest: 'w', 'dry-run': true }],
  ['/deploy "a b"', { guest: 'a b' }],
  ['/freeze upgrade prod', { reason: 'upgrade', cluster: 'prod' }],
  ['/freeze reason:upgrade Prod', { reason: 'upgrade', cluster: 'Prod' }],
  ['/freeze "release party" lab', { reason: 'release party', cluster: 'lab' }],
  ['/freeze reason:disk\\ swap', { reason: 'disk swap' }],
  ["/freeze rel'ease party'", { reason: 'release party' }],
  ["/freeze 'say “no”'", { reason: 'say “no”' }],
  ['/freeze reason:x cluster:nowhere', { reason: 'x', cluster: 'nowhere' }],
  ['/rollout lab worker-1 worker-2', { cluster: 'lab', guests: 'worker-1', ref: 'worker-2' }],
  ['/rollout lab worker-1, main', { cluster: 'lab', guests: 'worker-1,', ref: 'main' }],
  ['/rollout guests:worker-1, prod', { cluster: 'prod', guests: 'worker-1,' }],
  ['/rollout lba', { cluster: 'lba' }],
  ['/etcd status lba', { cluster: 'lba' }],
])('%s is split as a shell would', (text, values) => {
  expect(parse(text)).toEqual(values);
});

test.each([
  ['/freeze reason:disk swap', { reason: 'disk swap' }],
  ['/freeze disk swap', { reason: 'disk swap' }],
  ['/freeze reason: disk swap on host-a  today', { reason: 'disk swap on host-a  today' }],
  ['/freeze disk swap cluster:prod', { reason: 'disk swap', cluster: 'prod' }],
  ['/freeze cluster: prod reason: disk swap', { reason: 'disk swap', cluster: 'prod' }],
  ['/freeze moving the lab', { reason: 'moving the lab' }],
  ["/freeze reason:don't", { reason: "don't" }],
  ["/freeze reason:don't lab", { reason: "don't", cluster: 'lab' }],
  ["/freeze reason:it's Bob's", { reason: "it's Bob's" }],
  ["/freeze don't touch, it's the kids' film night", { reason: "don't touch, it's the kids' film night" }],
  ["/freeze 'til Monday", { reason: "'til Monday" }],
  ['/freeze reason:don’t touch', { reason: 'don’t touch' }],
  ['/freeze reason:“disk swap”', { reason: 'disk swap' }],
  ['/freeze “disk swap” prod', { reason: 'disk swap', cluster: 'prod' }],
  ['/freeze “leave lab”', { reason: 'leave lab' }],
  ['/freeze ‘don’t touch’', { reason: 'don’t touch' }],
  ['/freeze „Platte tauschen“', { reason: 'Platte tauschen' }],
  ['/freeze reason:“disk swap"', { reason: 'disk swap' }],
  ['/freeze the 3.5" disk', { reason: 'the 3.5" disk' }],
  ['/freeze "ceph" is  slow', { reason: '"ceph" is  slow' }],
  ['/freeze note: see https://example.test/1', { reason: 'note: see https://example.test/1' }],
  ['/freeze bad cluster: it is slow', { reason: 'bad cluster: it is slow' }],
  ['/freeze\u00a0disk swap', { reason: 'disk swap' }],
  ['/unfreeze all done', { reason: 'all done' }],
  ['/deploy “worker-1” ref:“main”', { guest: 'worker-1', ref: 'main' }],
  ['/help etcd status', { command: 'etcd status' }],
  ['/help command:etcd status ', { command: 'etcd status' }],
  ['/help /etcd status', { command: '/etcd status' }],
  ['/rollout worker-1', { guests: 'worker-1' }],
  ['/rollout wroker-1', { guests: 'wroker-1' }],
  ['/rollout worker-1 worker-2 dry-run', { guests: 'worker-1,worker-2', 'dry-run': true }],
  ['/rollout worker-1 v2', { cluster: 'v2', guests: 'worker-1' }],
  ['/rollout guests:worker-1, worker-2', { guests: 'worker-1,worker-2' }],
  ['/rollout guests:worker-1 ,worker-2 ', { guests: 'worker-1,worker-2' }],
  ['/rollout worker-1 , worker-2, master-1 ref:v2', { guests: 'worker-1,worker-2,master-1', ref: 'v2' }],
  ['/rollout lab worker-1, worker-2', { cluster: 'lab', guests: 'worker-1,worker-2' }],
  ['/rollout lab worker-1, worker-2 v2', { cluster: 'lab', guests: 'worker-1,worker-2', ref: 'v2' }],
  ['/host install h phases:disko, install', { host: 'h', phases: 'disko,install' }],
])('%s is read as people write', (text, values) => {
  expect(parse(text)).toEqual(values);
});

test.each([
  ['/etcd statsu', 'Nearest: /etcd status'],
  ['/deploy', 'guest is missing'],
  ['/deploy w dryrun:true', 'Unknown option "dryrun". Nearest: dry-run'],
  ['/deploy w dry-run:maybe', 'true or false'],
  ['/deploy guest:a guest:b', 'given twice'],
  ['/runs list extra', 'one value too many'],
  ['/deploy "w', 'never closed'],
  ['/unfreeze all done dry-run:true', 'Unknown option "dry-run"'],
  ['/freeze disk swap clustr:prod', 'Unknown option "clustr". Nearest: cluster'],
  [`/freeze ${'“a '.repeat(2000)}`, 'longer than 4000 characters'],
])('%.40s is turned away', (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

const textOf = (...pieces) =>
  fc.array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 10 }).map((parts) => parts.join(''));
const awkward = textOf(
  ...['`', '\\', '\n', ' ', "'", '"', '“', '”', '’', '$', ',', '😀', 'a', 'a:', 'lab', 'cluster:', 'dry-run'],
);

test('every command reads back what was printed for it', () => {
  const filledIn = fc.constantFrom(...commands).chain((command) => {
    const model = command.options.map(({ name, isFlag }) => [name, isFlag ? fc.boolean() : awkward]);
    const requiredKeys = command.options.flatMap(({ name, required }) => (required ? name : []));
    return fc.tuple(fc.constant(command), fc.record(Object.fromEntries(model), { requiredKeys }));
  });
  fc.assert(
    fc.property(filledIn, ([command, values]) => {
      expect(parse(formatCommand(command, values))).toEqual(values);
    }),
    seeded,
  );
});

test('a reason that is quoted as for a shell arrives as it is, with the cluster after it', () => {
  fc.assert(
    fc.property(awkward, (text) => {
      const reason = `- ${text}`.replaceAll('\\', '');
      expect(parse(`/freeze ${quote(reason)} prod`)).toEqual({ reason, cluster: 'prod' });
    }),
    seeded,
  );
});

test('a sentence arrives as it was written', () => {
  const word = fc.constantFrom('disk', "don't", "it's", 'won’t', 'swap,', '(soon)', '5%', '10:30', 'Größe');
  fc.assert(
    fc.property(fc.array(word, { minLength: 1 }), fc.constantFrom('', 'reason:'), (words, key) => {
      expect(parse(`/freeze ${key}${words.join(' ')}`)).toEqual({ reason: words.join(' ') });
    }),
    seeded,
  );
});

test('any text is either read, or turned away with a message', () => {
  fc.assert(
    fc.property(fc.constantFrom(...commands), awkward, ({ name }, text) => {
      try {
        expect(parseCommand(`/${name} ${text}`, commands, known).command.name).toBe(name);
      } catch (error) {
        expect(error).toBeInstanceOf(UsageError);
      }
    }),
    seeded,
  );
});
