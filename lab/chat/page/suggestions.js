import { lab } from './dom.js';

/** Each suggestion is `{ label, detail, text }`: choosing it puts `text` in the box. */
export function starters({ guests, nodes, commands }) {
  const worker = nodes.find(({ role }) => role === 'agent')?.name;
  const texts = [
    '/status',
    '/etcd status',
    guests.includes(worker) && `/deploy guest:${worker}`,
    '/cluster health',
    `/node drain node:${worker}`,
    '/runs list',
    '/help',
  ];
  return texts
    .filter((text) => text && commands.some(({ name }) => text.startsWith(`/${name}`)))
    .map((text) => ({ label: text, text }));
}

async function valuesFor(command, words, option, user) {
  if (option.isFlag)
    return [
      { name: 'true', value: 'true' },
      { name: 'false', value: 'false' },
    ];
  if (!option.autocomplete) return [];
  const values = Object.fromEntries(
    words
      .map((word) => word.split(/:(.*)/))
      .filter(([name]) => command.options.some((known) => known.name === name && !known.isFlag)),
  );
  return (await lab('autocomplete', { user, command: command.name, values, focused: option.name })).choices;
}

/** A list goes on after a comma, and the name of a command after its group. */
function wordsIn(text) {
  const words = [];
  for (const word of text.split(' ')) {
    const goesOn = /, *$|^command:/.test(words.at(-1) ?? '') || (words.length > 0 && word.startsWith(','));
    words.push(goesOn ? `${words.pop()} ${word}` : word);
  }
  return words;
}

/** Commands first, then the options that are left, then the values that the bot offers for the one being typed. */
export async function suggestionsFor(text, { commands }, user) {
  const typed = text.toLowerCase();
  const command = commands.find(({ name }) => typed.startsWith(`/${name} `));
  if (!command) {
    const start = typed.replace('/', '').trim();
    return commands
      .filter(({ name }) => name.includes(start))
      .sort((a, b) => b.name.startsWith(start) - a.name.startsWith(start))
      .map(({ name, description, options: [first] }) => ({
        label: `/${name}`,
        detail: description,
        text: `/${name} ${first?.required ? `${first.name}:` : ''}`,
      }));
  }
  const words = wordsIn(text.slice(command.name.length + 2));
  const last = words.at(-1);
  const before = text.slice(0, text.length - last.length);
  const unused = command.options.filter(({ name }) => !words.some((word) => word.startsWith(`${name}:`)));
  const named = command.options.find(({ name }) => last.startsWith(`${name}:`));
  const options = named ? [] : unused.filter(({ name }) => name.startsWith(last));
  if (options.length > 0)
    return options.map(({ name, description }) => ({
      label: name,
      detail: description,
      text: `${before}${name}:`,
    }));

  const option = named ?? unused[words.slice(0, -1).filter((word) => word && !word.includes(':')).length];
  if (!option) return [];
  const choices = await valuesFor(
    command,
    named ? words : [...words, `${option.name}:${last}`],
    option,
    user,
  );
  return choices.map(({ name, value }) => ({ label: name, text: `${before}${option.name}:${value} ` }));
}
