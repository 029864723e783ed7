const MEMBERS = ['clusters.*.guests.*', 'clusters.*.nodes.*'];

/** Where the keys under each heading of the manual stand in the config. */
const PLACES = {
  'Top level': [''],
  'A machine': ['ssh', 'hosts.*', ...MEMBERS],
  'A cluster': ['clusters.*'],
  'Guests and nodes': MEMBERS,
  '`flake`': ['clusters.*.flake'],
  '`etcd`': ['clusters.*.etcd'],
};

const plain = (markdown) => markdown.replace(/\[([^\]]*)\]\([^)]*\)/g, '$1').replaceAll('`', '');

function schemaAt(schema, path) {
  return path
    .split('.')
    .filter(Boolean)
    .reduce((inner, key) => (key === '*' ? inner?.additionalProperties : inner?.properties?.[key]), schema);
}

/** Gives each key in the JSON Schema its row of docs/configuration.md, for an editor to show. */
export function withHelp(schema, manual) {
  const helped = JSON.parse(JSON.stringify(schema));
  for (const section of manual.split(/^#+ /m)) {
    const places = PLACES[section.split('\n')[0]] ?? [];
    for (const [, keys, usual, meaning] of section.matchAll(/^\| (`.*?) +\| (.*?) *\| (.*?) *\|$/gm)) {
      const names = plain(keys).split(', ');
      const isOptional = usual && !usual.startsWith('required');
      const description = plain([meaning, isOptional && `Default: ${usual}`].filter(Boolean).join('. '));
      for (const path of places.flatMap((place) => names.map((name) => `${place}.${name}`))) {
        const found = schemaAt(helped, path);
        if (found && description)
          found.description = names.length > 1 ? `${names.join(', ')}: ${description}` : description;
      }
    }
  }
  return helped;
}
