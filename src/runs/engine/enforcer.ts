import { Refusal } from '../../common/errors.ts';
import { type RemoteCall, withAuditor } from '../../common/remote-calls.ts';
import type { Policy } from '../../policy/policy.ts';
import { AccessDenied, requireRoleOnAll } from '../../policy/roles.ts';
import type { Journal } from '../../state/journal.ts';
import type { Disruption } from '../api/disruption.ts';
import { hasChangedAnything, isGoingBack } from '../api/status.ts';
import type { Claim } from './claim.ts';

/** What the code that is running may send. With none, it may only look. */
export interface Permit {
  mayDisrupt: boolean;
  /** Called before each change, and throws to hold it back. */
  beforeChange(): Promise<void>;
}

/** Holds a run to the policy of all that it touches, and each remote call to what the run has declared. */
export class Enforcer {
  constructor(
    private readonly claim: Claim,
    readonly policy: Policy,
    private readonly journal: Journal,
  ) {}

  /** Why no new change may begin now, if none may. */
  async restriction(clusters = this.claim.run.scope.clusters): Promise<string | undefined> {
    const restrictions = await this.policy.restrictionsOn(clusters);
    if (isGoingBack(this.claim.run)) return restrictions.find(({ isDamaged }) => !isDamaged)?.reason;
    return restrictions[0]?.reason ?? (await this.claim.store.whyUnrecordable());
  }

  /** The faults of the state folder's that would stop any other change, for a rollback's plan to tell. */
  async waivedFaults(clusters: string[]): Promise<string[]> {
    if (!this.claim.run.isRollback) return [];
    const damaged = (await this.policy.restrictionsOn(clusters)).filter(({ isDamaged }) => isDamaged);
    const faults = [...damaged.map(({ reason }) => reason), (await this.claim.store.whyUnrecordable()) ?? []];
    return faults.flat().map((fault) => `${fault} A rollback goes ahead regardless.`);
  }

  async isFrozen(): Promise<boolean> {
    return (await this.policy.restrictionsOn(this.claim.run.scope.clusters)).some(
      ({ kind }) => kind === 'frozen',
    );
  }

  /** A run that has changed nothing is refused outright. One that has is paused instead, before its next change. */
  async admit(clusters: string[]): Promise<void> {
    const { run } = this.claim;
    if (run.kind === 'read' || run.harmless) return;
    this.#requireRole(clusters);
    const restriction = run.dryRun || hasChangedAnything(run) ? undefined : await this.restriction(clusters);
    if (restriction) throw new Refusal(restriction);
  }

  requireDeclared({ machines = [], host, member, cluster }: Disruption): void {
    const { scope } = this.claim.run;
    const named = [...machines, ...(host ? [host] : [])].map(({ name }) => name);
    const { clusters } = this.policy.scopeOf(named.map((machine) => ({ machine })));
    const undeclared = [
      ...named.filter((name) => !scope.machines.includes(name)),
      ...[...clusters, member?.cluster, cluster].filter((name) => name && !scope.clusters.includes(name)),
    ];
    if (undeclared.length > 0)
      throw new Error(`A step would disrupt ${undeclared[0]}, which no plan has touched`);
  }

  /** Journals the remote calls that the work makes, and turns down those that it may not. */
  audit<T>(permit: Permit | undefined, work: () => Promise<T>): Promise<T> {
    return withAuditor(async (call) => {
      const { system, target, command, changes } = call;
      if (changes || call.disrupts) await this.#requirePermitted(call, permit);
      else if (call.stages && !permit) await this.#requireOpen(target);
      const { id, cluster } = this.claim.run;
      await this.journal.record({
        type: 'remote',
        run: id,
        cluster,
        text: command,
        details: { system, target, changes },
      });
      if (changes) await this.claim.assertOwned();
    }, work);
  }

  async #requirePermitted(
    { system, target, cluster, command, disrupts }: RemoteCall,
    permit?: Permit,
  ): Promise<void> {
    const { scope, harmless } = this.claim.run;
    if (!permit || harmless) throw new Error(`A change outside a changing step: ${command}`);
    if (disrupts && !permit.mayDisrupt)
      throw new Error(`A disruption that its step has not declared: ${command}`);
    const isDeclared =
      system === 'kubernetes' || system === 'etcd'
        ? scope.clusters.includes(cluster ?? '')
        : scope.machines.includes(target);
    if (!isDeclared)
      throw new Error(`A change on ${cluster ?? target}, which no plan has touched: ${command}`);
    await permit.beforeChange();
  }

  /** Even a dry run may not put a new system on a machine whose owners allow no changes. */
  async #requireOpen(machine: string): Promise<void> {
    const clusters = [
      ...new Set([...this.claim.run.scope.clusters, ...this.policy.scopeOf([{ machine }]).clusters]),
    ];
    this.#requireRole(clusters);
    const restriction = await this.restriction(clusters);
    if (restriction)
      throw new Refusal(restriction, {
        details: [`Even a dry run would run the new system's code on ${machine}.`],
      });
  }

  #requireRole(clusters: string[]): void {
    const { requester, role, title } = this.claim.run;
    try {
      requireRoleOnAll(requester, role, title, clusters);
    } catch (error) {
      throw error instanceof AccessDenied ? new Refusal(error.message) : error;
    }
  }
}
