import fc from 'fast-check';
import { expect, test } from 'vitest';
import { afterLook, LOOKS_IN_A_ROW } from '../../jobs/scheduled/watch-state.ts';

/** Each character is one look: `x` wrong, `.` fine, `?` can't tell. The result marks the looks that posted. */
function posts(looks) {
  let watched = {};
  return [...looks]
    .map((look) => {
      const concerns = look === 'x' ? [{ key: 'k', text: 'wrong', over: 'fine' }] : [];
      const after = afterLook(watched, { concerns, canTell: () => look !== '?' });
      watched = after.watched;
      return { '🔴 wrong': '!', '🟢 fine': '+' }[after.lines.join()] ?? '-';
    })
    .join('');
}

test.each([
  ['xxxxxx', '--!---'],
  ['xx.xx.xx', '--------'],
  ['xxx...xxx', '--!--+--!'],
  ['xxx..x..x', '--!------'],
  ['xxx????...', '--!------+'],
])('the looks %s post at %s', (looks, expected) => {
  expect(posts(looks)).toBe(expected);
});

test('posts alternate between wrong and fine, and never come close together', () => {
  const looks = fc
    .array(fc.constantFrom('x', 'xxx', '.', '...', '?'), { maxLength: 30 })
    .map((parts) => parts.join(''));
  fc.assert(
    fc.property(looks, (sequence) => {
      expect(posts(sequence).replaceAll('-', '')).toMatch(/^(!\+)*!?$/);
      expect(posts(sequence)).not.toMatch(new RegExp(`[!+]-{0,${LOOKS_IN_A_ROW - 2}}[!+]`));
    }),
    { seed: 3 },
  );
});
