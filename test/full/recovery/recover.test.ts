import { appendFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import { pause } from '../../../src/common/time.ts';
import { resetOf } from '../../../src/state/resets.ts';
import { stopOf } from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { labelsOf } from '../../support/messages.ts';
import {
  configMaps,
  dataOf,
  expectOneCluster,
  keptAside,
  resetsOn,
  untilQuorumIsLost,
  write,
} from '../../support/recovery.ts';
import { callsTo } from '../../support/scenario-kinds.ts';
import { etcdOnly, k3s, metal } from '../../support/topologies.ts';

const SERVERS = ['one', 'two', 'three'];
const stop = (lab, machine, unit = 'k3s') => lab.fleet.machine(machine).execute(['systemctl', 'stop', unit]);

describe('script-installed k3s', () => {
  const lab = useLab(k3s(...SERVERS.map((name) => metal(name, 'server'))));
  const alertWith = (label) =>
    until(`an alert with ${label}`, () => lab.alerts.findLast((alert) => labelsOf(alert).includes(label)));

  test('a cluster that has quorum is refused, also with a server down', async () => {
    await stop(lab, 'three');
    await until('a leader', () => lab.member('one').isHealthy());
    expect((await lab.refusalOf('/etcd recover one')).content).toContain('lab has quorum');
    expect((await lab.ask('/etcd recover', 'operator')).content).toContain('needs the admin role');
  });

  test('servers that are only stopped are started, from the alert, with no reset', async () => {
    await stop(lab, 'two');
    await untilQuorumIsLost(lab, 'one');
    expect(labelsOf(await lab.ask('/etcd status'))).toEqual(
      expect.arrayContaining(['Recover quorum', 'Restore a snapshot']),
    );
    const run = lab.runIn(await lab.press(await alertWith('Recover quorum'), 'Recover quorum'));
    expect((await run.confirm()).content).toContain('Start k3s on two and three?');
    await run.ends('succeeded');
    await lab.untilEtcdHealthy('one');
    await expectOneCluster(lab, SERVERS);
    expect(SERVERS.map((machine) => resetsOn(lab, machine))).toEqual([0, 0, 0]);
  });

  test('machines that are off are offered first', async () => {
    await write(lab, 'last-write');
    for (const machine of ['one', 'three']) await lab.fleet.powerOff(machine);
    await untilQuorumIsLost(lab, 'two');
    expect(labelsOf(await lab.refusalOf('/etcd recover'))).toEqual(
      expect.arrayContaining(['Power on one', 'Power on three', 'Reset on two']),
    );
  });

  test("the lab's program refuses a join URL, from the environment too", async () => {
    const reply = await lab.fleet
      .installation('two')
      .program.run(['server', '--cluster-reset'], 'K3S_URL=https://one:6443');
    expect(reply.stderr).toContain('already in use');
    await stop(lab, 'two');
    expect(
      await lab.fleet
        .installation('two')
        .program.run(['server', '--cluster-reset'], 'K3S_URL=https://one:6443'),
    ).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('while server URL is set'),
    });
    await lab.fleet.machine('two').execute(['systemctl', 'start', 'k3s']);
  });

  test('a reset that hangs has written its flag, and is ended and put back', async () => {
    lab.fleet.installation('two').program.resetHangs = true;
    const name = lab.member('two').name;
    const end = await lab.carryOut('/etcd recover two', { state: 'rolled-back', typed: 'lab' });
    lab.fleet.installation('two').program.resetHangs = false;
    expect(end.content).toContain('The reset on two did not end within 45s');
    expect(
      existsSync(dataOf(lab, 'two', `slipway-aside-${/run (\w+)$/.exec(end.content)[1]}`, 'failed/db/etcd')),
    ).toBe(true);
    expect([lab.member('two').name, lab.fleet.service('two').isRunning]).toEqual([name, true]);
  });

  test('from a terminal with no bot, past a quoted join URL and an old flag, and with no token in the journal', async () => {
    const config = lab.fleet.machine('two').path('etc/rancher/k3s/config.yaml');
    appendFileSync(config, `"server": "https://${lab.fleet.machine('one').address}:6443"\n`);
    const before = readFileSync(config, 'utf8');
    writeFileSync(dataOf(lab, 'two', 'server/db/reset-flag'), '');
    await lab.lab.bot.stop();
    const { code, result, stderr } = await lab.terminal('/etcd recover two');
    await lab.restartBot();
    expect([code, result], stderr).toMatchObject([0, { wasReset: true, notRejoined: ['one', 'three'] }]);
    expect(await configMaps(lab)).toContain('last-write');
    expect(readFileSync(config, 'utf8')).toBe(before);
    expect(JSON.stringify(await lab.audit())).not.toContain(
      lab.fleet.service('two').joinToken.split(':').at(-1),
    );
  });

  test('when the survivor stops, it alone is started, and not the servers that missed the reset', async () => {
    await stop(lab, 'two');
    const run = await lab.start('/etcd recover');
    expect((await run.confirm()).content).toContain('Start k3s on two?');
    await run.ends('succeeded');
    await expectOneCluster(lab, ['two']);
  });

  test('the first server comes back empty-handed and founds a cluster, which the watch offers to rejoin', async () => {
    await until('the shop to miss its pods', async () => {
      const { status } = await lab.get('deployment/web', '--namespace=shop');
      return !(await lab.node('three')).ready && (status.availableReplicas ?? 0) <= 4;
    });
    rmSync(dataOf(lab, 'one', 'server/db'), { recursive: true });
    mkdirSync(dataOf(lab, 'one', 'server/db/snapshots'), { recursive: true });
    await lab.fleet.powerOn('one');
    await until('its own cluster', () => lab.member('one').isHealthy());
    expect((await lab.refusalOf('/etcd rejoin two')).content).toContain('the cluster from before the reset');

    const alert = await alertWith('Rejoin one');
    expect(alert.content).toContain('one is back with its old etcd data');
    const run = lab.runIn(await lab.press(alert, 'Rejoin one'));
    expect((await run.confirm()).content).toContain('second cluster');
    await run.confirm({ typed: 'one' });
    // The shop's pods on three are not replaced for five minutes.
    expect((await run.ends('succeeded')).content).toMatch(/Still failing:.*\n• "shop"/);
    await expectOneCluster(lab, ['one', 'two']);
    expect(existsSync(dataOf(lab, 'one', 'server/db/snapshots'))).toBe(true);
    expect(
      existsSync(lab.fleet.machine('one').path('etc/rancher/k3s/config.yaml.d/zz-slipway-join.yaml')),
    ).toBe(false);
    expect((await lab.carryOut('/etcd rejoin one')).content).toContain('is a member already');
  });

  test('a server that joined after its run had gone on without it is finished by a rejoin', async () => {
    const note = resetOf({ stateDir: join(lab.dir, 'state') }, 'lab');
    await note.write({ ...(await note.read()), pending: ['one', 'three'] });
    const joinFile = lab.fleet.machine('one').path('etc/rancher/k3s/config.yaml.d/zz-slipway-join.yaml');
    writeFileSync(joinFile, 'token: left-behind\n');
    expect((await lab.carryOut('/etcd rejoin one')).content).toContain('Its rejoin is now finished');
    expect([existsSync(joinFile), (await note.read()).pending]).toEqual([false, ['three']]);
  });

  test('a restore works from a terminal with no bot too', async () => {
    await lab.lab.bot.stop();
    await lab.terminal('/etcd snapshot');
    await lab.kubectl('delete', 'configmap/last-write');
    const { code, result, stderr } = await lab.terminal('/etcd restore on:one');
    expect([code, result], stderr).toMatchObject([0, { rejoined: ['two'], notRejoined: ['three'] }]);
    await expectOneCluster(lab, ['one', 'two']);
    expect(await configMaps(lab)).toContain('last-write');
  });
});

describe('NixOS RKE2, whose survivor was killed just after a write', () => {
  const servers = ['one', 'two'];
  const nodes = servers.map((name) => metal(name, 'server', { isNixos: true }));
  const lab = useLab({ distribution: 'rke2', nodes });
  const valueOn = (machine) => lab.member(machine).etcdctl('get', 'last', '--print-value-only');

  test('a server that joins without that write is noticed, and the offered restore gives it to both', async () => {
    await lab.makeLeader('one');
    for (const machine of servers) await lab.fleet.controlPlane.stopServer(machine);
    await lab.member('one').etcdctl('put', 'last', 'write');
    // The survivor's database has the write, and its log has yet to say that it is committed.
    await until('the write', async () => (await valueOn('two')).includes('write'));
    await pause(500);
    await Promise.all(servers.map((machine) => lab.fleet.powerOff(machine)));
    await lab.fleet.powerOn('two');
    await until('its boot', () => lab.member('two').process?.pid);
    await lab.carryOut('/etcd recover two', { typed: 'lab' });
    await lab.fleet.powerOn('one');
    await until('its boot', () => lab.fleet.service('one').isRunning);

    const end = await lab.carryOut('/etcd rejoin one', { state: 'failed', typed: 'one' });
    expect(end.content).toMatch(/the data on one differs from two's[\s\S]*slipway-aside-/);
    expect([await valueOn('two'), await valueOn('one')]).toEqual(['write\n', '']);
    const restore = lab.runIn(await lab.press(end, 'Restore it'));
    await restore.confirm();
    await restore.confirm({ typed: 'lab' });
    await restore.ends('succeeded');
    await expectOneCluster(lab, servers);
    expect([await valueOn('two'), await valueOn('one')]).toEqual(['write\n', 'write\n']);
  });

  test("the lab's program keeps the other traps", async () => {
    const { program } = lab.fleet.installation('one');
    await lab.fleet.service('one').stop();
    const reset = () => program.run(['server', '--server=', '--cluster-reset']);
    rmSync(dataOf(lab, 'one', 'server/db/etcd'), { recursive: true });
    expect(await reset()).toMatchObject({ code: 0, stderr: expect.stringContaining('has been reset') });
    expect(await reset()).toMatchObject({ code: 1, stderr: expect.stringContaining('previously reset') });
    await lab.fleet.machine('one').execute(['systemctl', 'start', 'rke2-server']);
    await until('its own cluster', () => lab.member('one').isHealthy());
    expect([await valueOn('one'), (await lab.members('one')).length]).toEqual(['', 1]);
    expect(existsSync(dataOf(lab, 'one', 'server/db/reset-flag'))).toBe(false);
  });
});

describe('two survivors, of which one had fallen behind', () => {
  const lab = useLab(etcdOnly(...['one', 'two', 'three', 'four'].map((name) => metal(name, 'server'))));

  test('the plan takes the newer, and says what the other would lose', async () => {
    await lab.makeLeader('one');
    lab.member('two').process.signal('SIGSTOP');
    // More than the sockets hold for it.
    for (let index = 0; index < 100; index += 1)
      await lab.member('one').etcdctl('put', 'key', 'x'.repeat(120_000));
    for (const machine of ['one', 'four']) await lab.fleet.powerOff(machine);
    lab.member('two').process.signal('SIGCONT');
    await untilQuorumIsLost(lab, 'three');

    expect((await lab.carryOut('/etcd recover two dry-run:true')).content).toMatch(
      /two lacks \d+ writes? that three has/,
    );
    expect(labelsOf(await lab.refusalOf('/etcd recover'))).toContain('Reset on three');
  });
});

describe('RKE2, with the two-person rule', () => {
  const names = ['one', 'two', 'three', 'four'];
  const lab = useLab(
    { distribution: 'rke2', nodes: names.map((name) => metal(name, 'server')) },
    (config) => {
      config.clusters.lab.twoPerson = 'irreversible';
    },
  );

  test('a second survivor is stopped whole, and rejoined past a dead URL', async () => {
    // A leader goes on writing to its log, which then says all that is committed.
    await lab.makeLeader('two');
    await lab.fleet.service('three').stop();
    await write(lab, 'last-write');
    for (const machine of ['one', 'four']) await lab.fleet.powerOff(machine);
    const config = lab.fleet.machine('three').path('etc/rancher/rke2/config.yaml');
    writeFileSync(
      config,
      readFileSync(config, 'utf8').replace('//lab:', `//${lab.fleet.machine('one').address}:`),
    );
    await untilQuorumIsLost(lab, 'two');
    // With no quorum, an etcd that starts serves nothing.
    await lab.fleet.machine('three').execute(['systemctl', 'start', 'rke2-server']);

    const run = await lab.start('/etcd recover two');
    expect((await run.confirm()).content).toMatch(
      /Not every revision can be read[\s\S]*three: its etcd doesn't answer/,
    );
    const prompt = await run.prompt();
    expect(prompt.content).toMatch(
      /Someone other than admin[\s\S]*must stay off until rejoined[\s\S]*every pod and VM/,
    );
    await run.confirm({ prompt, user: 'admin2', typed: 'lab' });
    expect((await run.ends('succeeded')).content).toMatch(/Not rejoined: one and four[\s\S]*slipway-aside-/);
    await expectOneCluster(lab, ['two', 'three']);
    expect(await configMaps(lab)).toContain('last-write');
    expect(callsTo(lab, 'three', /^killall/).length).toBeGreaterThan(0);
    expect(keptAside(lab, 'three')).toHaveLength(1);
  });

  test('a restore needs the second person too', async () => {
    await lab.carryOut('/etcd snapshot');
    const run = await lab.start('/etcd restore');
    await run.confirm();
    const prompt = await run.prompt();
    expect(prompt.content).toContain('Someone other than admin');
    await run.press(prompt, 'Cancel');
    await stopOf(run);
    expect(['two', 'three'].map((machine) => resetsOn(lab, machine))).toEqual([1, 0]);
  });
});
