import { readFileSync } from 'node:fs';
import { check } from './measurement.ts';

const SAMPLE_EVERY_MS = 10;

export function residentMiB(pid: number): number {
  const [, kib] = /^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8')) ?? [];
  check(kib !== undefined, `The process ${pid} has ended`);
  return Number(kib) / 1024;
}

/** The most that the process held while the work went on. It throws if the process dies meanwhile. */
export async function peakMiB(pid: number, work: () => Promise<unknown>): Promise<number> {
  let peak = residentMiB(pid);
  let timer: NodeJS.Timeout | undefined;
  const died = new Promise<never>((_, reject) => {
    timer = setInterval(() => {
      try {
        peak = Math.max(peak, residentMiB(pid));
      } catch (error) {
        reject(error);
      }
    }, SAMPLE_EVERY_MS);
  });
  await Promise.race([work(), died]).finally(() => clearInterval(timer));
  return peak;
}

/** Memory counts as flat if ten times the work takes at most this much more. */
export const FLAT = { ratio: 1.1 };
