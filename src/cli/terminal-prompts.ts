import { createInterface } from 'node:readline/promises';
import type { Prompt } from '../runs/record.ts';

export interface Decision {
  choice: string;
  typed?: string;
}

/** With nobody to ask. `--yes` confirms, but never picks a way around a guard; nothing means keep waiting. */
export function decideUnattended({ choices }: Prompt, yes: boolean): Decision | undefined {
  const choice = (yes ? ['confirm', 'again', 'decline', 'cancel'] : ['cancel'])
    .map((id) => choices.find((offered) => offered.id === id))
    .find(Boolean);
  return choice && { choice: choice.id, typed: choice.typed };
}

/** Nothing if the signal aborts first, as when someone answers in Discord. */
export async function askAtTerminal({ choices }: Prompt, signal: AbortSignal): Promise<Decision | undefined> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new AbortController();
  terminal.on('SIGINT', () => closed.abort()).on('close', () => closed.abort());
  const ask = (question: string): Promise<string> =>
    terminal.question(question, { signal: AbortSignal.any([signal, closed.signal]) });
  try {
    const menu = choices.map(({ label }, index) => `[${index + 1}] ${label}`).join('  ');
    for (;;) {
      const choice = choices[Number(await ask(`${menu}\nChoose a number: `)) - 1];
      if (choice)
        return { choice: choice.id, typed: choice.typed && (await ask(`Type ${choice.typed} to confirm: `)) };
    }
  } catch {
    return signal.aborted ? undefined : { choice: 'cancel' };
  } finally {
    terminal.close();
  }
}
