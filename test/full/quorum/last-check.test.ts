import { readFileSync } from 'node:fs';
import { Agent, get } from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { until } from '../../../lab/wait.ts';
import {
  cancelLeftovers,
  greetOn,
  hasStopped,
  resumeToTheEnd,
  stopOf,
  untilBack,
  useGate,
} from '../../support/faults.ts';
import { useLab } from '../../support/lab.ts';
import { blockDrainOf } from '../../support/manifests.ts';
import { k3s, server } from '../../support/topologies.ts';

const SERVERS = ['master-1', 'master-2', 'master-3'];
const gate = await useGate();
const lab = useLab(k3s(server(1), server(2), server(3)), ({ clusters }) => {
  clusters.lab.gates = [{ ...gate.config, timeout: '8s' }];
  Object.assign(clusters.lab.timeouts, { drain: '6s', gate: '60s' });
});
cancelLeftovers(lab);
afterEach(gate.open);

beforeEach(async () => {
  await Promise.all(SERVERS.map((name) => lab.fleet.powerOn(name)));
  for (const name of SERVERS) await untilBack(lab, name);
  await lab.untilEtcdHealthy();
  await lab.kubectl('uncordon', ...SERVERS);
  await lab.makeLeader('master-1');
});

const target = () => lab.fleet.microvm('master-3');
const expectQuorum = async () =>
  expect(await lab.member('master-3').etcdctl('put', 'still', 'writable')).toContain('OK');

/** A run that waits at a stuck drain of master-3, which would now go through. */
async function waitingInDrain(command) {
  const free = await blockDrainOf(lab, 'master-3');
  const run = await lab.start(command);
  await run.confirm();
  const stuck = await run.prompt();
  await free();
  return { run, goOn: () => run.press(stuck, 'Keep waiting') };
}

/** Asks etcd's own metrics, since etcdctl takes longer to start than the bot takes to look again. */
async function nextLeaderAmong(nodes, run) {
  const { ca, client } = lab.lab.pki;
  const [authority, cert, key] = [ca, client.cert, client.key].map((file) => readFileSync(file));
  const agent = new Agent({ ca: authority, cert, key, keepAlive: true });
  const metricsOf = (node) =>
    new Promise((resolve, reject) =>
      get(`${lab.member(node).clientUrl}/metrics`, { agent }, resolve).on('error', reject),
    ).then(text);
  try {
    for (; !hasStopped(run); await sleep(20))
      for (const node of nodes) if (/^etcd_server_is_leader 1$/m.test(await metricsOf(node))) return node;
    throw new Error(`The leader was never moved:\n${run.text}`);
  } finally {
    agent.destroy();
  }
}

test("a stop makes its last quorum check, whatever the host's login prints", async () => {
  greetOn(lab, 'host-c');
  const { boots } = target();
  const { run, goOn } = await waitingInDrain('/guest stop master-3');
  await lab.fleet.powerOff('master-2');
  await goOn();

  const { content } = await stopOf(run);
  expect([lab.fleet.machine('master-3').isOn, target().boots], content).toEqual([true, boots]);
  expect(content).toContain('quorum');
  await expectQuorum();
});

test("a refusal after the leader's hand-over restarts nothing", async () => {
  const { boots } = target();
  const { run, goOn } = await waitingInDrain('/guest restart master-3');
  await lab.makeLeader('master-3');
  const others = ['master-1', 'master-2'];
  const [leader] = await Promise.all([nextLeaderAmong(others, run), goOn()]);
  const follower = others.find((node) => node !== leader);
  await lab.member(follower).process.stop('SIGKILL');
  await lab.fleet.powerOff(follower);

  await until('the end of the run', () => hasStopped(run) || target().boots > boots);
  expect(target().boots, run.text).toBe(boots);
  expect((await stopOf(run)).content).toContain('quorum');
  await expectQuorum();
});

test('a rollback does not restart a voter while another is down, and finishes once that is back', async () => {
  const [{ boots }, previous] = [target(), lab.link('master-3', 'booted')];
  await lab.flake.release('master-3', 'good');
  gate.closeWhile(() => target().boots === boots + 1);
  const run = await lab.start('/deploy master-3');
  await run.confirm();
  await gate.reached();
  await lab.fleet.powerOff('master-2');

  await until('the end of the run', () => hasStopped(run) || target().boots > boots + 1);
  expect(target().boots, run.text).toBe(boots + 1);
  await run.ends('needs-attention');
  await expectQuorum();

  await untilBack(lab, 'master-2');
  await lab.untilEtcdHealthy();
  await resumeToTheEnd(lab, run, 'master-3');
  await run.ends('rolled-back');
  expect([lab.link('master-3', 'booted'), target().boots]).toEqual([previous, boots + 2]);
  expect(await lab.node('master-3')).toMatchObject({ ready: true, cordoned: false });
});
