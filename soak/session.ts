import { setMaxListeners } from 'node:events';
import type { Lab } from '../lab/lab.ts';
import { until } from '../lab/wait.ts';
import { pause } from '../src/common/time.ts';
import { type Finding, judge } from './checks/index.ts';
import { latest, type NodeState } from './events.ts';
import { Channel } from './observers/channel.ts';
import { observeEtcd } from './observers/etcd.ts';
import { observeMachines } from './observers/machines.ts';
import { observeNodes } from './observers/nodes.ts';
import { PodWatch } from './observers/pods.ts';
import { Chat } from './people/chat.ts';
import { Timeline } from './timeline.ts';

/** A lab under observation. Random people and faults act on it, or a test's script does. */
export class Session {
  readonly timeline: Timeline;
  readonly channel: Channel;
  readonly chat: Chat;
  readonly signal: AbortSignal;
  /** The first error in the soak's own work. It closes the session, since a blind check would pass. */
  failure?: unknown;
  readonly #closing = new AbortController();

  private constructor(readonly lab: Lab) {
    this.signal = AbortSignal.any([this.#closing.signal, lab.site.stopping.signal]);
    setMaxListeners(0, this.signal);
    this.timeline = new Timeline(lab.site.path('logs/timeline.jsonl'), this.signal);
    this.channel = new Channel(lab.discord, this.timeline);
    this.chat = new Chat(lab.discord, this.channel, this.timeline, this.signal);
  }

  /** Returns once the observers have had their first look. */
  static async open(lab: Lab): Promise<Session> {
    const session = new Session(lab);
    const { timeline, signal } = session;
    session.spawn(observeMachines(lab, timeline, signal));
    session.spawn(observeEtcd(lab, timeline, signal));
    session.spawn(session.channel.run(signal));
    if (!lab.site.topology.etcdOnly) {
      session.spawn(observeNodes(lab, timeline, signal));
      session.spawn(new PodWatch(lab, timeline).run(signal));
    }
    await session.untilSeenAfresh();
    return session;
  }

  get nodes(): NodeState[] {
    return latest(this.timeline.events, 'nodes')?.nodes ?? [];
  }

  get voters(): string[] {
    return latest(this.timeline.events, 'quorum')?.voters ?? [];
  }

  get findings(): Finding[] {
    return judge(this.timeline.events, this.timeline.now);
  }

  async untilSeenAfresh(): Promise<void> {
    const { events, now } = this.timeline;
    const looks = this.lab.site.topology.etcdOnly ? (['quorum'] as const) : (['quorum', 'nodes'] as const);
    const isSeen = (): boolean => looks.every((type) => (latest(events, type)?.since ?? -1) >= now - 1);
    await until('etcd and the API to answer', isSeen, { signal: this.signal });
  }

  /** Waits until something is so, but no longer than this. Says whether it is. */
  async waitFor(isSo: () => unknown, mostMs = Number.POSITIVE_INFINITY): Promise<boolean> {
    const deadline = this.timeline.now + mostMs;
    while (!isSo() && this.timeline.now < deadline && !this.signal.aborted) await pause(50, this.signal);
    return Boolean(isSo());
  }

  /** Lets work go on in the background. */
  spawn(work: Promise<unknown>): void {
    work.catch((error) => {
      if (!this.signal.aborted) this.failure = error;
      this.close();
    });
  }

  close(): void {
    this.#closing.abort();
  }
}
