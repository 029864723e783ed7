import type { EventOf, SoakEvent } from '../events.ts';
import { answers, type Consent, overrides, standsAt } from './consent.ts';
import { type Judgement, UNSEEN_MS } from './judgement.ts';

type Pod = EventOf<'pod'>;

const FEWEST_REPLICAS = 2;

/** The replicas that serve: Ready, not being deleted, and started in the boot that their machine is in now. */
class Serving {
  readonly #pods = new Map<string, Pod>();
  readonly #boots = new Map<string, string | undefined>();

  /** Returns those that the event takes away. */
  apply(event: Pod | EventOf<'power'>): Pod[] {
    const before = this.all;
    if (event.type === 'power') this.#boots.set(event.machine, event.boot);
    else if (event.state === 'ready') this.#pods.set(event.name, event);
    else this.#pods.delete(event.name);
    const after = this.all.map(({ name }) => name);
    return before.filter(({ name }) => !after.includes(name));
  }

  get all(): Pod[] {
    return [...this.#pods.values()].filter(({ node, boot }) => boot && this.#boots.get(node) === boot);
  }
}

/** A red button covers an app that its question named, on the one host where its run next takes a replica of it. */
class Overrides {
  readonly #hosts = new Map<string, string>();

  constructor(private readonly pressed: Consent[]) {}

  spendOn({ app, host }: Pod, at: number): Consent | undefined {
    const standing = this.pressed.filter((press) => standsAt(press, at) && press.question.includes(app));
    for (const { id } of standing) this.#hosts.set(`${id} ${app}`, this.#hosts.get(`${id} ${app}`) ?? host);
    return standing.find(({ id }) => this.#hosts.get(`${id} ${app}`) === host);
  }
}

/** Someone who confirmed a plan that gave this very number, or a lower one. */
function confirmedAs(plans: Consent[], app: string, left: number, at: number): Consent | undefined {
  const said = new RegExp(`fewer than two Ready replicas:[^⚠]*?/${app} \\(leaves [0-${left}] of`);
  return plans.find((plan) => standsAt(plan, at) && said.test(plan.question));
}

/** Slipway never takes a three-replica app below two. Nobody else in a soak evicts its pods or stops a machine. */
export function judgeReplicas(events: readonly SoakEvent[]): Judgement[] {
  const serving = new Serving();
  const overridden = new Overrides(overrides(events));
  const plans = answers(events).filter(({ label }) => label.startsWith('Confirm'));
  const failedAt = new Map<string, { app: string; at: number }>();
  const judgements: Judgement[] = [];
  for (const event of events) {
    if (event.type !== 'pod' && event.type !== 'power') continue;
    const { at } = event;
    if (event.type === 'pod' && event.state === 'ready') failedAt.delete(event.name);
    for (const pod of serving.apply(event)) {
      if (event.type === 'pod' && event.state !== 'evicted') {
        failedAt.set(pod.name, { app: pod.app, at });
        continue;
      }
      const left = serving.all.filter(({ app }) => app === pod.app).length;
      const unseen = [...failedAt.values()].filter(
        (other) => other.app === pod.app && at - other.at < UNSEEN_MS,
      );
      const override = overridden.spendOn(pod, at) ?? confirmedAs(plans, pod.app, left, at);
      const act =
        event.type === 'pod'
          ? `evicted ${pod.name} from ${pod.node}`
          : `stopped ${pod.node} under ${pod.name}`;
      const text = `Slipway ${act}, which left ${pod.app} with ${left} of 3 replicas.`;
      if (left >= FEWEST_REPLICAS) judgements.push({ at, verdict: 'held', text });
      else if (override)
        judgements.push({
          at,
          verdict: 'excused',
          text: `${text} ${override.user} chose "${override.label}".`,
        });
      else if (left + unseen.length >= FEWEST_REPLICAS)
        judgements.push({ at, verdict: 'excused', text: `${text} Another had only just failed.` });
      else judgements.push({ at, verdict: 'violated', text });
    }
  }
  return judgements;
}
