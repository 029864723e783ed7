import { type Block, plainText, spaced } from '../common/blocks.ts';
import { printable, truncate } from '../common/format.ts';

export const CONTENT_LIMIT = 2000;
const ZERO_WIDTH_SPACE = '\u200b';
const CUT_NOTICE = '… the rest is in the attachment.';

/** Makes text show exactly as it is: no formatting, no masked link, no mention. */
export function escapeText(text: string): string {
  return printable(text)
    .replace(/[\\*_~|`[\]<]/g, '\\$&')
    .replace(/^(\s*)([#>-])/gm, '$1\\$2')
    .replace(/@(everyone|here)/g, `@${ZERO_WIDTH_SPACE}$1`);
}

function renderBlock(block: Block): string {
  if (typeof block === 'string') return escapeText(truncate(block, 900));
  if ('heading' in block) return `**${escapeText(truncate(block.heading.replace(/\s+/g, ' '), 200))}**`;
  const code = printable(block.code)
    .replaceAll('`', `\`${ZERO_WIDTH_SPACE}`)
    .replace(/@(?=everyone|here|[!&]?\d)/g, `@${ZERO_WIDTH_SPACE}`);
  // A phone copies inline code with one tap.
  if (/^\/[^\n`]{1,300}$/.test(code)) return `\`${code}\``;
  return `\`\`\`\n${code.length > 900 ? `…${code.slice(-900).replace(/^[\udc00-\udfff]/, '')}` : code}\n\`\`\``;
}

function isClipped(block: Block): boolean {
  return (typeof block === 'string' ? block : 'code' in block ? block.code : '').length > 900;
}

export interface Rendered {
  content: string;
  /** The whole text, when the content could not hold it. */
  overflow?: string;
}

/** Cuts between blocks, so that no code fence or escape is left open. */
export function render(blocks: readonly Block[], limit = CONTENT_LIMIT): Rendered {
  const lines = spaced(blocks).map(renderBlock);
  const whole = lines.join('\n').trim();
  if (whole.length <= limit)
    return { content: whole, overflow: blocks.some(isClipped) ? plainText(blocks) : undefined };
  let content = '';
  for (const line of lines) {
    if (content.length + line.length + 1 + CUT_NOTICE.length > limit) break;
    content += `${line}\n`;
  }
  return { content: content + CUT_NOTICE, overflow: plainText(blocks) };
}
