import type { EtcdMember } from '../../lab/cluster/etcd-member.ts';
import type { Lab } from '../../lab/lab.ts';
import type { LabProcess } from '../../lab/processes.ts';
import { pause, SECOND } from '../../src/common/time.ts';
import type { Timeline } from '../timeline.ts';

type Listed = Awaited<ReturnType<EtcdMember['listMembers']>>;

const nodeOf = ({ name }: Listed[number]): string => name.replace(/-\w{8}$/, '');

function followProcesses({ site, fleet }: Lab, timeline: Timeline): void {
  const follow = (node: string, process: LabProcess): void => {
    timeline.record({ type: 'etcd-started', node });
    // A machine that stops kills its member. One that was removed exits by itself.
    void process.exited.then(() =>
      timeline.record({ type: 'etcd-exited', node, wasStopped: process.child.signalCode !== null }),
    );
  };
  for (const { node, process } of fleet.members) if (process?.pid) follow(node, process);
  site.processes.events.on('started', (process, logName) => {
    if (logName.endsWith('-etcd')) follow(logName.slice(0, -'-etcd'.length), process);
  });
}

/** From the first that answers a linearizable read. That one is moved to the front, to be asked first next time. */
async function listThrough(members: EtcdMember[], voters: string[]): Promise<Listed | undefined> {
  for (const member of members.filter(({ node, process }) => process?.pid && voters.includes(node))) {
    if (!(await member.isHealthy('--dial-timeout=1s', '--command-timeout=1s'))) continue;
    members.unshift(...members.splice(members.indexOf(member), 1));
    const listed = await member.listMembers().catch(() => undefined);
    if (listed) return listed;
  }
  return undefined;
}

/** Records each member's start and exit as it happens, and asks etcdctl every second for a quorum and the members. */
export async function observeEtcd(lab: Lab, timeline: Timeline, signal: AbortSignal): Promise<void> {
  followProcesses(lab, timeline);
  const { members } = lab.fleet;
  let last = { since: 0, listed: [] as Listed, voters: members.map(({ node }) => node) };
  for (; !signal.aborted; await pause(SECOND, signal)) {
    const since = timeline.now;
    const listed = await listThrough(members, last.voters);
    if (!listed) {
      timeline.record({ type: 'no-quorum', since });
      continue;
    }
    // A member has no name until it has started.
    for (const gone of last.listed.filter(
      ({ id, name }) => name && !listed.some((member) => member.id === id),
    ))
      timeline.record({
        type: 'irreversible',
        since: last.since,
        step: 'remove the member',
        node: nodeOf(gone),
      });
    last = { since, listed, voters: listed.filter(({ isLearner }) => !isLearner).map(nodeOf) };
    timeline.record({ type: 'quorum', since, voters: last.voters });
  }
}
