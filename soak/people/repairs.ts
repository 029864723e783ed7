import type { NodeSpec } from '../../lab/topology.ts';
import { MINUTE, pause, SECOND } from '../../src/common/time.ts';
import { requests } from '../checks/consent.ts';
import type { Random } from '../random.ts';
import type { Session } from '../session.ts';
import type { Answers } from './answers.ts';
import type { Errand } from './commands.ts';
import { anAdmin } from './crowd.ts';
import { commit } from './requests.ts';

/** Long enough for other commands to meet the node as it is. */
const LEFT_ALONE_MS = 15 * SECOND;

/** Slipway has no command that installs k3s. */
type Remedy = Errand | 'reinstall';

/** What an admin would try for this node, in order. Nothing if it is well. */
function remediesFor(session: Session, { name, role, host }: NodeSpec): Remedy[] {
  const node = session.nodes.find((candidate) => candidate.name === name);
  const releases = [{ machine: name, kind: 'good' as const }];
  const deploy = { kind: 'deploy', target: name, options: 'rejoin:true', releases };
  if (role === 'server' && !session.voters.includes(name))
    return [{ kind: 'node promote', target: name, releases }];
  if (!node) return [host ? deploy : 'reinstall'];
  if (host && !session.lab.fleet.machine(name).isOn) return [{ kind: 'guest start', target: name }, deploy];
  if (node.isReady) return node.isCordoned ? [{ kind: 'node uncordon', target: name }] : [];
  if (!host) return ['reinstall'];
  return [
    deploy,
    { kind: 'host switch', target: host, releases: [...releases, { machine: host, kind: 'good' }] },
  ];
}

function isInHand({ channel, nodes, timeline }: Session, { name }: NodeSpec): boolean {
  const cordoner = nodes.find((node) => node.name === name)?.cordonedBy;
  const named = requests(timeline.events).filter(
    ({ kind, target }) => target === name && kind === 'node remove',
  );
  return channel.openRuns.some(({ id }) => id === cordoner || named.some(({ run }) => run === id));
}

/** An admin brings back what runs have left removed, stopped, broken or cordoned, so that the soak can go on. */
export async function repairNodes(
  session: Session,
  answers: Answers,
  seed: Random,
  signal: AbortSignal,
): Promise<void> {
  const { lab, timeline, chat, channel } = session;

  async function apply(remedy: Remedy, node: string, random: Random): Promise<void> {
    if (remedy === 'reinstall') {
      timeline.record({ type: 'by-hand', text: `installed k3s on ${node} again` });
      return lab.fleet.installation(node).reinstall();
    }
    await commit(session, remedy.releases);
    const run = await chat.send(anAdmin(random), remedy);
    answers.expect(run, 'intent', random);
    if (run) await session.waitFor(() => signal.aborted || channel.runs.get(run)?.hasEnded, 5 * MINUTE);
  }

  async function lookAfter(spec: NodeSpec): Promise<void> {
    const needsNothing = (): boolean => remediesFor(session, spec).length === 0;
    for (let [turn, tries] = [1, 0]; !signal.aborted; await pause(SECOND, signal)) {
      if (needsNothing()) tries = 0;
      if (needsNothing() || isInHand(session, spec)) continue;
      await pause(LEFT_ALONE_MS, signal);
      const remedies = remediesFor(session, spec);
      const remedy = remedies[tries % remedies.length];
      if (!remedy || signal.aborted || isInHand(session, spec)) continue;
      await apply(remedy, spec.name, seed.fork(spec.name, turn));
      [turn, tries] = [turn + 1, tries + 1];
    }
  }

  await Promise.all(lab.site.topology.nodes.map(lookAfter));
}
