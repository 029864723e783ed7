import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { until } from '../../lab/wait.ts';
import { COMMIT } from '../../src/runs/store/scripts.ts';

/** Splits one command off the front of a stream in Redis's protocol, if it is all there. */
function takeCommand(buffer) {
  const numberAt = (offset) => {
    const end = buffer.indexOf('\r\n', offset);
    return end < 0 ? undefined : { value: Number(buffer.toString('latin1', offset + 1, end)), next: end + 2 };
  };
  const head = numberAt(0);
  if (!head) return undefined;
  const words = [];
  let offset = head.next;
  while (words.length < head.value) {
    const length = numberAt(offset);
    if (!length || buffer.length < length.next + length.value + 2) return undefined;
    words.push(buffer.toString('utf8', length.next, length.next + length.value));
    offset = length.next + length.value + 2;
  }
  return { words, bytes: buffer.subarray(0, offset) };
}

/**
 * Moves the lab's bot onto a Redis behind a proxy, which sees every record that the bot writes. That gives a test
 * an exact moment to act at, with no hook in the bot. `onWrite(run)` may return `drop` to lose the write.
 */
export async function tapRedis(lab, adjust = () => {}) {
  const { site } = lab.lab;
  const [host, dir] = [site.addressOf('redis'), site.path('shared-redis')];
  mkdirSync(dir);
  const argv = [
    site.tool('redis-server'),
    '--bind',
    host,
    '--port',
    '22390',
    '--dir',
    dir,
    '--appendonly',
    'yes',
    '--appendfsync',
    'always',
    '--protected-mode',
    'no',
  ];
  const tap = {
    onWrite: undefined,
    onCommand: undefined,
    startRedis: () => Object.assign(tap, { redis: site.processes.start('redis', argv) }),
  };
  tap.startRedis();

  const proxy = createServer({ noDelay: true }, (client) => {
    const server = connect({ host, port: 22390, noDelay: true }).on('error', () => client.destroy());
    let pending = Buffer.alloc(0);
    server.pipe(client);
    client.on('error', () => {}).on('close', () => server.end());
    client.on('data', (chunk) => {
      pending = Buffer.concat([pending, chunk]);
      for (let command = takeCommand(pending); command; command = takeCommand(pending)) {
        pending = pending.subarray(command.bytes.length);
        tap.onCommand?.(command.words);
        if (command.words[1] === COMMIT && tap.onWrite?.(JSON.parse(command.words[6])) === 'drop')
          return void client.destroy();
        server.write(command.bytes);
      }
    });
  });
  await once(proxy.listen(22391, host), 'listening');
  site.stopping.signal.addEventListener('abort', () => proxy.close());
  tap.cli = (...args) => site.run([site.tool('redis-cli'), '-h', host, '-p', '22390', ...args]);
  await until('Redis', () => tap.cli('ping'));
  await lab.restartBot((config, cluster) => {
    config.redis = { url: `redis://${host}:22391` };
    adjust(config, cluster);
  });
  return tap;
}
