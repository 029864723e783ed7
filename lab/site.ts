import { randomInt } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { codeOf } from '../src/common/errors.ts';
import { outputOf, runProgram } from '../src/common/program.ts';
import { MINUTE } from '../src/common/time.ts';
import { Processes } from './processes.ts';
import type { Tools } from './tools/index.ts';
import type { Topology } from './topology.ts';

/** Below the ephemeral range, so nothing takes a stopped machine's port, and clear of a real cluster's. */
export const PORTS = {
  ssh: 22022,
  installerSsh: 22122,
  kubelet: 20250,
  etcd: 22379,
  etcdPeer: 22380,
  api: 26443,
  rancher: 26444,
};

/** The ground that a lab stands on: its folder, its tools, and a block of loopback addresses of its own. */
export class Site {
  readonly processes: Processes;
  readonly stopping = new AbortController();
  readonly #addresses = new Map<string, string>();

  private constructor(
    readonly dir: string,
    readonly tools: Tools,
    readonly topology: Topology,
    private readonly block: string,
    /** Listening here is what claims the block. */
    readonly vipListener: Server,
  ) {
    setMaxListeners(0, this.stopping.signal);
    this.processes = new Processes(join(dir, 'logs'));
  }

  static async claim(dir: string, tools: Tools, topology: Topology): Promise<Site> {
    for (let tries = 1; ; tries += 1) {
      const block = `127.${randomInt(64, 250)}.${randomInt(256)}`;
      const listener = createServer({ noDelay: true });
      try {
        await once(listener.listen(PORTS.api, `${block}.1`), 'listening');
        return new Site(dir, tools, topology, block, listener);
      } catch (error) {
        if (codeOf(error) !== 'EADDRINUSE' || tries === 100) throw error;
      }
    }
  }

  get vip(): string {
    return `${this.block}.1`;
  }

  get program(): 'k3s' | 'rke2' {
    return this.topology.distribution === 'k3s' ? 'k3s' : 'rke2';
  }

  addressOf(machine: string): string {
    const address = this.#addresses.get(machine) ?? `${this.block}.${10 + this.#addresses.size}`;
    this.#addresses.set(machine, address);
    return address;
  }

  path(...parts: string[]): string {
    return join(this.dir, ...parts);
  }

  tool(name: string): string {
    const { bin, etcdBin, nixBin } = this.tools;
    if (name.startsWith('etcd') && !this.topology.hasOldEtcd) return join(etcdBin, name);
    return join(name.startsWith('nix') ? nixBin : bin, name);
  }

  async run(argv: string[], options: { env?: NodeJS.ProcessEnv; cwd?: string } = {}): Promise<string> {
    return outputOf(
      await runProgram(argv, { ...options, timeoutMs: 2 * MINUTE, signal: this.stopping.signal }),
      argv.slice(0, 2).join(' '),
    );
  }
}
