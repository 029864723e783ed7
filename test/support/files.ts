import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';

/** Writes files on a lab machine, by their paths from its root. */
export function putFiles(machine, files) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(machine.path(path)), { recursive: true });
    writeFileSync(machine.path(path), text);
  }
}
