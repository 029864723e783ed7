import { z } from 'zod';
import type { EtcdView, Member } from '../../src/etcd/view.ts';

// A member that is slow to answer is not down. etcd 3.4 can drop a linearizable read in a change of leader, and
// that member's later reads then queue behind it until it times out: 15 s, with k3s's settings. Its writes go on.

/** The members that answered a look but proved no quorum, and the last entry that was committed by then. */
export const stallSchema = z.object({ members: z.array(z.string()), committed: z.number() });
export type Stall = z.output<typeof stallSchema>;

export function stallIn({ members }: EtcdView): Stall {
  return {
    members: members.filter(({ condition }) => condition === 'no-quorum').map(({ id }) => id),
    committed: Math.max(0, ...members.map(({ status }) => status?.raftIndex ?? 0)),
  };
}

/**
 * Counts a stalled member as healthy if it follows the leader and has applied an entry that was committed after its
 * stall was seen, which takes a quorum. Earlier progress proves nothing, so a real loss counts from its first look.
 */
export function creditProgress(view: EtcdView, before: Stall | undefined): EtcdView {
  const leader = view.members.find((member) => member.leader);
  if (!before || !leader) return view;
  const isInTouch = ({ id, condition, status }: Member): boolean =>
    condition === 'no-quorum' &&
    before.members.includes(id) &&
    status?.leaderId === leader.id &&
    status.appliedIndex > before.committed;
  return {
    ...view,
    members: view.members.map((member) => (isInTouch(member) ? { ...member, condition: 'healthy' } : member)),
    quorumProven: view.quorumProven || view.members.some(isInTouch),
  };
}
