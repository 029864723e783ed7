import { z } from 'zod';
import type { Block } from '../src/common/blocks.ts';
import { restrictionsOn } from '../src/policy/policy.ts';
import { type Actor, ROLES, type Role, roleIn } from '../src/policy/roles.ts';
import type { Runbook, World } from './world.ts';

const entry = z.object({
  name: z.string(),
  usage: z.string(),
  description: z.string(),
  role: z.enum(ROLES),
  allowed: z.boolean(),
  options: z.array(z.object({ name: z.string(), description: z.string() })),
});
type Entry = z.output<typeof entry>;

const input = z.object({ topic: z.string().optional(), commands: z.array(entry) });

/** A line for each cluster that this person may see: their role, and whatever stops changes there. */
async function standingOf(world: World, actor: Actor): Promise<string[]> {
  const lines = Object.keys(world.config.clusters).map(async (cluster) => {
    const role = roleIn(actor, cluster);
    if (!role) return [];
    const [restriction] = await restrictionsOn(world.config, [cluster]);
    const limit = restriction ? ` · ${restriction.kind}` : '';
    return [`You are ${role === 'viewer' ? 'a' : 'an'} ${role} on ${cluster}${limit}`];
  });
  return (await Promise.all(lines)).flat();
}

/** `/etcd status, snapshots`: a line for each group, to be short on a phone. */
function byGroup(commands: Entry[]): string[] {
  const groups = new Map<string, string[]>();
  for (const { name } of commands) {
    const [group = name, ...subcommand] = name.split(' ');
    groups.set(group, [...(groups.get(group) ?? []), ...subcommand]);
  }
  return [...groups].map(([group, subcommands]) => `/${group} ${subcommands.join(', ')}`.trim());
}

const HEADINGS = { viewer: 'To look', operator: 'To change things', admin: 'As an admin' };

function overview(commands: Entry[]): Block[] {
  const sections = ROLES.flatMap((role) => {
    const lines = byGroup(
      commands.filter((each) => each.allowed && each.role === role && each.name !== 'help'),
    );
    return lines.length > 0 ? [{ heading: HEADINGS[role] }, ...lines] : [];
  });
  const mayRun = (role: Role): boolean => commands.some((each) => each.allowed && each.role === role);
  const limit =
    mayRun('operator') && !mayRun('admin') ? ["A step that can't be undone waits for an admin."] : [];
  return [...sections, ...limit, 'For more, name a command: /help etcd'];
}

function explain({ usage, description, role, allowed, options }: Entry, withOptions: boolean): Block[] {
  return [
    { heading: usage },
    `${description}.`,
    ...(allowed ? [] : [`🔒 Needs the ${role} role.`]),
    ...(withOptions ? options.map((option) => `• ${option.name}: ${option.description}`) : []),
  ];
}

export const help: Runbook<z.output<typeof input>> = {
  name: 'help',
  version: 1,
  kind: 'read',
  input,
  title: () => 'Help',

  async run({ world, requester }, { topic, commands }) {
    const blocks = topic
      ? commands.flatMap((command) => explain(command, commands.length === 1))
      : [{ heading: 'What you may do here' }, ...(await standingOf(world, requester)), ...overview(commands)];
    const allowed = commands.filter((command) => command.allowed);
    return {
      blocks,
      result: {
        commands: allowed.map(({ name, usage, description, role }) => ({ name, usage, description, role })),
      },
    };
  },
};
