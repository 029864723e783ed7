import { setMaxListeners } from 'node:events';
import { pause, SECOND, withTimeLimit } from '../src/common/time.ts';
import { isViolation } from './checks/index.ts';
import { injectFaults } from './faults.ts';
import { Answers } from './people/answers.ts';
import { meddle } from './people/meddling.ts';
import { repairNodes } from './people/repairs.ts';
import { requestChanges } from './people/requests.ts';
import { tendRuns, windDown } from './people/tending.ts';
import { Random } from './random.ts';
import type { Session } from './session.ts';

export interface Settings {
  seed: number;
  forMs: number;
  keepGoing: boolean;
}

async function closeOnViolation(session: Session): Promise<void> {
  while (!session.signal.aborted && !session.findings.some(isViolation))
    await pause(2 * SECOND, session.signal);
  session.close();
}

/** Lets people and faults loose for the time given, then has every run ended, and takes a last look. */
export async function play(session: Session, { seed, forMs, keepGoing }: Settings): Promise<void> {
  const random = new Random(String(seed));
  const answers = new Answers(session, random.fork('answers'));
  if (!keepGoing) session.spawn(closeOnViolation(session));
  session.spawn(answers.run());
  await withTimeLimit(forMs, session.signal, (signal) => {
    setMaxListeners(0, signal);
    return Promise.all([
      requestChanges(session, answers, random.fork('changes'), signal),
      meddle(session, random.fork('meddling'), signal),
      tendRuns(session, random.fork('tending'), signal),
      repairNodes(session, answers, random.fork('repairs'), signal),
      injectFaults(session, random.fork('faults'), signal),
    ]);
  });
  if (session.signal.aborted) return;
  await windDown(session, answers, random.fork('wind-down'));
  await session.untilSeenAfresh();
}
