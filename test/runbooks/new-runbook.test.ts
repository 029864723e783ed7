import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { z } from 'zod';
import { commands } from '../../commands/index.ts';
import { changeOn } from '../../jobs/steps/change-on.ts';
import { until } from '../../lab/wait.ts';
import { plainText } from '../../src/common/blocks.ts';
import { starts } from '../../src/dispatch/command.ts';
import { openApp } from '../../src/main.ts';
import { done, hasStopped, losses } from '../../src/runs/api/index.ts';
import { sh } from '../../src/ssh/shell.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly, server } from '../support/topologies.ts';

const CACHES = Array.from({ length: 40 }, (_, n) => `cache-${n}`);

/** All that its author wrote. It checks nothing, and `forget` leaves one declaration out. */
const halt = {
  name: 'halt',
  version: 1,
  kind: 'change',
  input: z.object({ guest: z.string(), host: z.string(), forget: z.string().optional() }),
  title: ({ guest }) => `Halt ${guest}`,
  async run(run, { guest, host, forget }) {
    const unit = `microvm@${guest}.service`;
    const running = (id, script) => ({
      id,
      title: id,
      effect: 'reversible',
      act: (step) => changeOn(step, host, id, script).then(() => done()),
    });
    await run.phase({
      id: 'halt',
      observe: async () => null,
      touches: () => (forget === 'touches' ? [] : [{ machine: host }]),
      plan: () => ({ blocks: [`Halt ${guest}?`], label: 'Confirm halt', boundTo: null }),
      steps: () => [
        { ...running('note', sh`touch ~/noted`), undo: [running('unnote', sh`rm ~/noted`)] },
        {
          ...running('stop', sh`systemctl stop ${unit}`),
          disrupts: forget === 'disrupts' ? undefined : { action: 'stop', machines: [{ name: guest }] },
          destroys: losses('Lost', CACHES),
        },
      ],
    });
    return { blocks: ['Halted.'], result: null };
  },
};

const wipe = {
  name: 'wipe',
  version: 1,
  kind: 'change',
  input: z.object({}),
  title: () => 'Wipe the cache',
  async run(run) {
    const ask = async () => ({ blocks: ['Wipe it?'], label: 'Confirm wipe', boundTo: null });
    await run.phase({
      id: 'wipe',
      observe: async () => null,
      touches: () => [{ machine: 'host-b' }],
      plan: () => ({ blocks: ['Wipe the cache of host-b?'], label: 'Confirm', boundTo: null }),
      steps: () => [
        {
          id: 'wipe',
          title: 'Wipe',
          effect: 'irreversible',
          destroys: losses('Lost', ['the cache']),
          consent: { key: 'wipe', describe: ask },
          act: (step) => changeOn(step, 'host-b', 'Wiping', sh`rm -r ~/cache`).then(() => done()),
        },
      ],
    });
    return { blocks: ['Wiped.'], result: null };
  },
};

const lab = useLab(
  etcdOnly(server(1), server(2), server(3), { name: 'vault', role: 'none', host: 'host-a' }),
);
const person = (name, clusters) => ({
  via: 'discord',
  id: name,
  name,
  rights: [{ role: 'admin', clusters }],
});
const [one, two] = [person('one'), person('two')];
let app;
let other;

// host-a also carries a guest of a second cluster.
beforeAll(async () => {
  commands.push({
    name: 'halt',
    description: 'Halt a guest',
    role: 'operator',
    options: ['guest', 'host', 'forget'].map((name) => ({ name, description: name })),
    action: starts(halt, (given) => ({
      input: { guest: given.text('guest'), host: given.text('host'), forget: given.optional('forget') },
      cluster: 'lab',
    })),
  });
  commands.push({
    name: 'wipe',
    description: 'Wipe a cache',
    role: 'admin',
    options: [],
    action: starts(wipe, () => ({ input: {}, cluster: 'lab' })),
  });
  const file = lab.configWith((config, { kubeconfig, guests }) => {
    config.clusters.other = { kubeconfig, allowChanges: true, guests: { vault: guests.vault } };
    delete guests.vault;
  });
  app = await openApp(file, 'silent');
  other = app.config.clusters.other;
  await app.startWorking();
});
afterAll(() => app.close());

const start = async (name, values, by = one) =>
  (await app.dispatcher.submit(name, values, by, { requestId: crypto.randomUUID() })).id;
const haltFirst = (rest, by) => start('halt', { guest: 'master-1', host: 'host-a', ...rest }, by);
const when = (id, isSo) => until(`run ${id}`, () => app.runs.store.get(id).then((run) => isSo(run) && run));
const ending = (id) => when(id, hasStopped).then(({ state, result }) => `${state}: ${result?.reason}`);
const isOn = (guest) => lab.fleet.machine(guest).isOn;

async function confirm(id, actor = one) {
  const { prompt } = await when(id, (run) => run.prompt);
  await app.runs.client.answer(id, { prompt: prompt.number, choice: 'confirm', actor });
  return id;
}

test('it is held by the read-only setting, the freeze and the roles of the other cluster on its host', async () => {
  other.allowChanges = false;
  expect(await ending(await haltFirst())).toMatch(/^refused: The cluster other is read-only/);
  other.allowChanges = true;
  await ending(await start('freeze', { reason: 'audit', cluster: 'other' }));
  expect(await ending(await haltFirst())).toBe('refused: one has frozen other: audit');
  await ending(await start('unfreeze', { cluster: 'other' }));
  expect(await ending(await haltFirst({}, person('local', ['lab'])))).toMatch(/^refused: .*role on other/);
  expect(isOn('master-1')).toBe(true);
});

test('its plan shows all that it destroys, and takes the second person that the other cluster wants', async () => {
  other.twoPerson = 'all';
  const id = await haltFirst();
  const { prompt, scope } = await when(id, (run) => run.prompt);
  expect(plainText(prompt.blocks).match(/cache-\d+/g)).toEqual(CACHES);
  expect(scope.locks).toEqual(['cluster:lab', 'cluster:other', 'host:host-a']);
  await expect(confirm(id, one)).rejects.toThrow('two-person rule');
  await expect(confirm(id, person('local', ['lab']))).rejects.toThrow('role on other');
  await app.runs.client.cancel(id, two);
  other.twoPerson = 'off';
});

test.each([
  ['touches', 'which no plan has touched'],
  ['disrupts', 'its step has not declared'],
])('if it forgets to declare what it %s, it stops nothing', async (forget, reason) => {
  expect(await ending(await confirm(await haltFirst({ forget })))).toContain(reason);
  expect(isOn('master-1')).toBe(true);
});

test('its plan expires', async () => {
  const id = await haltFirst();
  await when(id, (run) => run.prompt);
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + app.config.runs.confirmWithin);
  onTestFinished(() => clock.mockRestore());
  await expect(confirm(id)).rejects.toThrow('expired');
  clock.mockRestore();
  await app.runs.client.cancel(id, one);
  await ending(id);
  expect(isOn('master-1')).toBe(true);
});

test('an irreversible step of such a runbook is asked for again at a resume', async () => {
  const cache = lab.fleet.machine('host-b').path('home', 'cache');
  const id = await confirm(await start('wipe', {}));
  expect(await ending(await confirm(id))).toMatch(/^needs-attention/);
  mkdirSync(cache);
  await app.runs.client.resume(id, one);
  const { prompt } = await when(id, (run) => run.state !== 'needs-attention' && run.prompt);
  expect([plainText(prompt.blocks), existsSync(cache)]).toEqual([expect.stringContaining('the cache'), true]);
  expect(await ending(await confirm(id))).toMatch(/^succeeded/);
  expect(existsSync(cache)).toBe(false);
});

test('it never stops the machine that Slipway runs on', () =>
  lab.pretendToRunOn('master-1', async () =>
    expect(await ending(await haltFirst())).toMatch(/^refused: Slipway itself runs on master-1/),
  ));

test("it hands over etcd's leadership before it stops the leader", async () => {
  await lab.makeLeader('master-3');
  const term = async () =>
    JSON.parse(await lab.member('master-1').etcdctl('endpoint', 'status', '--write-out=json'))[0].Status
      .raftTerm;
  const before = await term();
  expect(await ending(await confirm(await start('halt', { guest: 'master-3', host: 'host-c' })))).toMatch(
    /^succeeded/,
  );
  expect([isOn('master-3'), await term()]).toEqual([false, before + 1]);
});

test('it never costs the quorum, and what it had done is undone', async () => {
  expect(await ending(await confirm(await haltFirst()))).toMatch(
    /^rolled-back: Refused to protect etcd's quorum/,
  );
  expect(await lab.member('master-1').etcdctl('put', 'still', 'writable')).toContain('OK');
  expect(readdirSync(lab.fleet.machine('host-a').path('home'))).not.toContain('noted');
});
