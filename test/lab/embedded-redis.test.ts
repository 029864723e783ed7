import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { packageFile } from '../../src/common/package-file.ts';
import { pause } from '../../src/common/time.ts';
import { scratchFolder } from '../support/lab.ts';

const UNUSED_FOR_MS = 500;
const MODULE = pathToFileURL(packageFile('dist/src/runs/store/embedded-redis.js'));

let dir;
let users;
beforeEach(() => {
  [dir, users] = [scratchFolder(), []];
});
afterEach(async () => {
  for (const user of users) user.kill('SIGKILL');
  await expect.poll(processesLeft).toEqual([]);
  rmSync(dir, { recursive: true });
});

/** A process that uses the embedded Redis until it is killed. */
async function startUser() {
  const source = `
    const { EmbeddedRedis } = await import(${JSON.stringify(MODULE)});
    await new EmbeddedRedis(${JSON.stringify(dir)}, console, ${UNUSED_FOR_MS}).start();
    console.log('started');`;
  const user = spawn(process.execPath, ['--input-type=module', '--eval', source], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  users.push(user);
  await once(user.stdout, 'data');
  return user;
}

function processesLeft() {
  return readdirSync('/proc').filter((pid) => {
    try {
      return readlinkSync(`/proc/${pid}/cwd`).startsWith(dir);
    } catch {
      return false;
    }
  });
}

const redisPid = () => readFileSync(join(dir, 'redis/redis.pid'), 'utf8').trim();

test('Redis stays while any process uses it, and stops by itself once the last is killed', async () => {
  const [first, second] = [await startUser(), await startUser()];
  const pid = redisPid();
  first.kill('SIGKILL');
  await pause(3 * UNUSED_FOR_MS);
  expect(processesLeft()).toContain(pid);
  second.kill('SIGKILL');
  await expect.poll(processesLeft).toEqual([]);
});

test('a Redis that was killed is started again, and is looked after in the same way', async () => {
  const user = await startUser();
  const [before, killed] = [processesLeft(), redisPid()];
  process.kill(Number(killed), 'SIGKILL');
  await expect.poll(redisPid).not.toBe(killed);
  expect(processesLeft().filter((pid) => before.includes(pid))).toEqual([]);
  user.kill('SIGKILL');
  await expect.poll(processesLeft).toEqual([]);
});
