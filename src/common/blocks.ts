import { formatDuration } from './format.ts';

/** A next step. Pressing it is the same as typing its command. */
export interface Button {
  button: string;
  command: string;
}

/** What a phone shows only when asked, behind a button with this label. */
export interface Details {
  details: Block[];
  label?: string;
}

/**
 * What Slipway says, free of any front end's markup. Every string is plain text: each front end
 * escapes it, so a pod name or a log line can never turn into formatting or a mention.
 */
export type Block =
  | string
  | { heading: string }
  | { code: string }
  | { quote: string }
  /** The text is followed by how long ago that time was, or how soon it will be. */
  | { text: string; time: number }
  | Button
  | Details;

export const button = (label: string, command: string): Button => ({ button: label, command });
export const isButton = (block: Block): block is Button => typeof block === 'object' && 'button' in block;
export const isDetails = (block: Block): block is Details => typeof block === 'object' && 'details' in block;

/** With what is behind Details in its place. */
export function unfolded(blocks: readonly Block[]): Exclude<Block, Details>[] {
  return blocks.flatMap((block) => (isDetails(block) ? unfolded(block.details) : block));
}

/** Sets each heading off from the text above it. */
export function spaced<B extends Block>(blocks: readonly B[]): (B | string)[] {
  const isHeading = (block: Block | undefined): boolean => typeof block === 'object' && 'heading' in block;
  return blocks.flatMap((block, index) =>
    isHeading(block) && blocks[index - 1] && !isHeading(blocks[index - 1]) ? ['', block] : [block],
  );
}

function textOf(block: Exclude<Block, Details>): string {
  if (typeof block === 'string') return block;
  if ('heading' in block) return block.heading;
  if ('quote' in block) return `> ${block.quote}`;
  if ('button' in block) return `${block.button}:\n    ${block.command}`;
  if ('code' in block) return block.code.replace(/^/gm, '    ');
  const gap = formatDuration(Math.abs(block.time - Date.now()));
  return `${block.text} ${block.time > Date.now() ? `in ${gap}` : `${gap} ago`}.`;
}

export function plainText(blocks: readonly Block[]): string {
  return spaced(unfolded(blocks)).map(textOf).join('\n');
}

/** Bullets for the first few items, with the rest counted. */
export function bullets(items: readonly string[], most = 3): string[] {
  const shown = items.length === most + 1 ? items : items.slice(0, most);
  const rest = items.length - shown.length;
  return [...shown.map((item) => `• ${item}`), ...(rest > 0 ? [`• and ${rest} more`] : [])];
}

/** A title and its bullets, or nothing when there are no items. */
export function listed(title: Block, items: readonly string[], most = 3): Block[] {
  return items.length > 0 ? [title, ...bullets(items, most)] : [];
}

/** For what a person is asked to agree to. */
export function listedInFull(title: Block, items: readonly string[]): Block[] {
  return listed(title, items, items.length);
}
