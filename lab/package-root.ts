import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const above = dirname(dirname(fileURLToPath(import.meta.url)));

/** The same whether this file runs from `lab/` in a test, or compiled from `dist/lab/`. */
export const PACKAGE_ROOT = existsSync(join(above, 'package.json')) ? above : dirname(above);
