import { describe, expect, test } from 'vitest';
import { HOUR } from '../../src/common/time.ts';
import { listenAddress } from '../../src/config/monitoring.ts';
import { loginDelayMs } from '../../src/discord/login-pace.ts';

test.each([
  ['127.0.0.1:9464', true],
  ['127.8.9.10:1', true],
  ['localhost:65535', true],
  ['[::1]:9464', true],
  ['0.0.0.0:9464', false],
  ['[::]:9464', false],
  ['192.0.2.1:9464', false],
  ['127.0.0.1.example.org:9464', false],
  ['127.0.0.1:0', false],
  ['127.0.0.1:65536', false],
  ['127.0.0.1', false],
  [':9464', false],
  [9464, false],
])('monitoring.listen: %s is allowed: %s', (listen, isAllowed) => {
  const problem = listenAddress.safeParse(listen).error?.issues[0].message;
  expect(problem).toEqual(isAllowed ? undefined : expect.stringContaining('must be a loopback address'));
});

describe('logins to Discord', () => {
  const delay = (remaining, resetAfter) =>
    loginDelayMs({ session_start_limit: { total: 1000, remaining, reset_after: resetAfter } });

  test('are not held up on an ordinary day', () => {
    expect([delay(1000, 0), delay(500, 24 * HOUR)]).toEqual([0, 0]);
  });

  test('never run out for a bot that crashes a second after each one', () => {
    let [remaining, leftMs] = [1000, 24 * HOUR];
    for (leftMs -= delay(remaining, leftMs); leftMs > 0; leftMs -= delay(remaining, leftMs)) {
      remaining -= 1;
      leftMs -= 1000;
    }
    expect(remaining).toBeGreaterThanOrEqual(0);
    expect(remaining).toBeLessThan(10);
  });
});
