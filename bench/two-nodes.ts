import type { Rig } from './rig.ts';
import { addDeployment, momentWhen, movable, scale, untilSettled } from './workloads.ts';

export const CARGO = 'cargo';

/** Two workers that hand one Deployment back and forth, so that every drain starts from the same state. */
export class TwoNodes {
  full = 'worker-1';
  #empty = 'worker-2';
  #pods = 0;

  private constructor(private readonly rig: Rig) {}

  /** The shop goes, because its budget would make every drain a test of budgets. */
  static async prepare(rig: Rig): Promise<TwoNodes> {
    await rig.run(['kubectl', 'delete', '--namespace=shop', 'deployment/web', 'pdb/web']);
    await rig.run(['kubectl', 'cordon', 'worker-2', 'worker-3']);
    await addDeployment(rig, CARGO, 0);
    return new TwoNodes(rig);
  }

  /** Puts this many pods on the full node, and none anywhere else. */
  async load(pods: number): Promise<void> {
    this.#pods = pods;
    await scale(this.rig, CARGO, pods);
    await this.#settle();
  }

  /** Makes room on the other node, drains the full one, and returns the moment at which its pods were so. */
  async drain(
    work: (node: string) => Promise<unknown>,
    isSo: Parameters<typeof momentWhen>[2],
  ): Promise<number> {
    const { rig, full } = this;
    await rig.run(['kubectl', 'uncordon', this.#empty]);
    const moment = await momentWhen(rig, full, isSo, () => work(full));
    [this.full, this.#empty] = [this.#empty, full];
    await this.#settle();
    return moment;
  }

  async #settle(): Promise<void> {
    await untilSettled(
      this.rig,
      (pods) => movable(pods).length === this.#pods && movable(pods, this.full).length === this.#pods,
    );
  }
}

/** Each drains a node to the end, and calls `onStart` at the click or the Enter key. */
export type Drainer = (rig: Rig, node: string, onStart: () => void) => Promise<void>;

export const slipwayDrain: Drainer = async ({ person }, node, onStart) => {
  const run = await person.start(`/node drain node:${node}`);
  const confirm = await person.planOf(run);
  onStart();
  await confirm();
  await person.successOf(run);
};

export const kubectlDrain: Drainer = async (rig, node, onStart) => {
  onStart();
  await rig.run(['kubectl', 'drain', node, '--ignore-daemonsets', '--delete-emptydir-data']);
};
