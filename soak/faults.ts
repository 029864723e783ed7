import { hostsOf } from '../lab/topology.ts';
import { formatDuration } from '../src/common/format.ts';
import { pause, SECOND } from '../src/common/time.ts';
import { kubectl } from './kubectl.ts';
import type { Random } from './random.ts';
import type { Session } from './session.ts';

/** How long a fault waits for a moment at which it matters. */
const AIM_MS = 10 * SECOND;

/** A fault that lasts is over after `forMs`, or when `signal` aborts. */
interface Span {
  forMs: number;
  signal: AbortSignal;
}

export async function killBot({ lab, timeline }: Session): Promise<void> {
  if (!lab.bot.process?.pid) return;
  timeline.record({ type: 'fault', kind: 'bot killed', text: 'killed the bot' });
  await lab.bot.process.stop('SIGKILL');
}

/** The bot starts it again, from its append-only file. */
async function restartRedis({ lab, timeline }: Session): Promise<void> {
  if (!(await lab.bot.redisPid())) return;
  timeline.record({ type: 'fault', kind: 'Redis restarted', text: 'killed Redis' });
  await lab.bot.stopRedis();
}

async function cutSsh({ lab, timeline }: Session, name: string, { forMs, signal }: Span): Promise<void> {
  const machine = lab.fleet.machine(name);
  if (machine.isSshCut) return;
  timeline.record({
    type: 'fault',
    kind: 'SSH cut',
    text: `cut SSH to ${name} for ${formatDuration(forMs)}`,
  });
  machine.isSshCut = true;
  machine.cutConnections();
  await pause(forMs, signal);
  machine.isSshCut = false;
}

/** One at a time, since two would stop the cluster whatever Slipway did. */
export async function freezeMember(
  { lab, timeline }: Session,
  node: string,
  { forMs, signal }: Span,
): Promise<void> {
  const process = lab.fleet.service(node).member?.process;
  const last = timeline.events.findLast(({ type }) => type === 'member-frozen' || type === 'member-thawed');
  if (!process?.pid || last?.type === 'member-frozen') return;
  timeline.record({
    type: 'fault',
    kind: 'member frozen',
    text: `froze etcd on ${node} for ${formatDuration(forMs)}`,
  });
  timeline.record({ type: 'member-frozen', node });
  process.signal('SIGSTOP');
  await Promise.race([pause(forMs, signal), process.exited]);
  process.signal('SIGCONT');
  timeline.record({ type: 'member-thawed', node });
}

/** A fault that the API is not there to take is not counted. */
function tryKubectl({ lab }: Session, ...args: string[]): Promise<boolean> {
  return kubectl(lab, ...args).then(
    () => true,
    () => false,
  );
}

/** Nothing would recreate it, and it names its node, so no cordon keeps it off. */
async function createPod(session: Session, node: string, { forMs, signal }: Span): Promise<void> {
  const name = `stray-${session.timeline.events.length}`;
  const overrides = JSON.stringify({
    spec: { nodeName: node, volumes: [{ name: 'scratch', emptyDir: {} }] },
  });
  if (await tryKubectl(session, 'run', name, '--image=lab/stray', `--overrides=${overrides}`))
    session.timeline.record({
      type: 'fault',
      kind: 'pod created',
      text: `created the pod ${name} on ${node}`,
    });
  await pause(forMs, signal);
  const remove = ['delete', 'pod', name, '--ignore-not-found', '--force', '--wait=false'];
  while (!session.signal.aborted && !(await tryKubectl(session, ...remove)))
    await pause(SECOND, session.signal);
}

async function uncordon(session: Session, node: string): Promise<void> {
  if (await tryKubectl(session, 'uncordon', node))
    session.timeline.record({
      type: 'fault',
      kind: 'node uncordoned',
      text: `uncordoned ${node} with kubectl`,
    });
}

type Fault = (session: Session, random: Random, signal: AbortSignal) => Promise<void>;

const lasting = (random: Random, least: number, most: number, signal: AbortSignal): Span => ({
  forMs: random.between(least, most) * SECOND,
  signal,
});

/** A node that a run is working on, if there is one soon. */
async function nodeInHand(session: Session, random: Random): Promise<string | undefined> {
  const cordoned = (): string[] =>
    session.nodes.flatMap(({ name, cordonedBy }) =>
      session.channel.openRuns.some(({ id }) => id === cordonedBy) ? name : [],
    );
  return (await session.waitFor(() => cordoned().length > 0, AIM_MS)) ? random.pick(cordoned()) : undefined;
}

const FAULTS: Fault[] = [
  killBot,
  restartRedis,
  (session, random, signal) => {
    const { topology } = session.lab.site;
    const machines = [...hostsOf(topology), ...topology.nodes.map(({ name }) => name)];
    const machine = random.pick(machines, (name) => (hostsOf(topology).includes(name) ? 4 : 1));
    return cutSsh(session, machine, lasting(random, 1, 20, signal));
  },
  (session, random, signal) =>
    freezeMember(session, random.pick(session.lab.fleet.members).node, lasting(random, 4, 25, signal)),
  async (session, random, signal) => {
    const [span, anyNode] = [
      lasting(random, 10, 30, signal),
      random.pick(session.lab.site.topology.nodes).name,
    ];
    await createPod(session, (await nodeInHand(session, random)) ?? anyNode, span);
  },
  async (session, random) => {
    const node =
      (await nodeInHand(session, random)) ?? session.nodes.find(({ isCordoned }) => isCordoned)?.name;
    if (node) await uncordon(session, node);
  },
];

/** Faults overlap, and half of them wait for a machine to go down or a pod to be evicted. Returns once all are over. */
export async function injectFaults(session: Session, seed: Random, signal: AbortSignal): Promise<void> {
  const { events } = session.timeline;
  const begun: Promise<void>[] = [];
  for (let turn = 1; ; turn += 1) {
    const random = seed.fork(turn);
    const fault = random.pick(FAULTS);
    await pause(random.between(5, 20) * SECOND, signal);
    const from = events.length;
    const isMidChange = (): boolean =>
      events
        .slice(from)
        .some((event) => event.type === 'power' || (event.type === 'pod' && event.state === 'evicted'));
    if (random.chance(0.5)) await session.waitFor(() => signal.aborted || isMidChange(), AIM_MS);
    if (signal.aborted) break;
    const work = fault(session, random, signal);
    session.spawn(work);
    begun.push(work);
  }
  await Promise.all(begun);
}
