import { Command, Option } from 'commander';
import { keepHeapSmall } from '../common/heap.ts';
import { VERSION } from '../common/version.ts';
import type { AuditOptions } from './audit.ts';
import type { RunOptions } from './run.ts';
import type { ServiceOptions } from './service.ts';
import { addSetupCommands } from './setup-commands.ts';

// Each subcommand is imported when it is used, so that `run` never loads discord.js and the bot never loads the lab.

const configOption = (): Option =>
  new Option('--config <file>', 'the config file').env('SLIPWAY_CONFIG').makeOptionMandatory();

const RUN_HELP = `
Examples:
  slipway run --config slipway.yaml /help
  slipway run --config slipway.yaml --json "/etcd status"
  slipway run --config slipway.yaml "/deploy worker-1 dry-run"

Exit code: 0 if the run succeeded, 1 if it stopped in any other way, 2 for bad usage, config or target.`;

export const program = new Command('slipway')
  .description("Carry out a self-hosted cluster's runbooks from Discord")
  .version(VERSION)
  .showHelpAfterError('Add --help to see the usage.')
  .exitOverride();

addSetupCommands(program);

program
  .command('start')
  .description('run the bot')
  .addOption(configOption())
  .option('--listen <address>', 'serve /healthz and /metrics here, in place of monitoring.listen')
  .action(async (options: ServiceOptions) => {
    keepHeapSmall();
    await (await import('./start.ts')).start(options.config, options);
  });

program
  .command('run')
  .description('run a slash command from this terminal')
  .argument('<command...>', 'such as "/etcd status"')
  .addOption(configOption())
  .option('--yes', 'answer every confirmation; no guard is bypassed')
  .option('--json', 'print one JSON document')
  .addHelpText('after', RUN_HELP)
  .action(async (words: string[], options: RunOptions) => {
    process.exitCode = await (await import('./run.ts')).run(words.join(' '), options);
  });

program
  .command('worker')
  .description('work the queues beside a bot, sharing its Redis and state folder')
  .addOption(configOption())
  .option('--listen <address>', 'serve /healthz and /metrics here, such as 127.0.0.1:9465')
  .action(async (options: ServiceOptions) => {
    keepHeapSmall();
    await (await import('./worker.ts')).worker(options.config, options);
  });

program
  .command('audit')
  .description('print the audit journal as JSON Lines')
  .addOption(configOption())
  .option('--run <id>', 'only this run')
  .option('--since <when>', 'a date such as 2026-12-01, or a duration such as 12h')
  .action(async (options: AuditOptions) => (await import('./audit.ts')).audit(options));

program
  .command('lab')
  .description('a small real cluster on loopback')
  .command('up')
  .description('start the lab and the bot, and stay in the foreground')
  .requiredOption('--dir <folder>', 'where the lab keeps everything, and writes lab.json')
  .option('--profile <name>', 'k3s or harvester', 'k3s')
  .action(async ({ dir, profile }: { dir: string; profile: string }) =>
    (await import('./lab.ts')).labUp(dir, profile),
  );

program
  .command('demo')
  .description('try Slipway on a throwaway lab, from a chat page')
  .option('--profile <name>', 'k3s or harvester', 'k3s')
  .action(async ({ profile }: { profile: string }) => (await import('./lab.ts')).demo(profile));
