import { createRequire } from 'node:module';

/** Through the package's `imports`, which resolve the same from the source and from `dist`. */
export const VERSION: string = createRequire(import.meta.url)('#package.json').version;
