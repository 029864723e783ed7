import { delimiter } from 'node:path';
import { condaEnvironment } from '../../lab/tools/conda.ts';
import { findOnPath } from '../../lab/tools/find.ts';

/** Redis is the only tool that the unit tests need. */
export default async function installRedis() {
  if (findOnPath('redis-server')) return;
  process.env.PATH = [process.env.PATH, await condaEnvironment(['redis-server'])].join(delimiter);
}
