/** Where to read more, by a command's name or else its first word. */
const PAGES = {
  deploy: 'deploy.md',
  rollout: 'rollouts.md',
  guest: 'rollouts.md',
  'host switch': 'rollouts.md#host-switch',
  'host reboot': 'rollouts.md#reboots',
  etcd: 'etcd.md',
  'etcd snapshot': 'etcd.md#snapshots',
  'etcd snapshots': 'etcd.md#snapshots',
  node: 'nodes.md',
  'node drain': 'nodes.md#drain',
  'node reboot': 'rollouts.md#reboots',
  'node remove': 'nodes.md#removal',
  'node promote': 'migration.md#promotion',
  workload: 'migration.md#pausing-workloads',
  'host install': 'migration.md#host-install',
  'cluster shutdown': 'power.md#shutdown',
  'cluster start': 'power.md#start',
  'cluster health': 'nodes.md#health',
  'cluster reboot': 'rollouts.md#reboots',
  freeze: 'security.md#freezes',
  unfreeze: 'security.md#freezes',
  runs: 'runs.md',
};

const MOST_OPTIONS_IN_A_ROW = 5;

/** Unpadded, so that a new command changes one line. */
function table(header, rows) {
  const line = (cells) => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [header, header.map(() => '---'), ...rows].map(line).join('\n');
}

function slashRow(command, usageOf) {
  const page = PAGES[command.name] ?? PAGES[command.name.split(' ')[0]];
  const does = page ? `[${command.description}](${page})` : command.description;
  return [`\`${usageOf(command)}\``, command.role, does];
}

function programRows(command, prefix = []) {
  const path = [...prefix, command.name()];
  if (command.commands.length > 0) return command.commands.flatMap((inner) => programRows(inner, path));
  const options =
    command.options.length > MOST_OPTIONS_IN_A_ROW
      ? ['[options]']
      : command.options.map(({ flags, mandatory }) => (mandatory ? flags : `[${flags}]`));
  const values = command.registeredArguments.map((value) => `<${value.name()}>`);
  const does = command.description().replace(/^./, (first) => first.toUpperCase());
  return [[`\`${[...path, ...options, ...values].join(' ')}\``, does]];
}

function fill(page, name, text) {
  const marked = new RegExp(`(<!-- npm run docs: ${name} -->)[\\s\\S]*?(<!-- end -->)`);
  if (!marked.test(page)) throw new Error(`The page has lost its marker for "${name}".`);
  return page.replace(marked, (_, start, end) => `${start}\n\n${text}\n\n${end}`);
}

/** The text of docs/commands.md, with both tables written from the definitions. */
export function withCommandTables(page, { commands, program, usageOf }) {
  const slash = table(
    ['Command', 'Role', 'Does'],
    commands.map((command) => slashRow(command, usageOf)),
  );
  return fill(
    fill(page, 'slash commands', slash),
    'program',
    table(['Command', 'Does'], programRows(program)),
  );
}
