import { explain } from '../../common/errors.ts';
import { lastLines } from '../../common/format.ts';
import { allGuests, type Machine } from '../../config/inventory.ts';
import type { ClusterConfig } from '../../config/schema.ts';
import type { Connections } from '../../main.ts';
import { gitUrlOf, pinFlake, tokenEnvironment } from '../../nix/flake.ts';
import { sh } from '../../ssh/shell.ts';
import { examine, type Finding, failed, ok, skipAll } from './finding.ts';

/** Nix logs JSON lines, and an error's level is 0. */
function errorIn(line: string): string | undefined {
  if (!line.startsWith('@nix ')) return line;
  try {
    const { action, level, msg } = JSON.parse(line.slice('@nix '.length));
    return action === 'msg' && level === 0 ? String(msg) : undefined;
  } catch {
    return undefined;
  }
}

/** One runner at a time, since an evaluation can take gigabytes. */
export async function checkFlake(
  { config, nix }: Connections,
  name: string,
  { flake, timeouts }: ClusterConfig,
  { everyRunner, signal }: { everyRunner?: boolean; signal: AbortSignal },
): Promise<Finding[]> {
  const subject = `cluster ${name}`;
  if (!flake) return skipAll(subject, ['flake'], 'none in the config, so nothing can be deployed');
  const pinning = pinFlake(flake, flake.ref, config.stateDir, signal);
  const fetchFix = `Check flake.url and flake.ref with ${sh`git ls-remote ${gitUrlOf(flake.url)}`.text}. A private forge needs flake.accessTokens.`;
  const fetched = await examine(subject, 'flake', fetchFix, async () =>
    ok(`${flake.ref} at ${(await pinning).commit.slice(0, 7)}`),
  );
  if (fetched.state === 'failed') return [fetched, ...skipAll(subject, ['runner'], 'no flake')];

  const { url } = await pinning;
  const evaluate = async ({ name: guest, attribute }: Machine): Promise<Finding> => {
    const errors: string[] = [];
    const verdict = await nix
      .evaluateGuest(url, attribute, {
        signal,
        timeoutMs: timeouts.build,
        env: tokenEnvironment(flake),
        onErrorLine: (line) => errors.push(...[errorIn(line) ?? []].flat()),
      })
      .then(
        ({ runner }) => ok(`${guest} evaluates to ${runner}`),
        (error) =>
          failed(
            `${explain(error)}\n${lastLines(errors.join('\n'), 8)}`.trim(),
            `Commit a flake.lock and a system that evaluates, or correct ${guest}'s attribute. To see it: ${sh`nix eval ${`${url}#${typeof attribute === 'string' ? attribute : `nixosConfigurations."${guest}"`}.config.microvm.declaredRunner.drvPath`}`.text}`,
          ),
      );
    return { subject, check: 'runner', ...verdict };
  };
  const guests = allGuests(config).filter(({ cluster }) => cluster === name);
  const findings = [fetched];
  for (const guest of everyRunner ? guests : guests.slice(0, 1)) findings.push(await evaluate(guest));
  return findings;
}
