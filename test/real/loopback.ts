import { bringUpLoopback } from '../../lab/rig/network.ts';
import { requireSandbox } from '../../lab/rig/sandbox.ts';
import { ensureImage } from '../../lab/rig/tree.ts';

/** For the scenarios, which start a lab in the sandbox and no rig. */
export default async function setup() {
  requireSandbox();
  await bringUpLoopback((await ensureImage()).tree);
}
