import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, vi } from 'vitest';
import { z } from 'zod';
import { createLog } from '../../src/common/log.ts';
import { redactor } from '../../src/common/redact.ts';
import { policyOf } from '../../src/policy/policy.ts';
import { done } from '../../src/runs/api/index.ts';
import { RunSystem } from '../../src/runs/run-system.ts';
import { freezeOf } from '../../src/state/freezes.ts';
import { Journal } from '../../src/state/journal.ts';

export const actor = (role, name = role, clusters = undefined) => ({
  via: 'terminal',
  id: name,
  name,
  rights: [{ role, clusters }],
});

/** A step's action that ends only when the step is interrupted. */
export const untilAborted = ({ signal }) =>
  new Promise((_, reject) => {
    signal.throwIfAborted();
    signal.addEventListener('abort', () => reject(signal.reason));
  });

export const stepIs = (status, index = 0) => ({
  phases: [{ steps: expect.toSatisfy((steps) => steps[index]?.status === status) }],
});

export const consent = (boundTo = () => 1) => ({
  key: 'erase',
  describe: async () => ({ blocks: ['Erase?'], label: 'Confirm erase', typed: 'disk', boundTo: boundTo() }),
});

export const plan = (rest = {}) => ({ blocks: ['Do it?'], label: 'Confirm', boundTo: null, ...rest });

const cluster = (guest) => ({
  allowChanges: true,
  twoPerson: 'off',
  timeZone: 'UTC',
  windows: [],
  guests: { [guest]: { host: 'shared' } },
  nodes: {},
});
const realNow = Date.now;

/** The real engine and policy on a real Redis, with runbooks that the test writes. Two clusters share one host. */
class TestEngine {
  /** What the steps did, in order. */
  effects = [];
  runbooks = [];
  systems = [];
  settings = {};
  config = { hosts: { shared: {} }, clusters: { lab: cluster('web'), other: cluster('vault') } };
  disruptionGuard = { vet: async () => [], check: async () => undefined };
  skippedMs = 0;

  async open() {
    const [redact, log] = [redactor(['s3cret-value']), createLog('silent', String)];
    this.journal = new Journal(this.stateDir, redact, log);
    const common = { stateDir: this.stateDir, redact, log, journal: this.journal };
    const system = await RunSystem.open({ ...common, keepMs: 60_000, mostOpenRuns: 50, ...this.settings });
    this.systems.push(system);
    await system.startWorking({
      ...common,
      world: {},
      runbooks: this.runbooks,
      policy: policyOf(Object.assign(this.config, { stateDir: this.stateDir })),
      disruptionGuard: this.disruptionGuard,
      confirmWithinMs: 60_000,
      retryForMs: 1000,
      ...this.settings,
    });
    return system;
  }

  get client() {
    return this.systems.at(-1).client;
  }

  /** Moves the clock on, so that no test waits for a time-out. */
  skip(ms) {
    this.skippedMs += ms;
  }

  freeze(name = 'lab') {
    return freezeOf(this, name).write({ by: 'someone', at: '', reason: 'holidays' });
  }

  unfreeze(name = 'lab') {
    return freezeOf(this, name).remove();
  }

  step(id, rest = {}) {
    const act = async () => {
      this.effects.push(id);
      return done();
    };
    return { id, title: id, effect: 'reversible', act, ...rest };
  }

  failing(id, rest = {}) {
    return this.step(id, { act: () => Promise.reject(new Error('boom')), ...rest });
  }

  /** Starts a run of this function. */
  async start(run, { requestId = randomUUID(), ...request } = {}) {
    if (this.systems.length === 0) await this.open();
    const name = randomUUID();
    this.runbooks.push({
      name,
      version: 1,
      kind: 'change',
      input: z.null(),
      title: () => name,
      run: (context) => run(context).then(() => ({ blocks: ['Done.'], result: null })),
    });
    const basics = {
      runbook: name,
      runbookVersion: 1,
      kind: 'change',
      command: '/test',
      title: 'Test',
      cluster: 'lab',
      input: null,
      dryRun: false,
      harmless: false,
    };
    return (
      await this.client.submit(
        { ...basics, role: 'operator', requester: actor('operator'), ...request },
        requestId,
      )
    ).id;
  }

  /** Starts a run of one phase, which asks for a confirmation and touches the cluster. */
  submit(phase, request) {
    const defaults = {
      id: 'main',
      observe: async () => null,
      touches: () => [{ cluster: 'lab' }],
      plan: (facts) => plan({ boundTo: facts }),
    };
    return this.start((run) => run.phase({ ...defaults, ...phase }), request);
  }

  /** The same, with its plan confirmed and no lock. */
  async confirmed(phase) {
    const id = await this.submit({ touches: () => [], plan: () => plan(), ...phase });
    await this.press(id, 'confirm');
    return id;
  }

  /** It wakes the run as it looks, so that no test waits for a park to end. */
  async reaches(id, expected) {
    const look = async () => {
      if (!(await this.client.store.get(id))?.prompt || this.skippedMs > 0) await this.client.queues.wake(id);
      return await this.client.store.get(id);
    };
    await expect
      .poll(look, { interval: 15, timeout: 10_000 })
      .toMatchObject(typeof expected === 'string' ? { state: expected } : expected);
    return await this.client.store.get(id);
  }

  async offers(id, choice) {
    const choices = expect.arrayContaining([expect.objectContaining({ id: choice })]);
    return (await this.reaches(id, { prompt: { choices } })).prompt;
  }

  async press(id, choice, { by = actor('admin'), typed } = {}) {
    const { number } = await this.offers(id, choice);
    return await this.client.answer(id, { prompt: number, choice, actor: by, typed });
  }
}

export function useEngine() {
  const engine = new TestEngine();
  beforeEach(() => {
    Object.assign(engine, new TestEngine(), { stateDir: mkdtempSync(join(tmpdir(), 'slipway-test-')) });
    vi.spyOn(Date, 'now').mockImplementation(() => realNow() + engine.skippedMs);
  });
  afterEach(async () => {
    for (const system of engine.systems) await system.close();
    vi.restoreAllMocks();
    rmSync(engine.stateDir, { recursive: true });
  });
  return engine;
}
