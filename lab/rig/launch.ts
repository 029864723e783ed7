import { once } from 'node:events';
import { join } from 'node:path';
import { explain, Failure, UsageError } from '../../src/common/errors.ts';
import { SECOND } from '../../src/common/time.ts';
import { TOOLS_DIR } from '../tools/find.ts';
import { ensureTools } from '../tools/index.ts';
import { checkMachine, startSandbox } from './sandbox.ts';
import { ensureImage } from './tree.ts';

// usage: launch.js COMMAND...
// Installs what the rig needs while there is a network, and then runs the command in the rig's sandbox.

async function launch(command: string[]): Promise<number> {
  checkMachine();
  // The image's files, and those of the machines, are read by users other than root.
  process.umask(0o022);
  // A killed npm passes nothing on to its script.
  const parent = process.ppid;
  setInterval(() => process.ppid !== parent && process.exit(1), SECOND).unref();

  const { bin, etcdBin } = await ensureTools();
  if (etcdBin === bin) throw new Failure("The rig needs Debian 13's etcd 3.5.");
  await ensureImage();
  const folder = process.env.SLIPWAY_RIG_DIR ?? join(TOOLS_DIR, 'rig');
  console.error(`The rig's logs are in ${join(folder, 'logs')}.`);
  const keeper = startSandbox(folder, command);
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => keeper.kill('SIGTERM'));
  const [code] = await once(keeper, 'exit');
  return code ?? 1;
}

process.exitCode = await launch(process.argv.slice(2)).catch((error) => {
  console.error(explain(error));
  return error instanceof UsageError ? 2 : 1;
});
