import { delimiter } from 'node:path';
import { condaEnvironment } from '../../lab/tools/conda.ts';
import { ensureChromium, ensureTools } from '../../lab/tools/index.ts';

export default async function installTools() {
  const [{ bin }] = await Promise.all([ensureTools(), ensureChromium(), condaEnvironment(['seaweedfs'])]);
  process.env.PATH = [process.env.PATH, bin].join(delimiter);
}
