import type { Block } from '../../src/common/blocks.ts';
import { lastLines, printable, truncate } from '../../src/common/format.ts';
import { hideLikelySecrets } from '../../src/common/redact.ts';
import type { Conclusion } from '../../src/runs/api/index.ts';
import { saveAttachment } from '../../src/state/run-folders.ts';
import type { Context } from '../world.ts';

export const LOG_LINES = 1000;
const SHOWN = { lines: 6, ofEach: 160 };

interface Log {
  above: Block[];
  text: string;
  file: string;
  result: object;
}

/** The last lines in the message, and all of them attached, redacted. */
export async function showLog(
  { folder, redact }: Context,
  { above, text, file, result }: Log,
): Promise<Conclusion> {
  const log = hideLikelySecrets(redact(printable(text))).trimEnd();
  if (!log) return { blocks: [...above, 'It has logged nothing.'], result: { ...result, log } };
  await saveAttachment(folder(), file, `${log}\n`);
  const end = lastLines(log, SHOWN.lines)
    .split('\n')
    .map((line) => truncate(line, SHOWN.ofEach));
  return { blocks: [...above, { code: end.join('\n') }], attachment: file, result: { ...result, log } };
}
