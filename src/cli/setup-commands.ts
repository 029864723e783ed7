import { type Command, Option } from 'commander';
import type { DoctorOptions } from './doctor.ts';
import type { InitOptions } from './init/options.ts';

const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];

export function addSetupCommands(program: Command): void {
  program
    .command('init')
    .description('look at your cluster and write a read-only config')
    .option('--config <file>', 'the file to write', 'slipway.yaml')
    .option('--kubeconfig <files>', 'as in $KUBECONFIG, which is the default')
    .option('--context <name>', "the kubeconfig's context")
    .option('--name <name>', 'what to call the cluster')
    .option('--host <host>', 'a host of microVMs, as [user@]host or name=[user@]host; repeatable', collect)
    .option('--server <host>', 'a server to go through, if the kubeconfig points at 127.0.0.1')
    .option('--flake <url>', "the flake's URL or git folder, or none; by default this folder, if it has one")
    .option('--ref <branch>', "the branch to deploy; by default the repository's own")
    .option('--ssh-config <file>', "instead of the user's and the system's, or none")
    .option('--ssh-user <name>', 'the login on every machine')
    .option('--identity-file <file>', 'the one SSH key to use')
    .option('--known-hosts <file>', 'the one file of host keys to use')
    .option('--token-file <file>', "holds the bot's token; otherwise $DISCORD_TOKEN does")
    .option('--application-id <id>', 'for the invite link, when there is no token yet')
    .option('--guild <id>', 'the Discord server')
    .option('--channel <id>', 'the channel for announcements')
    .option('--admin <id>', "a Discord user; repeatable; by default the application's owner", collect)
    .option('--base <file>', "part of a config to start from, for what can't be discovered")
    .option('--yes', 'ask nothing')
    .option('--force', 'replace the file if it exists')
    .action(async (options: InitOptions) => (await import('./init.ts')).init(options));

  program
    .command('doctor')
    .description('check everything that the config points at, and print the fix for each fault')
    .addOption(new Option('--config <file>', 'the config file').env('SLIPWAY_CONFIG').default('slipway.yaml'))
    .option('--every-runner', "evaluate every guest's runner, not just one")
    .option('--json', 'print one JSON document')
    .action(async (options: DoctorOptions) => {
      process.exitCode = await (await import('./doctor.ts')).doctor(options);
    });
}
