import { randomUUID } from 'node:crypto';
import { rmSync } from 'node:fs';
import { afterEach, beforeEach, expect } from 'vitest';
import { z } from 'zod';
import { createLog } from '../../src/common/log.ts';
import { redactor } from '../../src/common/redact.ts';
import { done } from '../../src/runs/api/runbook.ts';
import { RunSystem } from '../../src/runs/run-system.ts';
import { Journal } from '../../src/state/journal.ts';
import { scratchFolder } from './lab.ts';

export const actor = (role, name = role) => ({ via: 'terminal', id: name, name, rights: [{ role }] });

/** The real engine on a real Redis, with runbooks that the test writes. */
class TestEngine {
  /** What the steps did, in order. */
  effects = [];
  runbooks = [];
  systems = [];
  settings = {};
  policy = {};
  frozen = undefined;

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
      policyFor: () => ({ frozen: async () => this.frozen, twoPerson: 'off', ...this.policy }),
      confirmWithinMs: 60_000,
      retryForMs: 1000,
      ...this.settings,
    });
    return system;
  }

  get client() {
    return this.systems.at(-1).client;
  }

  step(id, rest = {}) {
    const act = async () => {
      this.effects.push(id);
      return done();
    };
    return { id, title: id, effect: 'reversible', act, ...rest };
  }

  /** Starts a run of one phase, which asks for a confirmation and takes one lock. */
  async submit(phase, { requestId = randomUUID(), ...request } = {}) {
    if (this.systems.length === 0) await this.open();
    const name = randomUUID();
    const plan = (facts) => ({ blocks: ['Do it?'], label: 'Confirm', boundTo: facts, locks: ['cluster'] });
    const run = async (context) => {
      await context.phase({ id: 'main', observe: async () => null, plan, ...phase });
      return { blocks: ['Done.'], result: null };
    };
    this.runbooks.push({ name, version: 1, kind: 'change', input: z.null(), title: () => name, run });
    const basics = {
      runbook: name,
      runbookVersion: 1,
      kind: 'change',
      command: '/test',
      title: 'Test',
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

  /** The same, with its plan confirmed and no lock. */
  async confirmed(phase) {
    const id = await this.submit({
      ...phase,
      plan: () => ({ blocks: ['Do it?'], label: 'Confirm', boundTo: null, locks: [] }),
    });
    await this.press(id, 'confirm');
    return id;
  }

  async reaches(id, expected) {
    await expect
      .poll(() => this.client.store.get(id), { interval: 20 })
      .toMatchObject(typeof expected === 'string' ? { state: expected } : expected);
    return await this.client.store.get(id);
  }

  async press(id, choice, { by = actor('admin'), typed } = {}) {
    const { prompt } = await this.reaches(id, {
      prompt: { choices: expect.arrayContaining([expect.objectContaining({ id: choice })]) },
    });
    return await this.client.answer(id, { prompt: prompt.number, choice, actor: by, typed });
  }
}

export function useEngine() {
  const engine = new TestEngine();
  beforeEach(() => void Object.assign(engine, new TestEngine(), { stateDir: scratchFolder() }));
  afterEach(async () => {
    for (const system of engine.systems) await system.close();
    rmSync(engine.stateDir, { recursive: true });
  });
  return engine;
}
