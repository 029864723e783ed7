import { dirname } from 'node:path/posix';
import { MINUTE } from '../common/time.ts';
import type { SshClient } from './client.ts';
import { sh } from './shell.ts';

// Files travel in pieces of text, through the same `sudo sh` as everything else. SFTP would not be root.

const PIECE_BYTES = 2 * 1024 * 1024;
const PIECE_TIMEOUT_MS = 5 * MINUTE;

export async function* download(
  machine: SshClient,
  path: string,
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  for (let at = 0; ; at += PIECE_BYTES) {
    const text = await machine.output(
      `Reading ${path}`,
      sh`set -e; : < ${path}; tail -c +${at + 1} ${path} | head -c ${PIECE_BYTES} | base64`,
      { signal, timeoutMs: PIECE_TIMEOUT_MS },
    );
    const piece = Buffer.from(text, 'base64');
    yield piece;
    if (piece.length < PIECE_BYTES) return;
  }
}

async function* inPieces(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let [held, bytes]: [Buffer[], number] = [[], 0];
  for await (const chunk of chunks) {
    held.push(chunk);
    bytes += chunk.length;
    if (bytes < PIECE_BYTES) continue;
    yield Buffer.concat(held);
    [held, bytes] = [[], 0];
  }
  yield Buffer.concat(held);
}

/** Only root can read the file, and the journal gets none of its content. */
export async function upload(
  machine: SshClient,
  path: string,
  chunks: AsyncIterable<Buffer>,
  { signal, onBytes }: { signal: AbortSignal; onBytes(bytes: number): void },
): Promise<void> {
  const create = sh`umask 077; mkdir -p ${dirname(path)} && : > ${path}`;
  await machine.output(`Creating ${path}`, create, { signal, change: create });
  let bytes = 0;
  for await (const piece of inPieces(chunks)) {
    await machine.output(
      `Writing ${path}`,
      sh`printf %s ${piece.toString('base64')} | base64 -d >> ${path}`,
      {
        signal,
        timeoutMs: PIECE_TIMEOUT_MS,
        change: sh`base64 -d >> ${path}`,
      },
    );
    bytes += piece.length;
    onBytes(bytes);
  }
}

/** Nothing if there is no such file. */
export async function readSha256(machine: SshClient, path: string): Promise<string | undefined> {
  const script = sh`if [ -f ${path} ]; then sha256sum < ${path}; fi`;
  return /^[0-9a-f]{64}/.exec(
    await machine.output('Reading a checksum', script, { timeoutMs: PIECE_TIMEOUT_MS }),
  )?.[0];
}
