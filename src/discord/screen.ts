import { type Block, type Button, type Details, isButton, isDetails, spaced } from '../common/blocks.ts';
import { truncate } from '../common/format.ts';
import { renderBlock } from './markdown.ts';
import { inPlainWords } from './plain-words.ts';

// What a phone shows at once.
export const SCREEN_LINES = 20;
const COLUMNS = 42;

/** In a message that is too long, no one block may crowd out the rest. */
const MOST_LINES = { text: 5, code: 8 };
const MOST_NEXT_STEPS = 8;
const CUT_NOTICE = '-# The rest is under Details.';

type Text = Exclude<Block, Button | Details>;
export type Action = Button | Required<Details>;

export interface Screen {
  content: string;
  actions: Action[];
}

function heightOfLine(line: string): number {
  let [rows, used] = [1, 0];
  for (const { length } of line.split(' ')) {
    if (used > 0 && used + length > COLUMNS) [rows, used] = [rows + 1, 0];
    const spilled = Math.max(0, Math.ceil(length / COLUMNS) - 1);
    [rows, used] = [rows + spilled, used + length - spilled * COLUMNS + 1];
  }
  return Math.max(rows, Math.ceil(line.length / COLUMNS));
}

/** Markup counts as text, so this errs on the tall side. */
export function heightOf(content: string): number {
  return content.split('\n').reduce((rows, line) => rows + heightOfLine(line), 0);
}

const isText = (block: Block): block is Text => !isButton(block) && !isDetails(block);

function reworded(block: Text): Text {
  if (typeof block === 'string') return inPlainWords(block);
  return 'heading' in block ? { heading: inPlainWords(block.heading) } : block;
}

/** A log keeps its end, and anything else its start. */
function shortened(block: Text): Text {
  const most = MOST_LINES.text * (COLUMNS - 4);
  if (typeof block === 'string') return truncate(block, most);
  if ('quote' in block) return { quote: truncate(block.quote, most) };
  if (!('code' in block)) return block;
  const lines = block.code.split('\n').map((line) => truncate(line, most / 2));
  while (lines.length > 1 && heightOf(lines.join('\n')) > MOST_LINES.code) lines.shift();
  return { code: lines.join('\n') };
}

const draw = (blocks: Text[]): string => spaced(blocks).map(renderBlock).join('\n').trim();

const leadsOn = (block: Text): boolean =>
  typeof block === 'string' ? /^$|:$/.test(block) : 'heading' in block;

function cut(blocks: Text[], room: number): string {
  const kept = blocks.slice(0, room).map(shortened);
  while (kept.length > 1 && (heightOf(draw(kept)) >= room || leadsOn(kept.at(-1) as Text))) kept.pop();
  return `${draw(kept)}\n${CUT_NOTICE}`;
}

/** Discord wants each button of a message to differ. */
function nextStepsIn(blocks: readonly Block[]): Button[] {
  const all = blocks.filter(isButton);
  return all.filter(
    (one, index) =>
      all.findIndex(({ button, command }) => button === one.button || command === one.command) === index,
  );
}

/** A message's text, apart from its buttons. With `inFull`, Details has all of that text as well. */
export function takeApart(blocks: readonly Block[], inFull = false): { text: Text[]; actions: Action[] } {
  const next = nextStepsIn(blocks);
  const isLabelled = (block: Block): block is Required<Details> =>
    isDetails(block) && block.label !== undefined;
  const unlabelled = blocks
    .filter(isDetails)
    .filter((block) => !isLabelled(block) && block.details.length > 0);
  const more = next.slice(MOST_NEXT_STEPS);
  const page =
    inFull || more.length > 0 ? blocks.filter((block) => !isButton(block) && !isLabelled(block)) : unlabelled;
  const labelled = new Map(blocks.filter(isLabelled).map((block) => [block.label, block]));
  return {
    text: blocks.filter(isText),
    actions: [
      ...next.slice(0, MOST_NEXT_STEPS),
      ...labelled.values(),
      ...(page.length > 0 ? [{ label: 'Details', details: [...page, ...more] }] : []),
    ],
  };
}

/** As much as fits one screen above the footer. Whatever is left out or reworded is behind Details. */
export function fitScreen(blocks: readonly Block[], footer = ''): Screen {
  const room = SCREEN_LINES - (footer ? heightOf(footer) : 0);
  const original = blocks.filter(isText);
  const text = original.map(reworded);
  const whole = draw(text);
  const fits = heightOf(whole) <= room;
  return {
    content: [fits ? whole : cut(text, room), footer].join('\n').trim(),
    actions: takeApart(blocks, !fits || whole !== draw(original)).actions,
  };
}
