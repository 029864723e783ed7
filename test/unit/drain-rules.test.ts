import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { budgetObjection, budgetSchema } from '../../src/kube/drain/budgets.ts';
import { jobSchema, workEndedBy } from '../../src/kube/drain/jobs.ts';
import { Pacer } from '../../src/kube/drain/pacing.ts';
import { replicasOn } from '../../src/kube/replicas.ts';
import { is, meta, ownedBy, pod } from '../support/kube-objects.ts';

const replica = (name, { ready = true, ...rest } = {}) =>
  pod(name, {
    metadata: { labels: { app: 'db' }, ...ownedBy('StatefulSet', 'db') },
    nodeName: 'a',
    status: ready ? is('Ready') : {},
    ...rest,
  });

describe("a budget's remedy", () => {
  /** As Kubernetes' disruption controller counts, which rounds a percentage up. */
  function budget(spec, expectedPods, currentHealthy = expectedPods) {
    const pods = (value) =>
      typeof value === 'number' ? value : Math.ceil((Number.parseInt(value, 10) * expectedPods) / 100);
    const desiredHealthy =
      'minAvailable' in spec
        ? pods(spec.minAvailable)
        : Math.max(0, expectedPods - pods(spec.maxUnavailable));
    const disruptionsAllowed = Math.max(0, currentHealthy - desiredHealthy);
    return budgetSchema.parse({
      metadata: meta('keep'),
      spec: { selector: { matchLabels: { app: 'db' } }, ...spec },
      status: { expectedPods, currentHealthy, desiredHealthy, disruptionsAllowed },
    });
  }

  test.each([
    [{ maxUnavailable: 0 }, 1, 1, 'To let it go, raise its maxUnavailable to 1'],
    [{ maxUnavailable: '0%' }, 3, 3, 'To let it go, raise its maxUnavailable to 1'],
    [{ minAvailable: 1 }, 1, 1, 'Scale to 2 replicas, or lower its minAvailable to 0'],
    [{ minAvailable: '80%' }, 3, 3, 'Scale to 5 replicas, or lower its minAvailable to 2'],
    [{ minAvailable: '100%' }, 3, 3, 'To let it go, lower its minAvailable to 2'],
    [{ maxUnavailable: 1 }, 3, 2, 'Get its 1 unready pod Ready, or raise its maxUnavailable to 2'],
  ])('%j over %i pods, %i healthy', (spec, total, healthy, remedy) => {
    expect(budgetObjection(replica('db-0'), [budget(spec, total, healthy)])?.split('. ')[1]).toBe(remedy);
  });

  test('more replicas are no remedy for a pod that can run nowhere else', () => {
    const stuck = replica('db-0');
    expect(budgetObjection(stuck, [budget({ minAvailable: 1 }, 1)], [stuck])).not.toContain('Scale');
  });

  test('pods that can run nowhere else use up the disruptions for good', () => {
    const both = [replica('db-0'), replica('db-1')];
    expect(budgetObjection(both[0], [budget({ maxUnavailable: 1 }, 3)])).toBeUndefined();
    expect(budgetObjection(both[0], [budget({ maxUnavailable: 1 }, 3)], both)).toContain(
      'maxUnavailable to 2',
    );
  });

  test.each([
    ['a Pending pod', { phase: 'Pending', ready: false }, { maxUnavailable: 0 }, undefined],
    ['an unready pod that is spare', { ready: false }, { maxUnavailable: 1 }, undefined],
    ['an unready pod that is needed', { ready: false }, { maxUnavailable: 0 }, 'AlwaysAllow'],
    [
      'an unready pod that may always go',
      { ready: false },
      { maxUnavailable: 0, unhealthyPodEvictionPolicy: 'AlwaysAllow' },
      undefined,
    ],
    ["another app's budget", {}, { maxUnavailable: 0, selector: { matchLabels: { app: 'web' } } }, undefined],
  ])('%s', (_, state, spec, remedy) => {
    expect(budgetObjection(replica('db-0', state), [budget(spec, 3, 2)])).toEqual(
      remedy && expect.stringContaining(remedy),
    );
  });

  test('two budgets over one pod stop any eviction', () => {
    const lax = budget({ maxUnavailable: 3 }, 3);
    expect(budgetObjection(replica('db-0'), [lax, lax])).toContain('several PodDisruptionBudgets');
  });

  test('each remedy, once followed, allows the eviction', () => {
    const amount = fc.oneof(
      fc.nat(6),
      fc.nat(100).map((percent) => `${percent}%`),
    );
    const cases = [
      fc.constantFrom('minAvailable', 'maxUnavailable'),
      amount,
      fc.integer({ min: 1, max: 6 }),
      fc.nat(2),
    ];
    fc.assert(
      fc.property(...cases, (field, value, healthy, unready) => {
        const [spec, total] = [{ [field]: value }, healthy + unready];
        const said = budgetObjection(replica('db-0'), [budget(spec, total, healthy)]);
        expect(said === undefined).toBe(budget(spec, total, healthy).status.disruptionsAllowed > 0);
        if (!said) return;
        const scaled = Number(/Scale to (\d+)/.exec(said)?.[1]);
        const followed = [
          budget({ [field]: Number(new RegExp(`${field} to (\\d+)`).exec(said)[1]) }, total, healthy),
          ...(scaled ? [budget(spec, scaled, scaled - unready)] : []),
          ...(said.includes('Get its') ? [budget(spec, total)] : []),
        ];
        for (const { status } of followed) expect(status.disruptionsAllowed, said).toBeGreaterThan(0);
      }),
      { seed: 15, numRuns: 500 },
    );
  });
});

describe('work that an eviction ends', () => {
  const task = (name, owner = ownedBy('Job', 'dump', 'batch/v1'), rest = {}) =>
    pod(name, { metadata: owner, restartPolicy: 'Never', ...rest });
  const job = (spec, failed) => jobSchema.parse({ metadata: meta('dump'), spec, status: { failed } });
  const policy = (...rules) => ({ podFailurePolicy: { rules } });
  const onEviction = (action) => ({ action, onPodConditions: [{ type: 'DisruptionTarget' }] });
  const onExit = (action, operator, ...values) => ({ action, onExitCodes: { operator, values } });

  test.each([
    ['retries left', {}, 0, undefined],
    ['no retries', { backoffLimit: 0 }, 0, 'no retry left'],
    ['one retry left', { backoffLimit: 2 }, 1, undefined],
    ['its retries used', { backoffLimit: 2 }, 2, 'no retry left'],
    ['no retries for an index', { backoffLimitPerIndex: 0 }, 0, 'no retry left'],
    ['evictions ignored', { backoffLimit: 0, ...policy(onEviction('Ignore')) }, 0, undefined],
    ['evictions fatal', policy(onEviction('FailJob')), 0, 'podFailurePolicy ends it'],
    [
      "a kill's exit code fatal",
      policy(onExit('FailJob', 'NotIn', 42), onEviction('Ignore')),
      0,
      'may end it',
    ],
    ['another exit code fatal', policy(onExit('FailJob', 'In', 42)), 0, undefined],
  ])('a Job with %s', (_, spec, failed, reason) => {
    expect(workEndedBy([task('p')], [job(spec, failed)])[0]?.reason).toEqual(
      reason && expect.stringContaining(reason),
    );
  });

  test('pods of one Job use up its retries together', () => {
    expect(workEndedBy([task('p'), task('q')], [job({ backoffLimit: 1 })])).toHaveLength(2);
  });

  test.each([
    ['a finished pod', task('p', undefined, { phase: 'Succeeded' }), [], undefined],
    ['a replica', replica('db-0'), [], undefined],
    ["a Workflow's pod", task('p', ownedBy('Workflow', 'etl', 'argoproj.io/v1alpha1')), [], "can't tell"],
    ['a pod whose Job may not be read', task('p'), undefined, "can't tell"],
  ])('%s', (_, one, jobs, reason) => {
    expect(workEndedBy([one], jobs)[0]?.reason).toEqual(reason && expect.stringContaining(reason));
  });
});

test("a node's workloads are counted over the cluster, a DaemonSet on that node alone, and tasks not at all", () => {
  const agent = (nodeName) =>
    replica(`agent-${nodeName}`, { nodeName, metadata: ownedBy('DaemonSet', 'agent') });
  const pods = [
    replica('db-0'),
    replica('db-1', { nodeName: 'b' }),
    replica('db-2', { nodeName: 'b', ready: false }),
    agent('a'),
    agent('b'),
    replica('dump', { metadata: ownedBy('Job', 'dump', 'batch/v1') }),
    replica('bare', { metadata: {} }),
    replica('far', { nodeName: 'b', metadata: ownedBy('StatefulSet', 'far') }),
  ];
  expect(replicasOn('a', pods)).toEqual([
    { kind: 'DaemonSet', workload: 'ns/agent', node: 'a', ready: 1, total: 1 },
    { kind: 'StatefulSet', workload: 'ns/db', ready: 2, total: 3 },
  ]);
});

describe('pacing', () => {
  const pacerOf = (pods, stranded = 0) =>
    new Pacer(
      replicasOn('a', pods).map((replicas) => ({ ...replicas, stranded })),
      pods,
    );
  const unplaced = (name) =>
    replica(name, {
      nodeName: undefined,
      phase: 'Pending',
      status: { conditions: [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }] },
    });

  test('the next replica waits for the one before, and says why', () => {
    const pods = ['db-0', 'db-1', 'db-2'].map((name) => replica(name));
    const pacer = pacerOf(pods);
    expect(pacer.release(pods[0])).toBeUndefined();
    pacer.see([...pods.slice(1), replica('new', { nodeName: 'b', ready: false })]);
    expect(pacer.release(pods[1])).toContain(
      'down to 2 Ready replicas of 3: ns/new runs, but is not Ready on b',
    );
    pacer.see([...pods.slice(1), replica('new', { nodeName: 'b' })]);
    expect(pacer.release(pods[1])).toBeUndefined();
  });

  test.each([
    [2, true],
    [0, false],
  ])(
    'with %i said to have nowhere to go, one that finds no node lets the next leave: %s',
    (stranded, leaves) => {
      const pods = ['db-0', 'db-1', 'db-2'].map((name) => replica(name));
      const pacer = pacerOf(pods, stranded);
      pacer.release(pods[0]);
      pacer.see([...pods.slice(1), unplaced('new')]);
      expect(pacer.release(pods[1]) === undefined).toBe(leaves);
    },
  );

  test('two thirds stay Ready however the watch lags, and the node empties in the end', () => {
    const events = fc.array(fc.constantFrom('ask', 'start', 'watch'), { maxLength: 40 });
    fc.assert(
      fc.property(fc.integer({ min: 3, max: 12 }), events, (size, script) => {
        let here = Array.from({ length: size }, (_, index) => replica(`db-${index}`));
        const [pacer, started] = [pacerOf(here), []];
        const play = {
          ask: () => {
            here = here.filter((one) => pacer.release(one));
          },
          start: () =>
            here.length + started.length < size &&
            started.push(replica(`new-${started.length}`, { nodeName: 'b' })),
          watch: () => pacer.see([...here, ...started]),
        };
        for (const event of [...script, ...Array(size).fill(['start', 'watch', 'ask']).flat()]) {
          play[event]();
          expect(here.length + started.length).toBeGreaterThanOrEqual((size * 2) / 3);
        }
        expect(here).toEqual([]);
      }),
      { seed: 15 },
    );
  });
});
