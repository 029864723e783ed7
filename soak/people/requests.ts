import { pause, SECOND } from '../../src/common/time.ts';
import type { Random } from '../random.ts';
import type { Session } from '../session.ts';
import type { Answers } from './answers.ts';
import { drawChange, type Errand } from './commands.ts';
import { anyone } from './crowd.ts';

/** Enough for runs to meet at the locks, and few enough that the queue moves. */
const MOST_OPEN_RUNS = 3;
const BAD_RELEASE_MS = 45 * SECOND;

/** Commits the releases. A bad one is put right a while later, so other runs may meet it meanwhile. */
export async function commit(session: Session, releases: Errand['releases'] = []): Promise<void> {
  for (const { machine, kind } of releases) {
    // As the plan of a removal advises, the first server is given a server to join.
    await session.lab.flake.release(machine, kind, { joins: true });
    session.timeline.record({ type: 'by-hand', text: `committed a release of ${machine}: ${kind}` });
    if (kind === 'good') continue;
    const later = pause(BAD_RELEASE_MS, session.signal);
    session.spawn(
      later.then(() => commit(session, session.signal.aborted ? [] : [{ machine, kind: 'good' }])),
    );
  }
}

/** People ask for changes, without waiting for each other's. */
export async function requestChanges(
  session: Session,
  answers: Answers,
  seed: Random,
  signal: AbortSignal,
): Promise<void> {
  for (let turn = 1; ; turn += 1) {
    const random = seed.fork(turn);
    const [user, errand] = [anyone(random), drawChange(random)];
    await pause(random.between(1, 6) * SECOND, signal);
    await session.waitFor(() => signal.aborted || session.channel.openRuns.length < MOST_OPEN_RUNS);
    if (signal.aborted) return;
    await commit(session, errand.releases);
    answers.expect(await session.chat.send(user, errand), 'fickle', random);
  }
}
