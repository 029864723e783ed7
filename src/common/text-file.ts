import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { readBytes } from './file-limits.ts';

/** The Encoding Standard's "decode", which heeds a byte-order mark: PowerShell's `>` writes UTF-16. */
export function readText(file: string, mostBytes: number): string {
  return legacyHookDecode(readBytes(file, mostBytes));
}
