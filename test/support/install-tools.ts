import { delimiter } from 'node:path';
import { ensureChromium, ensureTools } from '../../lab/tools/index.ts';

export default async function installTools() {
  const [{ bin }] = await Promise.all([ensureTools(), ensureChromium()]);
  process.env.PATH = [process.env.PATH, bin].join(delimiter);
}
