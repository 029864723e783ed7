import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

/** A file that ships in the package, found alike from the source and from `dist`. */
export function packageFile(path: string): string {
  return join(dirname(createRequire(import.meta.url).resolve('#package.json')), path);
}
