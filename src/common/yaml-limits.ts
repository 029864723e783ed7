import { CST, type Document, isAlias, isMap, isScalar, isSeq, Lexer, type Node, Parser, visit } from 'yaml';
import { MOST_LEVELS, MOST_VALUES, OverLimit, requireModest, tooDeep, tooManyValues } from './file-limits.ts';

/** The library looks for each alias's anchor from the top of the file. */
const MOST_ALIASES = 2000;
/** Besides its collections, the parser's stack holds the document and a scalar. */
const STACK_OVERHEAD = 2;
const SEPARATORS: unknown[] = ['comma', 'seq-item-ind', 'map-value-ind', 'explicit-key-ind'];

/** Before the text is parsed, which takes seconds for a megabyte of brackets. */
export function requireModestText(text: string): void {
  const parser = new Parser();
  let [separators, aliases] = [0, 0];
  for (const lexeme of new Lexer().lex(text)) {
    const type = CST.tokenType(lexeme);
    if (SEPARATORS.includes(type)) separators += 1;
    if (type === 'alias') aliases += 1;
    // In braces, a value has both a colon and a comma.
    if (separators > 2 * MOST_VALUES) throw tooManyValues();
    if (aliases > MOST_ALIASES) throw new OverLimit(`it has more aliases than the limit of ${MOST_ALIASES}`);
    Array.from(parser.next(lexeme));
    if (parser.stack.length > MOST_LEVELS + STACK_OVERHEAD) throw tooDeep();
  }
}

/** Before its aliases are expanded. */
export function requireModestDocument(document: Document): void {
  const anchors = new Map<string, Node>();
  const targets = new Map<unknown, Node | undefined>();
  visit(document, {
    Node(_, node) {
      if (isAlias(node)) targets.set(node, anchors.get(node.source));
      else if (node.anchor) anchors.set(node.anchor, node);
    },
  });
  requireModest(document.contents, (written) => {
    const node = targets.get(written) ?? written;
    if (isMap(node))
      return { keys: node.items.map(({ key }) => key), values: node.items.map(({ value }) => value) };
    if (isSeq(node)) return { keys: [], values: node.items };
    return isScalar(node) ? node.source : undefined;
  });
}
