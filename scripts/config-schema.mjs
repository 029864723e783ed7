import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { packageFile } from '../dist/src/common/package-file.js';
import { configJsonSchema } from '../dist/src/config/json-schema.js';
import { withHelp } from './config-help.mjs';

const manual = readFileSync(packageFile('docs/configuration.md'), 'utf8');
const file = packageFile('slipway.schema.json');
writeFileSync(file, JSON.stringify(withHelp(configJsonSchema(), manual), null, 2));
execFileSync(packageFile('node_modules/.bin/biome'), ['format', '--write', file], { cwd: packageFile('.') });
