import { button } from '../common/blocks.ts';
import { count, truncate } from '../common/format.ts';
import { renderBlock } from './markdown.ts';
import { inPlainWords } from './plain-words.ts';
import { heightOf, SCREEN_LINES, type Screen } from './screen.ts';

const LONGEST_LINE = 200;

const isRoutine = (line: string): boolean => /^(✅|⏭️)/.test(line);

/** One machine's steps so far. When they outgrow the screen, the oldest of those that went well make room. */
export function progressFor(runId: string, lines: string[], machine?: string): Screen {
  const shown = lines.map((line) => renderBlock(truncate(inPlainWords(line), LONGEST_LINE)));
  const draw = (): string =>
    [
      ...(machine ? [renderBlock({ heading: machine })] : []),
      ...(shown.length < lines.length ? [`-# ${count(lines.length - shown.length, 'more step')}`] : []),
      ...shown,
    ].join('\n');
  while (shown.length > 1 && heightOf(draw()) > SCREEN_LINES)
    shown.splice(Math.max(0, shown.slice(0, -1).findIndex(isRoutine)), 1);
  return {
    content: draw(),
    actions: shown.length < lines.length ? [button('All steps', `/runs show id:${runId}`)] : [],
  };
}
