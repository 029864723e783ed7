import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { packageFile } from '../dist/src/common/package-file.js';
import { configJsonSchema } from '../dist/src/config/json-schema.js';

const file = packageFile('slipway.schema.json');
writeFileSync(file, JSON.stringify(configJsonSchema(), null, 2));
execFileSync(packageFile('node_modules/.bin/biome'), ['format', '--write', file], { cwd: packageFile('.') });
