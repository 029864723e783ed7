/**
 * What Slipway says, free of any front end's markup. Every string is plain text: each front end
 * escapes it, so a pod name or a log line can never turn into formatting or a mention.
 */
export type Block = string | { heading: string } | { code: string };

/** Sets each heading off from the text above it. */
export function spaced(blocks: readonly Block[]): Block[] {
  const isHeading = (block: Block | undefined): boolean => typeof block === 'object' && 'heading' in block;
  return blocks.flatMap((block, index) =>
    isHeading(block) && blocks[index - 1] && !isHeading(blocks[index - 1]) ? ['', block] : [block],
  );
}

export function plainText(blocks: readonly Block[]): string {
  return spaced(blocks)
    .map((block) => {
      if (typeof block === 'string') return block;
      return 'heading' in block ? block.heading : block.code.replace(/^/gm, '    ');
    })
    .join('\n');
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
