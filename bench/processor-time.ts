import { readFile } from 'node:fs/promises';
import type { Breakdown } from './measurement.ts';
import type { Rig } from './rig.ts';

const MS_PER_TICK = 10;

/** By process: the lab itself, those that it has started, and Redis. */
async function usedSoFar(rig: Rig): Promise<Map<number, { name: string; ms: number }>> {
  const children = await readFile(`/proc/self/task/${process.pid}/children`, 'utf8').catch(() => '');
  const names = { [process.pid]: 'simulated parts', [rig.botPid]: 'bot' };
  const pids = [process.pid, rig.botPid, await rig.lab.bot.redisPid(), ...children.split(' ').map(Number)];
  const used = new Map<number, { name: string; ms: number }>();
  for (const pid of pids) {
    const stat = await readFile(`/proc/${pid}/stat`, 'utf8').catch(() => '');
    const [, program, rest] = /^\d+ \((.*)\) (.*)/.exec(stat) ?? [];
    if (!pid || !program || !rest) continue;
    const [user, system] = rest.split(' ').slice(11, 13);
    used.set(pid, { name: names[pid] ?? program, ms: (Number(user) + Number(system)) * MS_PER_TICK });
  }
  return used;
}

/** The processor time of each program while the work went on. A process that ends meanwhile is left out. */
export async function processorTime(rig: Rig, work: () => Promise<unknown>, per = 1): Promise<Breakdown> {
  const before = await usedSoFar(rig);
  await work();
  const breakdown: Breakdown = {};
  for (const [pid, { name, ms }] of await usedSoFar(rig)) {
    const spent = ms - (before.get(pid)?.ms ?? 0);
    if (spent > 0) breakdown[name] = (breakdown[name] ?? 0) + spent / per;
  }
  return breakdown;
}
