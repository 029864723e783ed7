import { randomInt } from 'node:crypto';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { removeTree } from '../lab/folder.ts';
import { Lab } from '../lab/lab.ts';
import { untilInterrupted } from '../src/cli/signals.ts';
import { explain } from '../src/common/errors.ts';
import { MINUTE, pause, SECOND } from '../src/common/time.ts';
import { isViolation } from './checks/index.ts';
import { installApps, TOPOLOGY } from './cluster.ts';
import { play } from './play.ts';
import { describeCounts, describeLosses, narrate } from './report.ts';
import { Session } from './session.ts';

interface Options {
  seed: number;
  minutes: number;
  keepGoing?: boolean;
  keepFiles?: boolean;
}

const EXIT = { passed: 0, violated: 1, usage: 2, broke: 3, interrupted: 130 };
const MOST_MINUTES = 1440;
/** Short, so that a question which people ignore expires within the soak. */
const CONFIRM_WITHIN = '30s';

function parseSeed(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError('Give a whole number of up to 15 digits.');
  return Number(text);
}

function parseMinutes(text: string): number {
  if (!(Number(text) > 0 && Number(text) <= MOST_MINUTES))
    throw new InvalidArgumentError(`Give a number above 0, and up to ${MOST_MINUTES}.`);
  return Number(text);
}

async function printAsItHappens({ timeline, signal }: Session): Promise<void> {
  for (let told = timeline.events.length; !signal.aborted; told = timeline.events.length) {
    await pause(SECOND, signal);
    for (const line of narrate(timeline.events.slice(told))) console.error(line);
  }
}

/** Returns whether there was a violation. */
async function soakIn(lab: Lab, { seed, minutes, keepGoing = false }: Options): Promise<boolean> {
  await installApps(lab);
  const session = await Session.open(lab);
  session.spawn(printAsItHappens(session));
  session.spawn(play(session, { seed, forMs: minutes * MINUTE, keepGoing }).then(() => session.close()));
  await session.waitFor(() => false);

  const [{ events }, { findings }] = [session.timeline, session];
  console.log(['', ...describeLosses(events, findings), '', ...describeCounts(events, findings)].join('\n'));
  const messages = lab.discord.messages.all.map((message) => `${JSON.stringify(message)}\n`);
  await writeFile(lab.site.path('logs/discord.jsonl'), messages);
  if (findings.some(isViolation)) return true;
  if (session.failure) throw session.failure;
  return false;
}

async function soak(options: Options): Promise<number> {
  const signal = untilInterrupted();
  const dir = await mkdtemp(join(tmpdir(), 'slipway-soak-'));
  const again = `npm run soak -- --seed ${options.seed} --minutes ${options.minutes}`;
  const kept = `The lab's files are kept in ${dir}. To make the same choices again: ${again}`;
  console.log(`Seed ${options.seed}. Starting a lab in ${dir}.`);
  try {
    const lab = await Lab.start({ dir, topology: TOPOLOGY, confirmWithin: CONFIRM_WITHIN, signal });
    if (await soakIn(lab, options).finally(() => lab.stop())) {
      console.log(`\nFAILED with seed ${options.seed}. ${kept}`);
      return EXIT.violated;
    }
  } catch (error) {
    if (!signal.aborted) {
      console.log(`\nThe soak could not go on: ${explain(error)}\n${kept}`);
      return EXIT.broke;
    }
  }
  if (!options.keepFiles) await removeTree(dir);
  console.log(`\n${signal.aborted ? 'Interrupted' : 'Passed'} with seed ${options.seed}.`);
  return signal.aborted ? EXIT.interrupted : EXIT.passed;
}

await new Command('npm run soak --')
  .description(
    'Run random commands and faults against a lab, and check from outside that Slipway does no harm',
  )
  .option('--seed <number>', 'the same seed makes the same choices', parseSeed, randomInt(1_000_000))
  .option('--minutes <number>', 'how long people and faults go on', parseMinutes, 10)
  .option('--keep-going', 'go on after a violation')
  .option('--keep-files', "keep the lab's folder, whatever the outcome")
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT.usage))
  .action(async (options: Options) => {
    process.exitCode = await soak(options);
  })
  .parseAsync();
// A person may still be waiting for a lab that is gone.
process.stdout.write('', () => process.exit());
