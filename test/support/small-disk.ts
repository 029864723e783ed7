import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { runProgram } from '../../src/common/program.ts';

/** A real filesystem at `folder`, in a mount namespace that only programs started with `enter` see. */
export async function smallDisk(folder, size = '24m') {
  mkdirSync(folder, { recursive: true });
  const script = `mount -t tmpfs -o size=${size},mode=700 none "$0" && echo mounted && exec cat`;
  const holder = spawn('unshare', ['--map-root-user', '--mount', 'sh', '-c', script, folder]);
  await once(holder.stdout, 'data');
  const enter = ['nsenter', `--target=${holder.pid}`, '--user', '--mount', '--preserve-credentials'];
  const path = (name) => `/proc/${holder.pid}/root${folder}/${name}`;
  return {
    enter,
    /** A file on it, as this process can reach it. */
    path,
    fill() {
      try {
        for (;;) writeFileSync(path('filler'), Buffer.alloc(2 ** 20), { flag: 'a' });
      } catch (error) {
        if (error.code !== 'ENOSPC') throw error;
      }
    },
    free: () => rmSync(path('filler'), { force: true }),
    async remount(mode) {
      const argv = [...enter, 'mount', '-o', `remount,bind,${mode}`, folder];
      const { code, stderr } = await runProgram(argv, { timeoutMs: 10_000 });
      if (code !== 0) throw new Error(stderr);
    },
    close: () => holder.stdin.end(),
  };
}
