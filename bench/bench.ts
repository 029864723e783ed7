import { setMaxListeners } from 'node:events';
import { availableParallelism, cpus, loadavg, totalmem } from 'node:os';
import { Command, InvalidArgumentError } from 'commander';
import { untilInterrupted } from '../src/cli/signals.ts';
import { messageOf } from '../src/common/errors.ts';
import { count, formatBytes, formatDuration } from '../src/common/format.ts';
import type { Measurement } from './measurement.ts';
import { measurements } from './measurements/index.ts';
import { describeResult, type Result, resultOf } from './report.ts';
import { Rig } from './rig.ts';

interface Options {
  rounds?: number;
  json?: boolean;
}

interface Outcome {
  name: string;
  results: Result[];
  error?: string;
}

const names = measurements.map(({ name }) => name);

function parseRounds(text: string): number {
  if (!/^[1-9]\d{0,3}$/.test(text)) throw new InvalidArgumentError('Give a whole number from 1 to 9999.');
  return Number(text);
}

async function take(measurement: Measurement, options: Options, signal: AbortSignal): Promise<Outcome> {
  const { name, topology } = measurement;
  try {
    const rows = await Rig.using(topology, signal, (rig) =>
      measurement.measure(rig, options.rounds ?? measurement.rounds),
    );
    return { name, results: rows.map(resultOf) };
  } catch (error) {
    return { name, results: [], error: messageOf(error) };
  }
}

async function bench(chosen: string[], options: Options): Promise<void> {
  const signal = untilInterrupted();
  // Each lab listens to it.
  setMaxListeners(0, signal);
  const startedAt = Date.now();
  // With --json, standard output holds the one document and nothing else.
  const say = options.json ? console.error : console.log;
  const machine = {
    cpu: cpus()[0]?.model ?? 'unknown',
    cores: availableParallelism(),
    memoryBytes: totalmem(),
    node: process.version,
    loadAtStart: loadavg()[0],
  };
  say(
    `${machine.cpu}, ${count(machine.cores, 'core')}, ${formatBytes(machine.memoryBytes)}, Node ${machine.node}, load ${machine.loadAtStart}. The kubelets and Discord are simulated.`,
  );

  const outcomes: Outcome[] = [];
  for (const measurement of measurements.filter(({ name }) => chosen.length === 0 || chosen.includes(name))) {
    if (signal.aborted) break;
    say(`\n[${measurement.name}] from ${formatDuration(Date.now() - startedAt)}`);
    const outcome = await take(measurement, options, signal);
    outcomes.push(outcome);
    say(outcome.error ? `FAILED: ${outcome.error}` : outcome.results.map(describeResult).join('\n'));
  }

  const judged = outcomes.flatMap(({ results }) => results).filter(({ met }) => met !== undefined);
  const failed = outcomes.filter(({ error }) => error !== undefined);
  const elapsedMs = Date.now() - startedAt;
  say(
    `\n${judged.filter(({ met }) => met).length} of ${count(judged.length, 'target')} met, and ${count(failed.length, 'measurement')} failed, in ${formatDuration(elapsedMs)}.`,
  );
  if (options.json) console.log(JSON.stringify({ machine, elapsedMs, measurements: outcomes }));
  process.exitCode = failed.length > 0 || signal.aborted ? 1 : 0;
}

const program: Command = new Command('npm run bench --')
  .description('Measure Slipway beside the tools that it replaces, each time in a fresh lab')
  .argument('[measurement...]', `only these: ${names.join(', ')}`)
  .option('--rounds <number>', "instead of each measurement's own", parseRounds)
  .option('--json', 'print one JSON document, with every sample')
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : 2))
  .action(async (chosen: string[], options: Options) => {
    const unknown = chosen.find((name) => !names.includes(name));
    if (unknown !== undefined)
      program.error(`There is no measurement "${unknown}". Choose from ${names.join(', ')}.`);
    await bench(chosen, options);
  });

await program.parseAsync();
// An interrupted measurement may still be waiting for a lab that is gone.
process.stdout.write('', () => process.exit());
