import { delimiter } from 'node:path';
import { condaEnvironment } from '../../lab/tools/conda.ts';
import { ensureChromium, ensureTools } from '../../lab/tools/index.ts';

/** Downloads come first, so that they count against no test's time limit. */
export default async function installTools({ name }) {
  const [{ bin }] = await Promise.all([
    ensureTools(),
    condaEnvironment(['seaweedfs']),
    name === 'runbooks' && ensureChromium(),
  ]);
  process.env.PATH = [process.env.PATH, bin].join(delimiter);
}
