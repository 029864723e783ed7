import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, test } from 'vitest';
import { requireSandbox } from '../../lab/rig/sandbox.ts';
import { ensureImage } from '../../lab/rig/tree.ts';
import { runProgram } from '../../src/common/program.ts';

// These start a second rig inside the tests' own sandbox, which stands for the machine.

requireSandbox();

const LAUNCH = [process.execPath, 'dist/lab/rig/launch.js'];
const node = (source) => [process.execPath, '--input-type=module', '--eval', source];
const BOOT = node(`
  const { Rig } = await import('./dist/lab/rig/rig.js');
  await (await Rig.create()).start();
  console.log('up');`);
const IDLE = ['sh', '-c', 'echo up; sleep 600'];

const dir = mkdtempSync(join(tmpdir(), 'inner-'));
const env = { ...process.env, SLIPWAY_RIG_DIR: dir };
const run = (argv, more = {}) => runProgram(argv, { env: { ...env, ...more }, timeoutMs: 120_000 });

async function launch(command) {
  const [program, ...args] = [...LAUNCH, ...command];
  const launcher = spawn(program, args, { env, stdio: ['ignore', 'pipe', 'inherit'], detached: true });
  const [first] = await Promise.race([
    once(createInterface(launcher.stdout), 'line'),
    once(launcher, 'exit'),
  ]);
  expect(first).toBe('up');
  return launcher;
}

async function processes() {
  const { stdout } = await run(['ps', '-e', '--no-headers', '-o', 'pid,ppid,comm']);
  return stdout
    .trim()
    .split('\n')
    .map((line) => line.trim().split(/\s+/))
    .map(([pid, parent, name]) => ({ pid: Number(pid), parent: Number(parent), name }))
    .filter(({ name }) => name !== 'ps');
}

const surroundings = () => ({
  mounts: readFileSync('/proc/self/mountinfo', 'utf8'),
  links: readdirSync('/sys/class/net'),
  routes: readFileSync('/proc/net/route', 'utf8'),
  hostname: readFileSync('/proc/sys/kernel/hostname', 'utf8'),
  run: readdirSync('/run', { recursive: true }),
  tmp: readdirSync(tmpdir()),
});
const cgroups = () => readdirSync('/sys/fs/cgroup').filter((name) => name.startsWith('slipway-rig-'));

test('the rig says that it needs root', async () => {
  const { code, stderr } = await run(['unshare', '--user', ...LAUNCH, 'true']);
  expect([code, stderr]).toEqual([2, expect.stringMatching(/^The rig needs root/)]);
});

test('the rig does not start outside its sandbox', async () => {
  const { code, stderr } = await run(BOOT, { SLIPWAY_RIG_WORK: '' });
  expect([code, stderr]).toEqual([1, expect.stringContaining('runs only in its own namespaces')]);
});

test("the rig leaves someone else's folder alone", async () => {
  const theirs = mkdtempSync(join(tmpdir(), 'theirs-'));
  writeFileSync(join(theirs, 'logs'), 'mine');
  const { code, stderr } = await run([...LAUNCH, 'true'], { SLIPWAY_RIG_DIR: theirs });
  expect([code, stderr]).toEqual([2, expect.stringContaining('Give it an empty folder')]);
  expect(readFileSync(join(theirs, 'logs'), 'utf8')).toBe('mine');
});

test("the sandbox has no interface of the machine, hides its /run, and can't write to the kernel's settings", async () => {
  writeFileSync('/run/outside', '');
  const look = `
    ls /sys/class/net
    [ ! -e /run/outside ] || echo /run
    for file in /proc/sysrq-trigger /proc/sys/kernel/panic /sys/power/state; do [ ! -w $file ] || echo $file; done`;
  expect(await run([...LAUNCH, 'sh', '-c', look])).toMatchObject({ code: 0, stdout: 'lo\n' });
});

test('a running rig shows in no mount or interface, may not reboot, and is gone after kill -9', async () => {
  const before = { surroundings: surroundings(), processes: await processes() };
  const launcher = await launch(BOOT);

  const started = (await processes()).filter(({ pid }) => !before.processes.some((old) => old.pid === pid));
  const lasting = started.filter(({ name }) => /^(systemd|sshd|qemu-system-x86|etcd)$/.test(name));
  expect(new Set(lasting.map(({ name }) => name)).size).toBe(4);
  const CAP_SYS_BOOT = 1n << 22n;
  for (const { pid } of lasting) {
    const [, mask] = /^CapBnd:\s(\w+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'));
    expect(BigInt(`0x${mask}`) & CAP_SYS_BOOT).toBe(0n);
  }
  expect(surroundings()).toEqual(before.surroundings);
  expect(cgroups()).toHaveLength(1);
  expect(await run([...LAUNCH, 'true'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`A rig is running in ${dir} already.`),
  });

  process.kill(-launcher.pid, 'SIGKILL');
  await expect.poll(processes).toEqual(before.processes);
  expect([surroundings(), cgroups()]).toEqual([before.surroundings, []]);
  expect([readdirSync(dir).sort(), readdirSync(join(dir, 'work'))]).toEqual([
    ['logs', 'rig.lock', 'work'],
    [],
  ]);
  const { tree, disk } = await ensureImage();
  expect(await run(['find', tree, disk, '-newer', join(dir, 'rig.lock')])).toMatchObject({
    code: 0,
    stdout: '',
  });
});

test('if the keeper is killed too, the rig still ends, and the next run removes its empty cgroup', async () => {
  const before = await processes();
  const launcher = await launch(IDLE);
  const keeper = (await processes()).find(({ parent }) => parent === launcher.pid);
  process.kill(keeper.pid, 'SIGKILL');
  await expect.poll(processes).toEqual(before);
  expect(cgroups()).toHaveLength(1);

  expect(await run([...LAUNCH, 'sh', '-c', 'exit 7'])).toMatchObject({ code: 7 });
  expect(cgroups()).toEqual([]);
});
