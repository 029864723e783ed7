import { expect, test } from 'vitest';
import { commands } from '../../commands/index.ts';
import { chooseButton } from '../../soak/people/answers.ts';
import { drawChange, drawRead } from '../../soak/people/commands.ts';
import { Random } from '../../soak/random.ts';
import { parseCommand } from '../../src/dispatch/command-text.ts';

const turns = (seed, count, draw) =>
  Array.from({ length: count }, (_, turn) => draw(new Random(seed).fork(turn)));

test('a seed gives the same commands, and another seed others', () => {
  expect(turns('1', 30, drawChange)).toEqual(turns('1', 30, drawChange));
  expect(turns('1', 30, drawChange)).not.toEqual(turns('2', 30, drawChange));
});

test('what one turn draws does not shift the next', () => {
  const used = new Random('1');
  used.between(0, 1);
  drawChange(used.fork(0));
  expect(drawChange(used.fork(1))).toEqual(turns('1', 2, drawChange)[1]);
});

test('Discord would take every command that is drawn', () => {
  for (const { kind, target, options } of [...turns('1', 1000, drawChange), ...turns('1', 50, drawRead)])
    expect(parseCommand([`/${kind}`, target, options].join(' ').trim(), commands).command.name).toBe(kind);
});

test.each(['fickle', 'intent', 'leaving'])(
  'in the mood %s, any button may be pressed, known or not',
  (mood) => {
    const buttons = ['Check again', 'Leave it cordoned', 'Something new', 'Go on anyway'].map(
      (label, index) => ({ label, style: index + 1 }),
    );
    const chosen = turns('1', 2000, (random) => chooseButton(buttons, mood, random));
    expect(new Set(chosen)).toEqual(new Set(buttons));
  },
);
