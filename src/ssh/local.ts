import { join } from 'node:path';
import { outputOf, runProgram } from '../common/program.ts';
import { auditCall } from '../common/remote-calls.ts';
import { MINUTE, withTimeLimit } from '../common/time.ts';
import type { ChangeTarget } from './change.ts';

/**
 * The bot's own machine, for a program that changes another one from here. Like any change, it outlives the bot and
 * happens once. Each `subject` has its own lock and markers.
 */
export function fromHere(stateDir: string, subject: string, env: NodeJS.ProcessEnv = {}): ChangeTarget {
  return {
    name: "Slipway's own machine",
    paths: { slipway: join(stateDir, 'changes', subject) },
    async output(what, script, { change, timeoutMs = MINUTE, signal } = {}) {
      const command = (change ?? script).text.trim();
      await auditCall({
        system: 'local',
        target: subject,
        command,
        changes: change !== undefined,
        disrupts: change?.disrupts,
      });
      // As over SSH, running out of time ends the wait and not the change.
      const result = await withTimeLimit(timeoutMs, signal, (limited) =>
        runProgram(['sh', '-c', script.text], { timeoutMs: timeoutMs + MINUTE, signal: limited, env }),
      );
      return outputOf(result, what);
    },
  };
}
