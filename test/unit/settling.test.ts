import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Settling } from '../../jobs/steps/gates/settling.ts';

beforeEach(() => vi.useFakeTimers({ now: 0 }));
afterEach(() => vi.useRealTimers());

const gate = (kind, rest) => ({ id: kind, check: { kind }, ...rest });
const [booted, node, readyz, cni] = ['booted', 'node', 'readyz', 'agent'].map((kind) => gate(kind));

/** Takes the gates in turn as a run does. `failsAt` says whether a gate fails at a time. */
async function play(gates, failsAt, { waived = [], others = [] } = {}) {
  const settling = new Settling(gates);
  const looks = {};
  const watcher = {
    signal: new AbortController().signal,
    isWaived: ({ id }) => waived.includes(id),
    async problemWith({ id }) {
      looks[id] = [...(looks[id] ?? []), Date.now()];
      return failsAt(id, Date.now()) ? id : undefined;
    },
  };
  const problems = new Set();
  const run = async () => {
    for (const one of [...gates, ...others]) {
      for (;;) {
        const problem = await settling.watch(one, watcher);
        if (!problem || waived.includes(one.id)) break;
        problems.add(problem);
        await new Promise((resolve) => setTimeout(resolve, 100));
      }
    }
    return Date.now();
  };
  const [endedAt] = await Promise.all([run(), vi.runAllTimersAsync()]);
  return { endedAt, looks, problems: [...problems] };
}

test.each([
  ['0.4 s for each gate, from when the Node is Ready', (id, at) => id === 'node' && at < 5000, 6200],
  ['and not longer for a gate that comes true within it', (id, at) => id === 'agent' && at < 600, 1200],
  ['but three looks at least after the last comes true', (id, at) => id === 'agent' && at < 3000, 3400],
  ['and all over again after a relapse', (id, at) => id === 'node' && at >= 900 && at < 1100, 2300],
])('the settling period is %s', async (_, failsAt, expected) => {
  const { endedAt, looks } = await play([booted, node, readyz, cni], failsAt);
  expect(endedAt).toBe(expected);
  for (const times of Object.values(looks))
    expect(times.slice(-3)).toEqual([expected - 400, expected - 200, expected]);
});

test('a unit that dies after its own gate has passed is caught', async () => {
  const { problems } = await play([booted, node, cni], (id, at) => id === 'booted' && at > 300 && at < 2000);
  expect(problems).toEqual(['booted']);
});

test('a waived gate holds up no other', async () => {
  const { problems } = await play([node, cni], (id) => id === 'node', { waived: ['node'] });
  expect(problems).toEqual([]);
});

test("a gate that failed before, and a user's own, must each pass three times alone", async () => {
  const gates = [gate('readyz', { failingBefore: 'down' }), node];
  const { looks } = await play(gates, () => false, { others: [gate('configured')] });
  expect([looks.readyz, looks.configured]).toEqual([
    [0, 200, 400],
    [800, 1000, 1200],
  ]);
});
