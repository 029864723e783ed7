import { type Block, type Details, plainText, spaced, unfolded } from '../common/blocks.ts';
import { printable, truncate } from '../common/format.ts';

export const CONTENT_LIMIT = 2000;
/** Escaping can double a block's length, and it must still fit in a message. */
const BLOCK_LIMIT = 900;
const HEADING_LIMIT = 200;
const ZERO_WIDTH_SPACE = '\u200b';
const CUT_NOTICE = '… the rest is in the attachment.';

/** Makes text show exactly as it is: no formatting, no masked link, no mention. */
export function escapeText(text: string): string {
  return printable(text)
    .replace(/[\\*_~|`[\]<]/g, '\\$&')
    .replace(/^(\s*)([#>-])/gm, '$1\\$2')
    .replace(/@(everyone|here)/g, `@${ZERO_WIDTH_SPACE}$1`);
}

function escapeCode(code: string): string {
  return printable(code)
    .replaceAll('`', `\`${ZERO_WIDTH_SPACE}`)
    .replace(/@(?=everyone|here|[!&]?\d)/g, `@${ZERO_WIDTH_SPACE}`);
}

const oneLine = (text: string): string => text.replace(/\s+/g, ' ');
const bold = (text: string): string => `**${escapeText(text)}**`;

function fenced(escaped: string): string {
  // A phone copies inline code with one tap.
  return /^\/[^\n`]{1,300}$/.test(escaped) ? `\`${escaped}\`` : `\`\`\`\n${escaped}\n\`\`\``;
}

/** Discord's app keeps it current. */
export const relativeTime = (ms: number): string => `<t:${Math.floor(ms / 1000)}:R>`;

export function renderBlock(block: Exclude<Block, Details>): string {
  if (typeof block === 'string') return escapeText(truncate(block, BLOCK_LIMIT));
  if ('heading' in block) return bold(truncate(oneLine(block.heading), HEADING_LIMIT));
  if ('quote' in block) return `> ${escapeText(truncate(oneLine(block.quote), BLOCK_LIMIT / 2))}`;
  if ('time' in block) return `${renderBlock(block.text)} ${relativeTime(block.time)}.`;
  const code = escapeCode('code' in block ? block.code : block.command);
  return fenced(
    code.length > BLOCK_LIMIT ? `…${code.slice(-BLOCK_LIMIT).replace(/^[\udc00-\udfff]/, '')}` : code,
  );
}

function isClipped(block: Block): boolean {
  return (typeof block === 'string' ? block : 'code' in block ? block.code : '').length > BLOCK_LIMIT;
}

/** Breaks at the end of a line if it can, or else at a space, and never within a surrogate pair. */
function piecesOf(text: string, most: number): string[] {
  const pieces: string[] = [];
  let rest = text;
  while (rest.length > most) {
    const head = rest.slice(0, most).replace(/[\ud800-\udbff]$/, '');
    const gap = [head.lastIndexOf('\n'), head.lastIndexOf(' ')].find((at) => at > 0);
    pieces.push(head.slice(0, gap));
    rest = rest.slice(gap === undefined ? head.length : gap + 1);
  }
  return rest || pieces.length === 0 ? [...pieces, rest] : pieces;
}

function renderPieces(block: Exclude<Block, Details>): string[] {
  if (typeof block === 'string') return piecesOf(printable(block), BLOCK_LIMIT).map(escapeText);
  if ('heading' in block) return piecesOf(printable(oneLine(block.heading)), HEADING_LIMIT).map(bold);
  return 'code' in block ? piecesOf(escapeCode(block.code), BLOCK_LIMIT).map(fenced) : [renderBlock(block)];
}

/** As many messages as it takes to leave nothing out. `limit` must be at least twice `BLOCK_LIMIT`. */
export function renderInFull(blocks: readonly Block[], limit: number): string[] {
  const messages: string[] = [];
  let content = '';
  for (const piece of spaced(unfolded(blocks)).flatMap(renderPieces)) {
    if (content.length + piece.length > limit) {
      messages.push(content);
      content = '';
    }
    content += `${piece}\n`;
  }
  return [...messages, content].map((message) => message.trim()).filter(Boolean);
}

export interface Rendered {
  content: string;
  /** The whole text, when the content could not hold it. */
  overflow?: string;
}

/** Cuts between blocks, so that no code fence or escape is left open. */
export function render(blocks: readonly Block[], limit = CONTENT_LIMIT): Rendered {
  const lines = spaced(unfolded(blocks)).map(renderBlock);
  const whole = lines.join('\n').trim();
  if (whole.length <= limit)
    return { content: whole, overflow: unfolded(blocks).some(isClipped) ? plainText(blocks) : undefined };
  let content = '';
  for (const line of lines) {
    if (content.length + line.length + 1 + CUT_NOTICE.length > limit) break;
    content += `${line}\n`;
  }
  return { content: content + CUT_NOTICE, overflow: plainText(blocks) };
}
