import { Document, isCollection, isMap, isScalar, visit } from 'yaml';
import { packageFile } from '../../common/package-file.ts';
import { type Draft, definedIn, type Keys } from './draft.ts';

const unlessEmpty = (keys: Keys): Keys | undefined => (Object.keys(keys).length > 0 ? keys : undefined);

/** One top-level section, with a comment above the keys that `comments` names by their path. */
function section(keys: Keys, comments: [path: string[], comment: string][], draft: Draft): string {
  if (Object.keys(definedIn(keys)).length === 0) return '';
  const document = new Document(keys, { aliasDuplicateObjects: false });
  visit(document, {
    Pair(_, { key, value }, ancestors) {
      const path = [...ancestors, { key }].flatMap((node) =>
        'key' in node && isScalar(node.key) ? String(node.key.value) : [],
      );
      const comment = comments.find(([where]) => where.join('\n') === path.join('\n'))?.[1];
      if (comment && isScalar(key)) key.commentBefore = comment.replace(/^/gm, ' ');
      if (!isCollection(value)) return;
      const isMachine =
        path.length === (path[0] === 'hosts' ? 2 : 4) &&
        ['hosts', 'guests', 'nodes'].includes(path.at(-2) ?? '');
      value.flow =
        path.length > 1 &&
        JSON.stringify(value).length < 90 &&
        (isMachine || !isMap(value) || path[0] !== 'clusters');
      const note = isMachine && draft.notes.get(path.at(-1) ?? '');
      if (note) value.comment = ` ${note}`;
    },
  });
  return document.toString({ lineWidth: 0 });
}

function discordSection(draft: Draft): string {
  const { discord = {} } = draft;
  if (discord.token && discord.guild) {
    const hint = discord.channel
      ? ''
      : '  # channel: CHANNEL_ID # for the watch, and for runs from a terminal\n';
    return section({ discord }, [], draft) + hint;
  }
  const example = { token: { env: 'DISCORD_TOKEN' }, guild: 'SERVER_ID', channel: 'CHANNEL_ID', ...discord };
  return `Fill this in to start the bot. slipway run works without it.\n${section({ discord: example }, [], draft)}`.replace(
    /^(?=.)/gm,
    '# ',
  );
}

export function render(draft: Draft): string {
  const { access, ...top } = draft.top;
  const { distribution, kubeconfig, context, flake, guests, nodes, allowChanges: _, ...rest } = draft.cluster;
  const cluster = {
    distribution,
    allowChanges: false,
    kubeconfig,
    context,
    flake,
    ...rest,
    guests: unlessEmpty(guests),
    nodes: unlessEmpty(nodes),
  };
  const at = (key: string): string[] => ['clusters', draft.name, key];
  const hasNoMicrovms = flake && !unlessEmpty(guests);
  return [
    `# yaml-language-server: $schema=${packageFile('slipway.schema.json')}\n# Every key is in docs/configuration.md. After a change, run slipway doctor.\n`,
    section(top, [], draft),
    discordSection(draft),
    access
      ? section(
          { access },
          [[['access'], 'Nobody else may use the bot. The other roles are operator and viewer.']],
          draft,
        )
      : '# Nobody may use the bot until they are named here.\n# access:\n#   admin: { users: [YOUR_USER_ID] }\n',
    section(
      { ssh: unlessEmpty(draft.ssh) },
      [[['ssh'], 'For every machine. What is not said here comes from your SSH config.']],
      draft,
    ),
    section(
      { hosts: unlessEmpty(draft.hosts) },
      [[['hosts'], 'The physical machines that run microVMs.']],
      draft,
    ),
    section(
      { clusters: { [draft.name]: cluster } },
      [
        [at('allowChanges'), 'Until this is true, only reads, dry runs and snapshots work.'],
        [
          at('alertmanager'),
          'Its critical alerts hold a run, and a machine that is out has its own silenced.',
        ],
        [at('guests'), 'The microVMs. One with the role "none" is no Node.'],
        [
          at('nodes'),
          `Nodes that are not microVMs.${hasNoMicrovms ? ' If one is, run init again with --host.' : ''}`,
        ],
      ],
      draft,
    ),
  ]
    .filter(Boolean)
    .join('\n');
}
