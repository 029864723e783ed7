import { once } from 'node:events';
import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { removeTree } from '../lab/folder.ts';
import { Lab } from '../lab/lab.ts';
import type { Topology } from '../lab/topology.ts';
import { explain, raise } from '../src/common/errors.ts';
import { outputOf, runProgram } from '../src/common/program.ts';
import { HOUR } from '../src/common/time.ts';
import type { KubeApi } from '../src/kube/api.ts';
import { Person } from './person.ts';

/** The lab shortens these for its tests. A real bot has the defaults. */
function useDefaultTimes(config: object): void {
  const { clusters } = config as { clusters: Record<string, object> };
  for (const cluster of Object.values(clusters)) Object.assign(cluster, { timeouts: {}, watch: {} });
}

/** A lab for one measurement, with the ways into it. */
export class Rig {
  readonly person: Person;

  private constructor(readonly lab: Lab) {
    this.person = new Person(lab.discord, 'admin');
  }

  /** The lab's folder is removed afterwards, unless the work failed. */
  static async using<T>(topology: Topology, signal: AbortSignal, work: (rig: Rig) => Promise<T>): Promise<T> {
    const dir = await mkdtemp(join(tmpdir(), 'slipway-bench-'));
    const lab = await Lab.start({ dir, topology, signal, adjust: useDefaultTimes });
    const interrupted = once(lab.site.stopping.signal, 'abort').then(() => raise(new Error('Interrupted')));
    try {
      const result = await Promise.race([work(new Rig(lab)), interrupted]).finally(() => lab.stop());
      await removeTree(dir);
      return result;
    } catch (error) {
      if (!signal.aborted) throw new Error(`${explain(error)}\nThe lab's files are kept in ${dir}.`);
      await removeTree(dir);
      throw error;
    }
  }

  /** As the cluster's admin, to set work up and to check its outcome. */
  get api(): KubeApi {
    return this.lab.fleet.controlPlane.api;
  }

  get signal(): AbortSignal {
    return this.lab.site.stopping.signal;
  }

  get botPid(): number {
    return this.lab.bot.process?.pid ?? raise(new Error('The bot is not running'));
  }

  /** What a person's shell has: the lab's programs, its Nix and its kubeconfig. */
  get environment(): NodeJS.ProcessEnv {
    const { site, pki, flake } = this.lab;
    return {
      ...flake.environment(),
      PATH: [site.tools.bin, site.tools.nixBin, process.env.PATH].join(':'),
      KUBECONFIG: pki.adminKubeconfig,
      KUBECACHEDIR: site.path('pki/cache'),
    };
  }

  async run(argv: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
    const options = { env: { ...this.environment, ...env }, timeoutMs: HOUR, signal: this.signal };
    return outputOf(await runProgram(argv, options), argv.slice(0, 2).join(' '));
  }

  async restartBot(): Promise<void> {
    await this.lab.bot.stop();
    this.lab.bot.start();
    await this.lab.untilBotConnects();
  }
}
