import { createLog } from '../src/common/log.ts';
import { Journal } from '../src/state/journal.ts';
import type { Rig } from './rig.ts';

/** By the journal's line that ends each. The rest are gates. */
const STAGES: Record<string, RegExp> = {
  build: /Built /,
  copy: /The closure is on |Verified the runner/,
  checks: /Checked etcd|Moved etcd|Cordoned /,
  drain: /Drained /,
  restart: /Restarted /,
  boot: /The runner is booted|The Node is Ready/,
  workloads: /Uncordoned |The workloads of /,
};

export function journalOf({ lab }: Rig): Journal {
  const asIs = (text: string): string => text;
  return new Journal(lab.site.path('state'), asIs, createLog('silent', asIs));
}

/** From the request to the outcome. It leaves out Discord's pace, which would hide how the work itself grows. */
export async function timeInEngine(rig: Rig, run: string): Promise<number> {
  const times: number[] = [];
  for await (const { at } of journalOf(rig).read({ run })) times.push(Date.parse(at));
  return Math.max(...times) - Math.min(...times);
}

/** When each stage of a deploy or a rollout ended. */
export async function stagesOf(rig: Rig, run: string): Promise<{ name: string; at: number }[]> {
  const marks: { name: string; at: number }[] = [];
  for await (const { type, text, at } of journalOf(rig).read({ run })) {
    const stage = Object.entries(STAGES).find(([, pattern]) => pattern.test(text))?.[0] ?? 'gates';
    const name = { step: stage, question: 'plan', approval: 'Discord', outcome: 'gates' }[type];
    if (name) marks.push({ name, at: Date.parse(at) });
  }
  return marks;
}
