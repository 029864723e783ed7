import { SECOND, sleep } from '../../../src/common/time.ts';
import type { Gate } from './index.ts';

/** An API server with a sick etcd endpoint flickers, and a crash-looping unit is active for a moment. */
const PASSES_IN_A_ROW = 3;
const BETWEEN_LOOKS_MS = SECOND / 5;
const PERIOD_FOR_EACH_GATE_MS = (PASSES_IN_A_ROW - 1) * BETWEEN_LOOKS_MS;

interface Watcher {
  signal: AbortSignal;
  problemWith(gate: Gate): Promise<string | undefined>;
  /** A person has chosen to go on without it. */
  isWaived(gate: Gate): boolean;
}

/**
 * Watches a machine's gates. They come true in turn, and the last then holds until all have passed together for one
 * settling period. A gate that failed before the run, or that is not among these, is watched by itself.
 */
export class Settling {
  readonly #together: Gate[];
  readonly #periodMs: number;
  /** When the machine was first seen up. A resumed run starts afresh. */
  #since?: number;

  constructor(gates: Gate[]) {
    this.#together = gates.filter(({ failingBefore, isBeyondRepair }) => !failingBefore && !isBeyondRepair);
    this.#periodMs = this.#together.filter(isAfterBoot).length * PERIOD_FOR_EACH_GATE_MS;
  }

  /** Returns what is wrong, or nothing once the gate has passed. */
  async watch(gate: Gate, watcher: Watcher): Promise<string | undefined> {
    if (!this.#together.includes(gate)) return await hold([gate], 0, watcher);
    const problem = await watcher.problemWith(gate);
    if (problem) return problem;
    if (isAfterBoot(gate)) this.#since ??= Date.now();
    if (gate !== this.#together.at(-1)) return undefined;
    const watched = this.#together.filter((one) => one === gate || !watcher.isWaived(one));
    const relapse = await hold(watched, (this.#since ?? 0) + this.#periodMs, watcher);
    if (relapse) this.#since = undefined;
    return relapse;
  }
}

/** A guest's unit runs long before the guest has booted. */
const isAfterBoot = ({ check }: Gate): boolean => check.kind !== 'booted';

async function hold(gates: Gate[], until: number, watcher: Watcher): Promise<string | undefined> {
  for (let passes = 1; ; passes += 1) {
    const problem = (await Promise.all(gates.map(watcher.problemWith))).find(Boolean);
    if (problem || (passes >= PASSES_IN_A_ROW && Date.now() >= until)) return problem;
    await sleep(BETWEEN_LOOKS_MS, watcher.signal);
  }
}
