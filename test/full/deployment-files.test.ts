import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { SLIPWAY } from '../../lab/bot.ts';
import { removeTree } from '../../lab/folder.ts';
import { condaEnvironment } from '../../lab/tools/conda.ts';
import { ensureSystemdAnalyze, ensureTools } from '../../lab/tools/index.ts';
import { program } from '../../src/cli/program.ts';
import { outputOf, runProgram } from '../../src/common/program.ts';
import { scratchFolder } from '../support/lab.ts';

const dir = scratchFolder();
afterAll(() => removeTree(dir));

const run = (argv, env) => runProgram(argv, { env, timeoutMs: 120_000 });
const output = async (argv, env) => outputOf(await run(argv, env), argv[0]);

describe('docker-compose.yml', () => {
  let compose;
  beforeAll(async () => {
    const bin = await condaEnvironment(['docker-compose']);
    compose = JSON.parse(await output([join(bin, 'docker-compose'), 'config', '--format=json']));
  });

  test.each(['slipway', 'redis'])('confines %s, and checks its health', (name) => {
    const service = compose.services[name];
    expect(service).toMatchObject({
      user: expect.not.stringMatching(/^(root|0)\b/),
      read_only: true,
      cap_drop: ['ALL'],
      healthcheck: { test: expect.any(Array) },
    });
    expect([typeof service.user, service.ports]).toEqual(['string', undefined]);
  });

  test('keeps Redis persistent, on a network of its own', () => {
    const { command, volumes, networks } = compose.services.redis;
    expect(command.join(' ')).toContain(
      '--appendonly yes --appendfsync always --maxmemory-policy noeviction',
    );
    expect(volumes).toMatchObject([{ type: 'volume', target: '/data' }]);
    expect(Object.keys(networks).map((name) => compose.networks[name].internal)).toEqual([true]);
  });

  test('starts the bot with flags that it has, and checks the address that it listens on', () => {
    const { command, healthcheck, secrets } = compose.services.slipway;
    const start = program.commands.find((candidate) => candidate.name() === command[0]);
    expect(start.parseOptions(command.slice(1))).toEqual({ operands: [], unknown: [] });
    expect(healthcheck.test.at(-1)).toContain(`http://${start.opts().listen}/healthz`);
    expect(secrets).toMatchObject([{ target: '/run/secrets/discord-token' }]);
  });

  test("lets into the image's build all that it copies out, and no config or secret", () => {
    const rules = readFileSync('.dockerignore', 'utf8').match(/^[^#\n].*/gm);
    const allowed = rules.slice(1).map((rule) => rule.slice(1));
    const copied = [...readFileSync('Dockerfile', 'utf8').matchAll(/^COPY --from=build (.*) \S+$/gm)]
      .flatMap(([, paths]) => paths.replaceAll('/app/', '').split(' '))
      .filter((path) => !['dist', 'node_modules'].includes(path));
    expect(rules[0]).toBe('*');
    expect(allowed).toEqual(expect.arrayContaining([...copied, 'src', 'commands', 'jobs']));
    expect(allowed.filter((path) => !existsSync(path))).toEqual([]);
  });
});

describe('the systemd unit', () => {
  const unit = join(dir, 'slipway.service');
  let analyze;
  beforeAll(async () => {
    const tool = await ensureSystemdAnalyze();
    // Only these units are seen, so that nothing of this machine's own is judged.
    analyze = (...args) => run([tool, ...args, unit], { SYSTEMD_UNIT_PATH: dir });
    writeFileSync(join(dir, 'sysinit.target'), '[Unit]\nDefaultDependencies=no\n');
    const text = readFileSync('deploy/slipway.service', 'utf8');
    writeFileSync(unit, text.replace('ExecStart=slipway', `ExecStart=${process.execPath} ${SLIPWAY}`));
  });

  test('passes systemd-analyze verify with no warning', async () => {
    expect(await analyze('verify')).toMatchObject({ code: 0, stdout: '', stderr: '' });
  });

  test('has an exposure of 2.0 out of 10 at most', async () => {
    const { code, stdout } = await analyze('security', '--offline=true', '--threshold=20');
    expect([code, stdout]).toEqual([0, expect.stringContaining('Overall exposure level')]);
  });
});

describe('the flake', () => {
  async function evaluate(expression) {
    const { nixBin } = await ensureTools();
    const whole = `let
      nixpkgs = import ${resolve('test/support/nix/nixpkgs.nix')};
      flake = (import ${resolve('flake.nix')}).outputs { self = flake; inherit nixpkgs; };
    in ${expression}`;
    const flags = ['--extra-experimental-features', 'nix-command', '--offline', '--impure', '--json'];
    const store = ['--store', join(dir, 'store')];
    const env = { NIX_CONF_DIR: dir, NIX_USER_CONF_FILES: '', XDG_CACHE_HOME: dir };
    return JSON.parse(await output([join(nixBin, 'nix'), 'eval', ...flags, ...store, '--expr', whole], env));
  }

  const moduleWith = (token) => `(import flake.nixosModules.default {
    inherit (nixpkgs) lib;
    pkgs = nixpkgs.legacyPackages.x86_64-linux;
    config.nix.package = "/nix";
    config.services.slipway = {
      enable = true;
      package = "/slipway";
      credentials.discord-token = "/run/agenix/token";
      settings.discord.token = ${token};
    };
  }).config`;

  test.each([
    ['x86_64-linux', 'x64'],
    ['aarch64-linux', 'arm64'],
  ])('on %s fetches every locked package that the bot needs, by its locked hash', async (system, cpu) => {
    const script = await evaluate(`flake.packages.${system}.default.script`);
    const fetched = [...script.matchAll(/--file <\S+ (\S+)> --directory (\S+)/g)];
    const { packages } = JSON.parse(readFileSync('package-lock.json', 'utf8'));
    const needed = Object.keys(packages).filter((path) => path && !packages[path].dev && !packages[path].os);
    expect(fetched.map(([, , path]) => path)).toEqual(
      expect.arrayContaining([...needed, `node_modules/@typescript/typescript-linux-${cpu}`]),
    );
    expect(fetched.filter(([, hash, path]) => packages[path].integrity !== hash)).toEqual([]);
    expect(script).not.toMatch(/darwin|win32|vitest/);
  });

  test('copies the source into the store, and nothing else of the checkout', async () => {
    const script = await evaluate('flake.packages.x86_64-linux.default.script');
    const [source] = /\/nix\/store\/\S+-slipway-source/.exec(script);
    expect(readdirSync(join(dir, 'store', source)).join(' ')).toBe(
      'commands deploy docs jobs lab package.json slipway.schema.json src tsconfig.json',
    );
  });

  test('has a NixOS module that hands the bot its config and credentials', async () => {
    const config = await evaluate(moduleWith('{ credential = "discord-token"; }'));
    expect(config).toMatchObject({
      assertions: [{ assertion: true }],
      environment: {
        etc: { 'slipway/slipway.yaml': { source: { discord: { token: { credential: 'discord-token' } } } } },
      },
      systemd: {
        packages: ['/slipway'],
        services: { slipway: { serviceConfig: { LoadCredential: ['discord-token:/run/agenix/token'] } } },
      },
    });
  });

  test('has a NixOS module that keeps a token out of the store', async () => {
    expect(await evaluate(`${moduleWith('"in-plain-sight"')}.assertions`)).toMatchObject([
      { assertion: false },
    ]);
  });
});
