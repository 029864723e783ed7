import { beforeAll, beforeEach, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { pause } from '../../src/common/time.ts';
import { useLab } from '../support/lab.ts';
import { tapRedis } from '../support/redis-tap.ts';
import { k3s, metal, server, worker } from '../support/topologies.ts';

const lab = useLab(k3s(server(1), worker(1), worker(2), metal('pi-1', 'agent'), metal('pi-2', 'agent')));
let tap;
let restarts;

beforeAll(async () => {
  tap = await tapRedis(lab);
});
beforeEach(() => {
  Object.assign(tap, { onWrite: undefined, onCommand: undefined });
  lab.fleet.microvm('worker-1').shutdownMs = 0;
  restarts = lab.restartsOf('worker-1');
});

const stepOf = (run, id) => run.phases.flatMap(({ steps }) => steps).find((step) => step.id === id);

/** Calls `act` once, as the step's intent is on its way to Redis. */
function atIntent(id, act) {
  return new Promise((resolve) => {
    tap.onWrite = (run) => {
      if (stepOf(run, id)?.status !== 'started') return;
      tap.onWrite = undefined;
      resolve(act());
    };
  });
}

async function confirmedDeploy() {
  await lab.flake.release('worker-1', 'good');
  const run = await lab.start('/deploy worker-1');
  await run.confirm();
  return run;
}

async function expectDeployedOnce(run) {
  await run.ends('succeeded');
  expect(lab.link('worker-1', 'booted')).toBe(await lab.runnerOf('worker-1'));
  expect(lab.restartsOf('worker-1')).toBe(restarts + 1);
  expect(await lab.node('worker-1')).toMatchObject({ ready: true, cordoned: false });
}

async function duringRestart() {
  const unit = Object.assign(lab.fleet.microvm('worker-1'), { shutdownMs: 2000 });
  const run = await confirmedDeploy();
  await until('the restart to begin', () => unit.properties().Job);
  return run;
}

test('Redis killed and restarted in mid-run', async () => {
  const run = await duringRestart();
  await tap.redis.stop();
  await pause(3000);
  tap.startRedis();
  await expectDeployedOnce(run);
});

test('SSH cut in mid-command', async () => {
  const run = await duringRestart();
  const host = Object.assign(lab.fleet.machine('host-a'), { isUnreachable: true });
  host.cutConnections();
  await pause(1000);
  host.isUnreachable = false;
  await expectDeployedOnce(run);
});

test('SIGTERM stops the bot at a point from which the next one carries on', async () => {
  const run = await duringRestart();
  const { process: bot } = lab.lab.bot;
  await bot.stop('SIGTERM');
  expect(bot.child.exitCode).toBe(0);
  await expectDeployedOnce(run);
});

test('the API away for a while', async () => {
  const { controlPlane } = lab.fleet;
  const away = atIntent('cordon', async () => {
    controlPlane.isVipDown = true;
    controlPlane.cutConnections();
    await pause(4000);
    controlPlane.isVipDown = false;
  });
  const run = await confirmedDeploy();
  await away;
  await expectDeployedOnce(run);
});

test.each(['cordon', 'restart'])(
  'a worker frozen just before its %s changes nothing once it is thawed',
  async (step) => {
    const { site, bot } = lab.lab;
    // The last thing that a worker does before a change is to ask Redis whether the run is still its own.
    const frozen = atIntent(
      step,
      () =>
        new Promise((resolve) => {
          tap.onCommand = ([command, , field]) => {
            if (command.toLowerCase() !== 'hget' || field !== 'owner') return;
            tap.onCommand = undefined;
            resolve(bot.process.signal('SIGSTOP'));
          };
        }),
    );
    const run = await confirmedDeploy();
    await frozen;
    const second = site.processes.start(
      'second-worker',
      [process.execPath, SLIPWAY, 'worker', '--config', bot.configFile],
      { env: bot.env },
    );
    const record = () => tap.cli('hmget', `slipway:run:${run.id}`, 'record', 'revision');
    await until('the second worker to finish the run', async () =>
      (await record()).includes('"state":"succeeded"'),
    );
    await second.stop('SIGTERM');

    const [stored, cluster] = [await record(), await lab.fingerprint()];
    bot.process.signal('SIGCONT');
    await expectDeployedOnce(run);
    await pause(2000);
    expect([await record(), await lab.fingerprint()]).toEqual([stored, cluster]);
  },
);

test('a full disk under a snapshot fails it, and leaves no part of it', async () => {
  const config = lab.configWith(() => {});
  const folder = config.replace(/\.yaml$/, '/snapshots');
  // A 64 KiB disk, in a mount namespace that only this command sees.
  const script =
    'mkdir -p "$0" && mount -t tmpfs -o size=64k none "$0" && { "$@"; echo "exit $?"; find "$0" -type f; }';
  const argv = [
    'unshare',
    '--map-root-user',
    '--mount',
    'sh',
    '-c',
    script,
    folder,
    process.execPath,
    SLIPWAY,
    'run',
    '--config',
    config,
    '/etcd snapshot',
  ];
  const { stdout, stderr } = await runProgram(argv, { timeoutMs: 60_000 });
  expect([stdout, stderr]).toEqual([
    'exit 1\n',
    expect.stringContaining('There is no room for the snapshot'),
  ]);
});

test('awkward text in a pod name and an event stays text', async () => {
  const message = `@everyone \`\`\` \u001b[2J [click](https://example.test) ${'x'.repeat(500_000)}`;
  const involvedObject = { kind: 'Pod', namespace: 'default', name: '**@everyone**' };
  await lab.kubectl(
    'create',
    '--filename',
    lab.fileWith({
      apiVersion: 'v1',
      kind: 'Event',
      metadata: { name: 'odd', namespace: 'default' },
      type: 'Warning',
      reason: 'AOdd',
      message,
      involvedObject,
    }),
  );
  await lab.kubectl('delete', 'events', '--all-namespaces', '--field-selector=type=Warning,reason!=AOdd');
  const { content, mention_everyone } = await lab.ask('/cluster health');
  expect(content).toContain('AOdd on \\*\\*@\u200beveryone\\*\\*: @\u200beveryone \\`\\`\\`  \\[click\\]');
  expect(mention_everyone).toBe(false);
});

test('a Node replaced under the same name between the plan and the click is asked about again', async () => {
  const run = await lab.start('/node drain worker-2');
  const plan = await run.prompt();
  await lab.fleet.powerOff('worker-2');
  await lab.kubectl('delete', 'node/worker-2');
  await lab.fleet.powerOn('worker-2');
  await until('its namesake', async () => (await lab.node('worker-2')).ready);

  await run.confirm({ prompt: plan });
  const again = await run.prompt();
  expect(again.content).toContain('Things have changed');
  expect((await lab.node('worker-2')).cordoned).toBe(false);
  await run.press(again, 'Cancel');
  await run.ends('cancelled');
});

test('two removals at once never overlap', async () => {
  const nodes = ['pi-1', 'pi-2'];
  const runs = await Promise.all(nodes.map((node) => lab.start(`/node remove ${node}`)));
  await Promise.all(runs.map((run) => run.prompt()));
  await Promise.all(
    runs.map((run, index) =>
      until('the removal', () => run.confirmWhatIsAsked(nodes[index]), { timeoutMs: 150_000 }),
    ),
  );
  for (const run of runs) await run.ends('succeeded');

  const changes = (await lab.audit())
    .filter(({ run, details }) => details?.changes && runs.some(({ id }) => id === run))
    .map(({ run }) => run);
  expect(changes.filter((id, index) => id !== changes[index - 1])).toHaveLength(2);
  expect(runs.map(({ text }) => text).join()).toContain('Queued behind Remove pi-');
  expect(await lab.names('nodes')).toEqual(['master-1', 'worker-1', 'worker-2']);
});

test('a run in a newer format is refused clearly, and hides no other', async () => {
  const [newest, older] = (await lab.terminal('/runs list')).result.runs;
  await tap.cli('hset', `slipway:run:${newest.id}`, 'record', JSON.stringify({ format: 3, id: newest.id }));
  expect((await lab.ask(`/runs show ${newest.id}`)).content).toContain(
    'stored in format 3, and this release reads up to format 2',
  );
  expect((await lab.terminal('/runs list')).result.runs[0]).toEqual(older);
});

test("the bot's Kubernetes rights are the shipped ones, and end there", async () => {
  const may = (...what) =>
    lab.kubectl('auth', 'can-i', ...what, '--as=system:serviceaccount:kube-system:slipway').then(
      () => true,
      () => false,
    );
  const asked = [
    ['patch', 'nodes'],
    ['get', 'secrets'],
    ['create', 'pods'],
    ['delete', 'poddisruptionbudgets'],
    ['create', 'pods', '--subresource=exec'],
  ];
  expect(await Promise.all(asked.map((what) => may(...what)))).toEqual([true, false, false, false, false]);
  const whoami = [
    lab.lab.site.tool('kubectl'),
    `--kubeconfig=${lab.lab.pki.botKubeconfig}`,
    `--cache-dir=${lab.dir}/kube-cache`,
    'auth',
    'whoami',
  ];
  expect(await lab.lab.site.run(whoami)).toMatch(
    /system:serviceaccount:kube-system:slipway[\s\S]*\[system:authenticated\]/,
  );
});
