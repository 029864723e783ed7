import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { commands } from '../../commands/index.ts';
import { loadConfig } from '../../src/config/load.ts';
import { configSchema } from '../../src/config/schema.ts';
import { usageOf } from '../../src/requests/command-text.ts';

const page = (name) => readFileSync(`docs/${name}.md`, 'utf8');
const example = (name) => /```yaml\n([\s\S]*?)```/.exec(page(name))[1];

test('the table of commands has each one, with its options and role', () => {
  const rows = [...page('commands').matchAll(/^\| `(\/.*?)` +\| (viewer|operator|admin) +\|/gm)].map(
    ([, usage, role]) => [usage, role],
  );
  expect(rows).toEqual(commands.map((command) => [usageOf(command), command.role]));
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
