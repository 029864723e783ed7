import { Queue, Worker } from 'bullmq';
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { removeTree } from '../../lab/folder.ts';
import { createLog } from '../../src/common/log.ts';
import { sleep } from '../../src/common/time.ts';
import { done } from '../../src/runs/api/outcome.ts';
import { EmbeddedRedis } from '../../src/runs/store/embedded-redis.ts';
import { QUEUE_PREFIX } from '../../src/runs/store/queues.ts';
import { connectRedis } from '../../src/runs/store/redis.ts';
import { useEngine } from '../support/engine.ts';
import { scratchFolder } from '../support/lab.ts';

const [dir, log] = [scratchFolder(), createLog('silent', String)];
/** It outlasts each worker. */
const redis = new EmbeddedRedis(dir, log);
const engine = useEngine();
let queueOptions;

beforeAll(async () => {
  await redis.start();
  queueOptions = { connection: connectRedis(redis.socket, 'wait', log), prefix: QUEUE_PREFIX };
});
beforeEach(async () => {
  await queueOptions.connection.flushall();
  engine.settings.redisUrl = redis.socket;
});
afterAll(async () => {
  queueOptions.connection.disconnect();
  await redis.release(true);
  await removeTree(dir);
});

/** A run whose one step hangs at its first try. */
async function runInMidStep() {
  const act = async ({ signal }) => {
    if (engine.effects.push('try') === 1) await sleep(60_000, signal);
    return done();
  };
  const id = await engine.confirmed({ steps: () => [engine.step('work', { act })] });
  await expect.poll(() => engine.effects, { interval: 10 }).toEqual(['try']);
  return id;
}

test("a worker that starts alone takes a dead worker's run without waiting for its lock", async () => {
  const id = await runInMidStep();
  await engine.systems.pop().close();
  const dead = new Worker('change', null, { ...queueOptions, lockDuration: 600_000 });
  await expect.poll(async () => (await dead.getNextJob('dead', { block: false }))?.name).toBe(id);
  await dead.close(true);

  await engine.open();
  await engine.reaches(id, 'succeeded');
});

test("a worker that starts beside a live one leaves that one's runs alone", async () => {
  const id = await runInMidStep();
  const queue = new Queue('change', queueOptions);
  onTestFinished(() => queue.close());
  const active = async () => (await queue.getActive()).map((job) => [job.name, job.attemptsStarted]);
  const before = await active();

  await engine.open();
  expect(await active()).toEqual(before);
  expect(before).toEqual([[id, expect.any(Number)]]);
});
