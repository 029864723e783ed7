import { readBytes } from './file-limits.ts';

/** Goes by the byte-order mark, and drops it: PowerShell's `>` writes UTF-16. */
export function readText(file: string, mostBytes: number): string {
  const bytes = readBytes(file, mostBytes);
  if (bytes[0] === 0xfe && bytes[1] === 0xff && bytes.length % 2 === 0) bytes.swap16();
  return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8').decode(bytes);
}
