import type { Block } from '../../../src/common/blocks.ts';
import { messageOf } from '../../../src/common/errors.ts';
import { lastLines } from '../../../src/common/format.ts';
import { type Redact, redactor } from '../../../src/common/redact.ts';
import { SECOND, withDeadline } from '../../../src/common/time.ts';
import { findGuest } from '../../../src/config/inventory.ts';
import { dataDir, type Program } from '../../../src/distros/distribution.ts';
import { excerptOf, type JournalMark, readBootLog, tellingLine } from '../../../src/nix/journal.ts';
import { readUnitLog } from '../../../src/nix/microvm.ts';
import type { SshClient } from '../../../src/ssh/client.ts';
import { sh } from '../../../src/ssh/shell.ts';
import { guestLogs } from '../../problems/buttons.ts';
import type { World } from '../../world.ts';
import type { Subject } from '../gates/checks.ts';

const TOKENS_TIMEOUT_MS = 3 * SECOND;
/** Fewer characters of a token than this could as well be ordinary text. */
const SHORTEST_START = 6;

/** A server's join tokens, or none if it doesn't answer in time. They stay in memory. */
async function readTokens(server: SshClient, program: Program): Promise<string[]> {
  const folder = `${dataDir(server, program)}/server`;
  const reading = server.run(sh`cat ${folder}/token; echo; cat ${folder}/agent-token`, {
    timeoutMs: TOKENS_TIMEOUT_MS,
  });
  // The command's own time-out does not cut a slow login short.
  const result = await withDeadline(reading, TOKENS_TIMEOUT_MS, server.name).catch(() => undefined);
  return result?.stdout.match(/\S.*\S/g) ?? [];
}

/** The token, its secret part, and what is left of that at the end of a line that was cut. */
function formsOf(token: string): string[] {
  const secret = token.replace(/^K10[0-9a-f]*::([^:]*:)?/, '');
  const starts = Array.from(
    secret.slice(SHORTEST_START),
    (_, n) => `${secret.slice(0, SHORTEST_START + n)}…`,
  );
  return [token, secret, ...starts];
}

/** Hides the cluster's tokens, since viewers can read a guest's log. */
export async function tokenRedactor(world: World, cluster: string): Promise<Redact> {
  const { machines, program } = world.cluster(cluster);
  const servers = machines.filter(({ role }) => role === 'server');
  const tokens = await Promise.all(servers.map(({ machine }) => readTokens(world.ssh(machine), program)));
  return redactor([...new Set(tokens.flat())].flatMap(formsOf));
}

/** The end of a guest's log on its host. */
export async function readGuestLog(world: World, guest: string, lines: number): Promise<string> {
  const { name, host, cluster } = findGuest(world.config, guest);
  const [log, redact] = await Promise.all([
    readUnitLog(world.ssh(host), name, lines),
    tokenRedactor(world, cluster),
  ]);
  return redact(log);
}

/** What a guest has logged since the restart, or else in its latest boot, for a message about its failure. */
export async function quoteBootLog(
  world: World,
  { name, host, cluster, isGuest }: Subject,
  since?: JournalMark,
): Promise<Block[]> {
  if (!isGuest) return [];
  const unit = `microvm@${name}`;
  try {
    const [log, redact] = await Promise.all([
      readBootLog(world.ssh(host), `${unit}.service`, since),
      tokenRedactor(world, cluster),
    ]);
    const { kind, lines } = excerptOf(log);
    if (lines.length === 0) return [`${unit} has logged nothing in this boot.`];
    const shown = lastLines(redact(lines.join('\n')), lines.length);
    const details = [
      `${kind === 'errors' ? 'Errors from' : 'Last lines of'} ${unit}:`,
      { code: shown },
      guestLogs(name),
    ];
    return [
      ...(kind === 'errors' ? [{ quote: tellingLine(shown.split('\n')) }] : []),
      { label: 'Boot log', details },
    ];
  } catch (error) {
    return [`The log of ${unit} could not be read: ${messageOf(error)}`];
  }
}
