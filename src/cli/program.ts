import { Command } from 'commander';
import { VERSION } from '../common/version.ts';
import type { AuditOptions } from './audit.ts';
import type { RunOptions } from './run.ts';

// Each subcommand is imported when it is used, so that `run` never loads discord.js and the bot never loads the lab.

export const program = new Command('slipway')
  .description("Carry out a self-hosted cluster's runbooks from Discord")
  .version(VERSION)
  .exitOverride();

program
  .command('start')
  .description('run the bot')
  .requiredOption('--config <file>', 'the config file')
  .action(async ({ config }: { config: string }) => (await import('./start.ts')).start(config));

program
  .command('run')
  .description('run a slash command from this terminal')
  .argument('<command...>', 'such as "/etcd status"')
  .requiredOption('--config <file>', 'the config file')
  .option('--yes', 'answer every confirmation; no guard is bypassed')
  .option('--json', 'print one JSON document')
  .action(async (words: string[], options: RunOptions) => {
    process.exitCode = await (await import('./run.ts')).run(words.join(' '), options);
  });

program
  .command('worker')
  .description('work the queues beside a bot, sharing its Redis and state folder')
  .requiredOption('--config <file>', 'the config file')
  .action(async ({ config }: { config: string }) => (await import('./worker.ts')).worker(config));

program
  .command('audit')
  .description('print the audit journal as JSON Lines')
  .requiredOption('--config <file>', 'the config file')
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
