import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { removeTree } from '../../lab/folder.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { scratchFolder } from '../support/lab.ts';

// The lab as a script sees it: only the command line, lab.json and the HTTP routes.
const dir = scratchFolder();
let lab;
let info;

const get = async (path) => (await fetch(`${info.url}/lab/${path}`)).json();
const post = (path, body) => fetch(`${info.url}/lab/${path}`, { method: 'POST', body: JSON.stringify(body) });

function processesInLab() {
  return readdirSync('/proc').filter((pid) => {
    try {
      return (
        /^\d+$/.test(pid) &&
        (readFileSync(`/proc/${pid}/cmdline`, 'utf8') + readlinkSync(`/proc/${pid}/cwd`)).includes(dir)
      );
    } catch {
      return false;
    }
  });
}

beforeAll(async () => {
  lab = spawn(process.execPath, [SLIPWAY, 'lab', 'up', '--dir', dir], {
    stdio: ['ignore', 'ignore', 'inherit'],
  });
  info = await until('lab.json', () => JSON.parse(readFileSync(join(dir, 'lab.json'), 'utf8')), {
    timeoutMs: 150_000,
  });
});

afterAll(async () => {
  if (lab.exitCode === null && lab.kill('SIGTERM')) await once(lab, 'exit');
  await removeTree(dir);
});

test('lab.json leads to a working kubectl and etcdctl', async () => {
  const output = async (...argv) => (await runProgram(argv, { timeoutMs: 30_000 })).stdout.trim().split('\n');
  const { endpoints, ca, cert, key } = info.etcd;
  expect(
    await output(
      info.kubectl,
      `--kubeconfig=${info.kubeconfig}`,
      `--cache-dir=${dir}/cache`,
      'get',
      'nodes',
      '-oname',
    ),
  ).toHaveLength(6);
  expect(
    await output(
      info.etcdctl,
      `--endpoints=${endpoints['master-2']}`,
      `--cacert=${ca}`,
      `--cert=${cert}`,
      `--key=${key}`,
      'member',
      'list',
    ),
  ).toHaveLength(3);
  expect(readdirSync(info.hosts['host-c'].stateDir)).toEqual(['master-3', 'worker-3']);
  expect(Object.keys((await get('pids')).etcd)).toEqual(['master-1', 'master-2', 'master-3']);
});

test.each([
  ['command', { user: 'nobody', text: '/etcd status' }],
  ['command', { user: 'admin', text: '/etcd statsu' }],
  ['command', { user: 'admin', text: '/deploy' }],
  ['press', { user: 'admin', messageId: '1', label: 'Confirm' }],
  ['release', { guest: 'worker-9', kind: 'good' }],
  ['power-off', { machine: 'host-z' }],
])('POST /lab/%s answers 400 to %j', async (path, body) => {
  expect((await post(path, body)).status).toBe(400);
});

test('a script can play a program on a machine', async () => {
  const body = JSON.stringify(['systemctl', 'show', '--property=ActiveState', 'microvm@worker-1.service']);
  const reply = await fetch(`${info.url}/machines/host-a`, { method: 'POST', body });
  expect(await reply.json()).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('ActiveState=active'),
  });
});

test('a bot that does not answer gives 504, and a dead one is restarted', async () => {
  const { bot } = await get('pids');
  process.kill(bot, 'SIGSTOP');
  expect((await post('command', { user: 'viewer', text: '/runs list' })).status).toBe(504);
  process.kill(bot, 'SIGKILL');
  await expect
    .poll(async () => (await post('command', { user: 'viewer', text: '/runs list' })).status)
    .toBe(200);
  expect((await get('pids')).bot).not.toBe(bot);
});

test('Ctrl-C leaves no process behind', async () => {
  expect(processesInLab().length).toBeGreaterThan(8);
  lab.kill('SIGINT');
  expect(await once(lab, 'exit')).toEqual([0, null]);
  await expect.poll(processesInLab, { timeout: 3000 }).toEqual([]);
});
