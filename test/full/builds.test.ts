import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { useLab } from '../support/lab.ts';
import { etcdOnly } from '../support/topologies.ts';

const lab = useLab(
  etcdOnly({ name: 'dns', role: 'none', host: 'host-a' }, { name: 'vpn', role: 'none', host: 'host-b' }),
);

const logsOn = (host) => {
  const folder = lab.fleet.machine(host).path('nix/var/log');
  return existsSync(folder)
    ? readdirSync(folder, { recursive: true }).filter((name) => name.includes('microvm-qemu-dns'))
    : [];
};

async function deployed(text, adjust) {
  const { state, stderr, result } = await lab.terminal(text, { adjust });
  expect(state, stderr).toBe('succeeded');
  expect(lab.link('dns', 'booted')).toBe(result.runner);
  return result;
}

describe('the runner is built', () => {
  test('on the physical host, and never in the local store', async () => {
    await lab.flake.release('dns', 'good');
    const { runner } = await deployed('/deploy dns', (_, cluster) =>
      Object.assign(cluster.flake, { buildOn: 'host' }),
    );
    expect(logsOn('host-a')).toHaveLength(1);
    expect(existsSync(runner)).toBe(false);
  });

  test('on the builder for its architecture, and copied on from there', async () => {
    await lab.flake.release('dns', 'good');
    const { runner } = await deployed('/deploy dns', (_, cluster) =>
      Object.assign(cluster.flake, { builders: { [lab.flake.system]: 'host-b' } }),
    );
    expect(logsOn('host-b')).toHaveLength(1);
    expect(existsSync(lab.fleet.machine('host-a').path('nix/store', basename(runner)))).toBe(true);
  });

  test('from a configured attribute', async () => {
    const adjust = (_, cluster) =>
      Object.assign(cluster.guests.dns, { attribute: 'nixosConfigurations.nameserver' });
    const { state, stderr } = await lab.terminal('/deploy dns', { adjust });
    expect(state).toBe('failed');
    expect(stderr).toContain('nixosConfigurations.nameserver does not evaluate');
  });
});

describe('ref', () => {
  test('may be an allowed tag, or an earlier commit of an allowed branch', async () => {
    const earlier = await lab.flake.release('dns', 'good');
    const tagged = await lab.flake.release('dns', 'good');
    await lab.flake.git('tag', '--annotate', '--message=one', 'v1');
    await lab.flake.release('dns', 'broken');
    expect((await deployed('/deploy dns ref:v1')).commit).toBe(tagged);
    expect((await deployed(`/deploy dns ref:${earlier.slice(0, 8)}`)).commit).toBe(earlier);
  });

  test('may not be a commit that only another branch has', async () => {
    await lab.flake.git('switch', '--create', 'experiment');
    const commit = await lab.flake.release('dns', 'good');
    await lab.flake.git('switch', 'main');
    const { code, stderr } = await lab.terminal(`/deploy dns ref:${commit}`);
    expect(code).toBe(2);
    expect(stderr).toContain('No allowed branch or tag has the commit');
  });

  test('is pinned: a commit pushed after the plan is not what gets deployed', async () => {
    await lab.flake.release('dns', 'good');
    const planned = await lab.runnerOf('dns');
    const run = await lab.start('/deploy dns');
    const plan = await run.prompt();
    await lab.flake.release('dns', 'crashing');
    await run.confirm({ prompt: plan });
    await run.ends('succeeded');
    expect(lab.link('dns', 'booted')).toBe(planned);
  });
});

test("an input that only the bot's machine can fetch still builds on the host", async () => {
  const input = join(lab.dir, 'private-input');
  mkdirSync(input);
  writeFileSync(join(input, 'kernel-version'), '6.18.2');
  for (const args of [
    ['init', '--quiet'],
    ['add', '.'],
    ['commit', '--quiet', '--message=kernel'],
  ])
    await lab.flake.git('-C', input, ...args);
  const file = join(lab.flake.dir, 'flake.nix');
  const text = readFileSync(file, 'utf8')
    .replace(
      'outputs = { self }:',
      `inputs.private = { url = "git+file://${input}"; flake = false; };\n  outputs = { self, private }:`,
    )
    .replace('"6.12.60"', '(builtins.readFile (private + "/kernel-version"))');
  writeFileSync(file, text);
  await lab.flake.nix('flake', 'lock', lab.flake.dir);
  await lab.flake.release('dns', 'good');

  const { state, stderr } = await lab.terminal('/deploy dns', {
    adjust: (_, cluster) => Object.assign(cluster.flake, { buildOn: 'host' }),
  });
  expect(state, stderr).toBe('succeeded');
  expect(stderr).toContain('linux 6.12.60 → 6.18.2');
});

test('Slipway refuses to restart the machine that it runs on', async () => {
  await lab.flake.release('dns', 'good');
  writeFileSync(lab.fleet.machine('dns').paths.bootId, readFileSync('/proc/sys/kernel/random/boot_id'));
  expect(await lab.terminal('/deploy dns')).toMatchObject({
    state: 'refused',
    stderr: expect.stringContaining('Slipway itself runs on dns'),
  });
  const { result } = await lab.terminal('/deploy dns dry-run', {
    adjust: (config) => Object.assign(config, { resumesAfterReboot: true }),
  });
  expect(result.plan).toContain('resumes after the restart');
});
