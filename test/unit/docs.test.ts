import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { commands } from '../../commands/index.ts';
import { withCommandTables } from '../../scripts/command-tables.mjs';
import { program } from '../../src/cli/program.ts';
import { loadConfig } from '../../src/config/load.ts';
import { configSchema } from '../../src/config/schema.ts';
import { usageOf } from '../../src/dispatch/command-text.ts';
import { STATE_MARKS } from '../../src/runs/api/status.ts';

const page = (name) => readFileSync(`docs/${name}.md`, 'utf8');
const example = (name) => /```yaml\n([\s\S]*?)```/.exec(page(name))[1];

test('the tables of commands are current (npm run docs rewrites them)', () => {
  expect(page('commands')).toBe(withCommandTables(page('commands'), { commands, program, usageOf }));
});

test('every slash command, and every subcommand of the program, has a row', () => {
  const rows = [...page('commands').matchAll(/^\| `(.*?)`/gm)].map(([, usage]) => `${usage} `);
  const names = [
    ...commands.map(({ name }) => `/${name} `),
    ...program.commands.map((command) => `slipway ${command.name()} `),
  ];
  expect(names.filter((name) => !rows.some((row) => row.startsWith(name)))).toEqual([]);
});

test('every config key is documented', () => {
  const keys = new Set();
  JSON.stringify(
    z.toJSONSchema(configSchema({ folder: '.', env: {}, secrets: [] }), {
      io: 'input',
      unrepresentable: 'any',
    }),
    (key, value) => {
      if (key === 'properties') for (const name of Object.keys(value)) keys.add(name);
      return value;
    },
  );
  const text = page('configuration') + example('deploy');
  expect(keys.size).toBeGreaterThan(50);
  expect([...keys].filter((key) => !new RegExp(`[\`. ]${key}[\`.:]`).test(text))).toEqual([]);
});

test('the examples load', () => {
  const folder = mkdtempSync(join(tmpdir(), 'slipway-docs-'));
  const text = example('setup')
    .replace('{ file: secrets/discord-token }', 'token')
    .replace(/access:\n.*\n/, example('security').replace('[test]', '[home]'));
  writeFileSync(join(folder, 'slipway.yaml'), text + example('deploy').replace(/^(?=.)/gm, '    '));
  const { config } = loadConfig(join(folder, 'slipway.yaml'));
  rmSync(folder, { recursive: true });
  expect([config.clusters.home.gates.length, config.access.operator.length]).toEqual([3, 2]);
});

test('the example for Compose loads', () => {
  const folder = mkdtempSync(join(tmpdir(), 'slipway-docs-'));
  writeFileSync(join(folder, 'discord-token'), 'token');
  writeFileSync(join(folder, 'slipway.yaml'), example('running').replace('/run/secrets', folder));
  const { config } = loadConfig(join(folder, 'slipway.yaml'));
  rmSync(folder, { recursive: true });
  expect([config.discord.token, config.redis.url]).toEqual(['token', 'redis://redis']);
});

test('every way that a run can stop has its row', () => {
  const rows = [...page('runs').matchAll(/^\| `([a-z-]+)` /gm)].map(([, state]) => state);
  expect([...rows, 'queued', 'running', 'waiting'].sort()).toEqual(Object.keys(STATE_MARKS).sort());
});

test('every link between the pages leads to a file, and to a heading in it', () => {
  const anchorsIn = (file) =>
    [...readFileSync(file, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const pages = ['README.md', ...readdirSync('docs').map((name) => `docs/${name}`)];
  const links = pages
    .filter((file) => file.endsWith('.md'))
    .flatMap((from) =>
      [...readFileSync(from, 'utf8').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(
        ([, path, anchor]) => ({ from, to: path ? join(dirname(from), path) : from, anchor }),
      ),
    );
  expect(links.length).toBeGreaterThan(30);
  expect(
    links.filter(({ to, anchor }) => !existsSync(to) || (anchor && !anchorsIn(to).includes(anchor))),
  ).toEqual([]);
});
