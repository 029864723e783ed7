import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { formatBytes, formatDuration, printable, progressBar } from '../../src/common/format.ts';
import { lineRedactor, redactor } from '../../src/common/redact.ts';
import { escapeText, render } from '../../src/discord/markdown.ts';
import { sh } from '../../src/ssh/shell.ts';

const seeded = { seed: 20261225, numRuns: 300 };
const pieces = [
  '`',
  '```',
  '*',
  '_',
  '\\',
  '\n',
  ' ',
  '@everyone',
  '<@1>',
  '[a](b)',
  '# ',
  '- ',
  "'",
  '"',
  '$(id)',
  ';',
  '-',
  '\u001b[31m',
  '😀',
  'a',
  'a:',
];
const awkward = fc.array(fc.constantFrom(...pieces), { maxLength: 12 }).map((parts) => parts.join(''));

describe('in a shell', () => {
  test('any words arrive as they were given, through a nested shell too', () => {
    fc.assert(
      fc.property(fc.array(awkward, { minLength: 1, maxLength: 5 }), (words) => {
        const script = sh`sh -c ${sh`printf '%s\0' ${words}`.text}`;
        expect(
          execFileSync('sh', ['-c', script.text], { encoding: 'utf8' }).split('\0').slice(0, -1),
        ).toEqual(words);
      }),
      { ...seeded, numRuns: 100 },
    );
  });
});

describe('in Discord', () => {
  test('escaped text has no live markup, and reads the same', () => {
    fc.assert(
      fc.property(awkward, (text) => {
        const escaped = escapeText(text);
        expect(escaped.replace(/\\./g, 'x')).not.toMatch(/[`*_<[]|@everyone|^\s*[#-]/m);
        expect(escaped.replace(/\\(.)/g, '$1').replaceAll('\u200b', '')).toBe(printable(text));
      }),
      seeded,
    );
  });

  test('any blocks fit in a message, with every code fence closed', () => {
    const long = fc.tuple(awkward, fc.nat(400)).map(([text, times]) => text.repeat(times));
    const block = fc.oneof(
      long,
      long.map((code) => ({ code })),
      long.map((heading) => ({ heading })),
    );
    fc.assert(
      fc.property(fc.array(block), (blocks) => {
        const { content } = render(blocks);
        expect(content.length).toBeLessThanOrEqual(2000);
        expect((content.match(/```/g) ?? []).length % 2).toBe(0);
      }),
      seeded,
    );
  });

  test('what does not fit is handed on whole', () => {
    const lines = Array.from({ length: 500 }, (_, n) => `line ${n}`);
    expect(render(lines).overflow).toBe(lines.join('\n'));
  });
});

test.each([
  ['token s3cret-value here', 'token [redacted] here'],
  ['https://me:hunter2@git.example/x', 'https://me:[redacted]@git.example/x'],
  ['a -----BEGIN EC PRIVATE KEY-----\nabc\n-----END EC PRIVATE KEY----- b', 'a [redacted] b'],
  [`K10${'a'.repeat(64)}::server:abc`, '[redacted]'],
  [`https://${'t'.repeat(20)}@git.example/x`, 'https://[redacted]@git.example/x'],
  [`Authorization: Bearer ${'t'.repeat(20)}`, 'Authorization: Bearer [redacted]'],
  ['ssh://git@example.org:22/x', 'ssh://git@example.org:22/x'],
])('the redactor turns %j into %j', (text, expected) => {
  expect(redactor(['s3cret-value'])(text)).toBe(expected);
});

test('durations and sizes are short', () => {
  expect([200, 59_000, 90_000, 1_860_000, 5_400_000].map(formatDuration)).toEqual([
    '200ms',
    '59s',
    '1m 30s',
    '31m',
    '1h 30m',
  ]);
  expect([0, 1536, 2 ** 31].map(formatBytes)).toEqual(['0 B', '1.5 KiB', '2 GiB']);
});

test('a private key in a log is hidden line by line', () => {
  const lines = [
    'before',
    '-----BEGIN OPENSSH PRIVATE KEY-----',
    'b3BlbnNzaC1rZXk',
    '-----END OPENSSH PRIVATE KEY-----',
    'after',
  ];
  expect(lines.map(lineRedactor(redactor([])))).toEqual([
    'before',
    '[redacted]',
    '[redacted]',
    '[redacted]',
    'after',
  ]);
});

test.each([
  [-1, '▱▱▱▱▱▱▱▱▱▱'],
  [5, '▰▰▰▰▰▱▱▱▱▱'],
  [11, '▰▰▰▰▰▰▰▰▰▰'],
])('a progress bar at %i of 10 stays ten wide', (done, bar) => {
  expect(progressBar(done, 10)).toBe(`${bar} ${done}/10`);
});
