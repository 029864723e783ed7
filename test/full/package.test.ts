import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { removeTree } from '../../lab/folder.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { VERSION } from '../../src/common/version.ts';
import { scratchFolder } from '../support/lab.ts';

const dir = scratchFolder();
const checkout = join(dir, 'checkout');

/** A user's shell has none of what `npm test` adds, and above all no compiler on its PATH. */
const env = {
  ...Object.fromEntries(
    Object.keys(process.env).flatMap((name) =>
      /^npm_(package|lifecycle|command|config_(local_prefix|loglevel))/.test(name) ? [[name, undefined]] : [],
    ),
  ),
  PATH: process.env.PATH.split(':')
    .filter((folder) => !folder.includes('node_modules'))
    .join(':'),
  npm_config_prefer_offline: 'true',
};

async function run(argv, cwd = dir) {
  const { code, stdout, stderr } = await runProgram(argv, { cwd, env, timeoutMs: 300_000 });
  expect(code, `${argv.join(' ')}\n${stderr}`).toBe(0);
  return stdout;
}

/** A repository with the working tree's files, and no node_modules or dist. */
beforeAll(async () => {
  const files = await run(['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'], '.');
  for (const file of files.split('\0').filter(existsSync)) cpSync(file, join(checkout, file));
  const git = [
    'git',
    '-c',
    'user.name=test',
    '-c',
    'user.email=test@localhost',
    '-c',
    'commit.gpgsign=false',
  ];
  for (const args of [['init'], ['add', '--all'], ['commit', '--message=Test']])
    await run([...git, ...args], checkout);
});
afterAll(() => removeTree(dir));

async function install(name, source) {
  const prefix = join(dir, name);
  await run(['npm', 'install', '--global', '--prefix', prefix, source]);
  const root = join(prefix, 'lib/node_modules/slipway');
  expect(readdirSync(join(root, 'dist'))).toEqual(['commands', 'jobs', 'lab', 'src']);
  expect(readdirSync(root)).toEqual(expect.arrayContaining(['LICENSE', 'deploy', 'slipway.schema.json']));
  return join(prefix, 'bin/slipway');
}

async function expectWorkingDemo(slipway) {
  expect(await run([slipway, '--version'])).toBe(`${VERSION}\n`);
  const temporary = join(dir, 'tmp');
  mkdirSync(temporary, { recursive: true });
  const demo = spawn(slipway, ['demo'], {
    cwd: dir,
    env: { ...process.env, ...env, TMPDIR: temporary },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const exited = once(demo, 'exit');
  let printed = '';
  demo.stdout.on('data', (text) => {
    printed += text;
  });
  try {
    const [url] = await until('the demo', () => /http:\S+/.exec(printed), { timeoutMs: 150_000 });
    for (const page of ['/', '/page/app.js']) expect((await fetch(url + page)).status).toBe(200);
    const config = join(
      temporary,
      readdirSync(temporary).find((name) => name.startsWith('slipway-demo-')),
      'slipway.yaml',
    );
    const ask = async (text) => JSON.parse(await run([slipway, 'run', '--config', config, '--json', text]));
    expect((await ask('/etcd status')).result.members.map(({ healthy }) => healthy)).toEqual([
      true,
      true,
      true,
    ]);
    // This one needs SSH, Nix and the machines' simulated programs.
    await fetch(`${url}/lab/release`, { method: 'POST', body: '{"guest":"worker-1","kind":"good"}' });
    expect((await ask('/deploy worker-1 dry-run')).result.plan).toContain('Deploy worker-1 on host-a?');
  } finally {
    demo.kill('SIGINT');
    expect(await exited).toEqual([0, null]);
  }
}

test('an install from a git URL gives a working slipway and demo', { timeout: 400_000 }, async () => {
  await expectWorkingDemo(await install('from-git', `git+file://${checkout}`));
});

test('npm pack in a fresh clone gives one too, with the clone gone', { timeout: 400_000 }, async () => {
  await run(['npm', 'pack', '--pack-destination', dir], checkout);
  await removeTree(checkout);
  await expectWorkingDemo(await install('from-tarball', join(dir, `slipway-${VERSION}.tgz`)));
});
