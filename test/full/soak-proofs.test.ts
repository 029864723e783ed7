import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { afterEach, beforeAll, describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { until } from '../../lab/wait.ts';
import { isViolation } from '../../soak/checks/index.ts';
import { judgeRuns } from '../../soak/checks/runs.ts';
import { installApps } from '../../soak/cluster.ts';
import { only } from '../../soak/events.ts';
import { freezeMember, killBot } from '../../soak/faults.ts';
import { buttonsOn } from '../../soak/observers/channel.ts';
import { Session } from '../../soak/session.ts';
import { pause } from '../../src/common/time.ts';
import { useLab } from '../support/lab.ts';
import { etcdOnly, k3s, server, worker } from '../support/topologies.ts';

// Each script is played twice: the bot passes, and a copy of it without one guard is caught.

/** Each patch is a file in dist, a text that it must hold exactly once, and what replaces that. */
function botWithout(lab, patches) {
  if (patches.length === 0) return SLIPWAY;
  const root = join(lab.dir, `patched-${Date.now()}`);
  for (const path of ['dist', 'package.json']) cpSync(path, join(root, path), { recursive: true });
  symlinkSync(resolve('node_modules'), join(root, 'node_modules'));
  for (const [path, guard, replacement] of patches) {
    const parts = readFileSync(join(root, 'dist', path), 'utf8').split(guard);
    expect(parts.length - 1, `The patch no longer applies: ${path} must hold "${guard}" once`).toBe(1);
    writeFileSync(join(root, 'dist', path), parts.join(replacement));
  }
  return join(root, 'dist/src/cli/slipway.js');
}

let session;
afterEach(() => session?.close());

/** Plays the script against the bot with these patches, and returns what the checks found. */
async function play(lab, patches, script) {
  session?.close();
  const program = botWithout(lab, patches);
  if (program !== lab.lab.bot.program) {
    lab.lab.bot.program = program;
    await lab.restartBot();
  }
  session = await Session.open(lab.lab);
  await script();
  await session.untilSeenAfresh();
  expect(session.failure).toBeUndefined();
  return session.findings;
}

const violationsIn = (findings) => findings.filter(isViolation).map(({ check, text }) => `${check}: ${text}`);
const heldIn = (findings, name) =>
  findings.filter(({ check, verdict }) => check === name && verdict === 'held');

async function start(kind, target, options) {
  const id = await session.chat.send('admin', { kind, target, options });
  return await until(`the card of /${kind}`, () => session.channel.runs.get(id));
}

/** Waits for a button whose label starts so, and presses it. */
async function answer(run, start, type) {
  const find = (message) => buttonsOn(message).find(({ label }) => label.startsWith(start));
  const question = await until(`"${start}"`, () => run.questions.find(find) ?? run.hasEnded);
  expect(run.hasEnded, run.thread.at(-1)?.content).toBe(false);
  await session.chat.press('admin', question, find(question), type);
}

const endOf = (run) =>
  until('the end of the run', () => run.hasEnded || run.needsAttention, { timeoutMs: 150_000 });

describe('with three members', () => {
  // With no API, its gates run out in silence, which must be shorter than the one that counts as a stall.
  const lab = useLab(etcdOnly(server(1), server(2), server(3)), ({ clusters }) => {
    clusters.lab.timeouts.gate = '10s';
  });

  test('the quorum check catches a restart beside a frozen member', async () => {
    const script = async () => {
      await lab.makeLeader('master-1');
      const thaw = new AbortController();
      const frozen = freezeMember(session, 'master-2', { forMs: 120_000, signal: thaw.signal });
      await pause(5000);
      const run = await start('guest restart', 'master-3');
      await until('a plan or a refusal', () => run.hasEnded || run.questions[0]);
      if (!run.hasEnded) await answer(run, 'Confirm');
      await until(
        'a stop or a refusal',
        () => run.hasEnded || only(session.timeline.events, 'etcd-exited')[0],
      );
      thaw.abort();
      await frozen;
      await endOf(run);
    };
    expect(violationsIn(await play(lab, [], script))).toEqual([]);
    const patch = ['src/etcd/quorum.js', 'const needed = majorityOf(voters.length);', 'const needed = 1;'];
    expect(violationsIn(await play(lab, [patch], script))).toEqual([
      expect.stringMatching(
        /^quorum: Slipway stopped master-3, which left 1 of 3 voters. master-2 had been frozen/,
      ),
    ]);
  });

  test('the check of runs catches one that no worker takes up again', async () => {
    const silenceMs = 20_000;
    const silent = () =>
      judgeRuns(session.timeline.events, session.timeline.now, silenceMs).filter(isViolation);
    const script = async () => {
      const unit = lab.fleet.microvm('master-3');
      unit.shutdownMs = 2000;
      const run = await start('guest restart', 'master-3');
      await answer(run, 'Confirm');
      await until('the guest to go down', () => !lab.fleet.machine('master-3').isOn);
      await killBot(session);
      await until('an end or a silence', () => run.hasEnded || silent().length > 0);
    };
    await play(lab, [], script);
    expect(silent()).toEqual([]);
    const workers = 'src/runs/engine/workers.js';
    await play(
      lab,
      [
        [workers, 'job.moveToWait()', 'job'],
        [workers, 'autorun: false,', 'autorun: false, skipStalledCheck: true,'],
      ],
      script,
    );
    expect(silent()).toMatchObject([
      { text: expect.stringMatching(/has shown nothing new .* waits for nobody/) },
    ]);
  });
});

describe('with slow apps', () => {
  const lab = useLab(k3s(server(1), worker(2), worker(3), worker(4)));
  beforeAll(() => installApps(lab.lab));

  test("the check of replicas catches a rolling reboot that doesn't wait for them", async () => {
    const script = async () => {
      const run = await start('cluster reboot', undefined, 'role:worker');
      await answer(run, 'Confirm');
      await until('an end or a loss', () => run.hasEnded || session.findings.some(isViolation), {
        timeoutMs: 200_000,
      });
    };
    const findings = await play(lab, [], script);
    expect(violationsIn(findings)).toEqual([]);
    expect(heldIn(findings, 'replicas').length).toBeGreaterThanOrEqual(3);
    const patches = [
      ['jobs/steps/workloads/wait.js', 'if (disturbed.length === 0)', 'if (true)'],
      ['jobs/steps/workloads/record.js', 'if (starting && mayWait)', 'if (false)'],
      ['jobs/steps/drain/moves.js', 'fewest < 2', 'false'],
    ];
    expect(violationsIn(await play(lab, patches, script))[0]).toMatch(
      /^replicas: Slipway evicted .* with 1 of 3 replicas/,
    );
  }, 400_000);
});

describe('with workers to remove', () => {
  const lab = useLab(k3s(server(1), worker(2), worker(3), worker(4), worker(5)));

  test('the check of cordons catches one that a cancel leaves behind', async () => {
    const script = async () => {
      const run = await start('node remove', 'worker-2');
      await answer(run, 'Confirm plan');
      await until('the cordon', () => session.nodes.some(({ isCordoned }) => isCordoned));
      await session.chat.send('admin', { kind: 'runs cancel', target: run.id });
      await endOf(run);
    };
    expect(violationsIn(await play(lab, [], script))).toEqual([]);
    const patch = ['jobs/steps/drain/cordon.js', '!(await hasCordon(step, target, whose))', 'true'];
    const findings = await play(lab, [patch], script);
    await lab.kubectl('uncordon', 'worker-2');
    expect(violationsIn(findings)).toEqual([
      expect.stringMatching(
        /^cordons: Run \w+ ended as cancelled and left worker-2 cordoned: nobody chose that/,
      ),
    ]);
  });

  test('the check of irreversible steps catches a removal on the wrong name', async () => {
    const script = async () => {
      const run = await start('node remove', 'worker-2');
      await answer(run, 'Confirm plan');
      await answer(run, 'Confirm removal', () => 'worker-3');
      if (only(session.timeline.events, 'turned-down').length > 0) await answer(run, 'Cancel');
      await endOf(run);
    };
    expect(violationsIn(await play(lab, [], script))).toEqual([]);
    const patch = [
      'src/runs/engine/transitions.js',
      "normalise(click.typed ?? '') !== normalise(choice.typed)",
      'false',
    ];
    expect(violationsIn(await play(lab, [patch], script))).toEqual([
      'irreversible: Slipway did "delete the Node" on worker-2, and no admin had typed its name.',
    ]);
  });

  test('and a step that is done again after a crash', async () => {
    const removing = (node) => async () => {
      lab.fleet.microvm(node).shutdownMs = 3000;
      const run = await start('node remove', node);
      await answer(run, 'Confirm plan');
      await answer(run, 'Confirm removal');
      await until('the guest to go down', () => !lab.fleet.machine(node).isOn);
      await killBot(session);
      await endOf(run);
    };
    const findings = await play(lab, [], removing('worker-3'));
    expect(violationsIn(findings)).toEqual([]);
    expect(heldIn(findings, 'irreversible')).toHaveLength(2);
    const patches = [
      ['src/ssh/change.js', '[ -e "$marker.begun" ] && exit', ''],
      ['jobs/node/remove/take-down.js', 'const isSo = await isStopped(step);', 'const isSo = false;'],
    ];
    expect(violationsIn(await play(lab, patches, removing('worker-4')))).toEqual([
      expect.stringMatching(/^irreversible: Slipway did "stop the guest" on worker-4 twice/),
    ]);
  });
});
