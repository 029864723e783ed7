const MOST_OPTIONS_IN_A_ROW = 5;

/** Unpadded, so that a new command changes one line. */
function table(header, rows) {
  const line = (cells) => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [header, header.map(() => '---'), ...rows].map(line).join('\n');
}

function slashRow(command, usageOf) {
  const does = command.docs ? `[${command.description}](${command.docs})` : command.description;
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
