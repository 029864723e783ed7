import { help } from '../jobs/help.ts';
import { pickName } from '../src/common/names.ts';
import { starts } from '../src/dispatch/command.ts';
import { usageOf } from '../src/dispatch/command-text.ts';
import { holds } from '../src/policy/roles.ts';
import type { Command } from './options.ts';

/** `etcd` and `etcd status` alike, the groups first. */
function topicsOf(commands: readonly Command[]): string[] {
  const names = commands.map(({ name }) => name);
  return [...new Set([...names.map((name) => name.replace(/ .*/, '')), ...names])];
}

/** The list holds this command too, so it is read only when it is needed. */
export function helpCommand(all: () => readonly Command[]): Command {
  return {
    name: 'help',
    description: 'Show what you may do here',
    role: 'viewer',
    isPrivate: true,
    options: [
      {
        name: 'command',
        description: 'A command to explain, or a group such as etcd',
        suggest: () => topicsOf(all()).map((value) => ({ value, cluster: undefined })),
      },
    ],
    action: starts(help, (given, _world, requester) => {
      const typed = given.optional('command')?.replace(/^\//, '').replace(/\s+/g, ' ');
      const topic = typed && pickName('command', typed, topicsOf(all()));
      const commands = all()
        .filter(({ name }) => !topic || `${name} `.startsWith(`${topic} `))
        .map((command) => ({
          name: command.name,
          usage: usageOf(command),
          description: command.description,
          role: command.role,
          allowed: holds(requester, command.role),
          options: topic ? command.options.map(({ name, description }) => ({ name, description })) : [],
        }));
      return { input: { topic, commands } };
    }),
  };
}
