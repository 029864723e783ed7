import { expect, test } from 'vitest';
import { printable } from '../../src/common/format.ts';
import { excerptOf, linesOfBoot } from '../../src/nix/journal.ts';

test.each([
  ['a soft reset', '\x1b[!p'],
  ['a far cursor position', '\x1b[32766;32766H'],
  ['a private mode', '\x1b[?7h'],
  ['colours', '\x1b[0;1;38:5:185m'],
  ['a palette reset that ends in a bell', '\x1b]104\x07'],
  ['a link', '\x1b]8;;file:///etc/os-release\x1b\\'],
  ['a question to the terminal', '\x1bP+q6E616D65\x1b\\'],
  ['a full reset', '\x1bc'],
  ['a character set', '\x1b(B'],
])('nothing is left of %s', (_, code) => {
  expect(printable(`before${code}after`)).toBe('beforeafter');
});

const journal = (...entries) => entries.map((entry) => `${JSON.stringify(entry)}\n`).join('');
const ofGuest = (run, MESSAGE) => ({ _SYSTEMD_INVOCATION_ID: run, MESSAGE });
const ofSystemd = (run, MESSAGE) => ({ INVOCATION_ID: run, MESSAGE });
const OLD = [ofGuest('a', 'old'), ofSystemd('a', 'Stopped')];

test.each([
  ['the latest run', [...OLD, ofSystemd('b', 'Started'), ofGuest('b', 'new')], undefined, ['Started', 'new']],
  [
    'every try of a crash loop',
    [...OLD, ofGuest('b', 'crash'), ofSystemd('c', 'Started')],
    'a',
    ['crash', 'Started'],
  ],
  ['nothing of a boot that was silent', OLD, 'a', []],
  ['a start that was skipped', [...OLD, ofSystemd(undefined, 'skipped')], 'a', ['skipped']],
  ['a guest that was stopped before', [ofSystemd('b', 'Started')], '', ['Started']],
  ['the last drawing of a line', [ofGuest('b', [...Buffer.from('[** ] busy\r\x1b[Kdöne\r')])], 'a', ['döne']],
  ['past a line that was too long', [ofGuest('b', null), ofGuest('b', 'next')], 'a', ['next']],
])('a boot log has %s', (_, entries, invocationId, expected) => {
  expect(linesOfBoot(journal(...entries), invocationId === undefined ? undefined : { invocationId })).toEqual(
    expected,
  );
});

test('an excerpt has each error once, and none that every boot has', () => {
  const retry = (n) => `[   ${n}.1] kubelet[${n}]: E1226 10:00:${n} run.go:72] "command failed"`;
  const lines = [
    '[    0.5] ACPI: _OSC evaluation failed',
    'containerd: no snapshotter: error',
    retry(9),
    retry(19),
    'login:',
  ];
  expect(excerptOf(lines)).toEqual({ kind: 'errors', lines: [lines[1], retry(19)] });
  expect(excerptOf(['[    1.0] Kernel panic - not syncing']).kind).toBe('errors');
  expect(excerptOf(['all well', 'login:'])).toEqual({ kind: 'end', lines: ['all well', 'login:'] });
});
