import { readFileSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { stringify } from 'yaml';
import { packageFile } from '../src/common/package-file.ts';
import { signalProcess } from '../src/common/program.ts';
import { pause, SECOND } from '../src/common/time.ts';
import type { KnownNames } from '../src/dispatch/command-text.ts';
import type { Pki } from './cluster/pki.ts';
import {
  ADMINS_ROLE_ID,
  BOT_TOKEN,
  CHANNEL_ID,
  GUILD_ID,
  OPERATORS_ROLE_ID,
  USERS,
} from './discord/guild.ts';
import type { LabFlake } from './flake.ts';
import type { Fleet } from './fleet.ts';
import type { SshAccess } from './machine/ssh-access.ts';
import type { LabProcess } from './processes.ts';
import { PORTS, type Site } from './site.ts';
import { hostsOf, type NodeSpec, nixosMachinesOf } from './topology.ts';

export interface BotSurroundings {
  site: Site;
  fleet: Fleet;
  flake: LabFlake;
  pki: Pki;
  ssh: SshAccess;
  labUrl: string;
  confirmWithin: string;
  flakeEvery?: string;
}

export const SLIPWAY = packageFile('dist/src/cli/slipway.js');

/** An ordinary config: nothing in the bot knows about the lab. */
export function labConfig({
  site,
  fleet,
  flake,
  pki,
  ssh,
  labUrl,
  confirmWithin,
  flakeEvery,
}: BotSurroundings): object {
  const login = (name: string): object => ({
    address: fleet.machine(name).address,
    paths: fleet.machine(name).paths,
  });
  const lifecycle = (name: string): object => ({
    powerOn: { run: [fleet.hardware(name).powerOnCommand] },
    install: {
      enabled: site.topology.toInstall?.includes(name),
      program: [process.execPath, packageFile('dist/lab/machine/nixos-anywhere.js')],
      user: ssh.user,
      port: PORTS.installerSsh,
    },
  });
  const node = ({ name, role, host }: NodeSpec): [string, object] => {
    const { address } = fleet.machine(name);
    return [
      name,
      {
        host,
        role,
        ...login(name),
        ...(host ? {} : lifecycle(name)),
        etcdAddress: `${address}:${PORTS.etcd}`,
        apiAddress: `${address}:${PORTS.api}`,
      },
    ];
  };
  const { uid, gid } = userInfo();
  const { nodes, distribution, etcdOnly, etcdQuotaBytes } = site.topology;
  return {
    stateDir: site.path('state'),
    programs: { path: [site.tools.bin, site.tools.nixBin], env: flake.environment() },
    discord: { token: BOT_TOKEN, guild: GUILD_ID, channel: CHANNEL_ID, api: `${labUrl}/api` },
    access: {
      admin: { users: [USERS.admin.id, USERS.admin2.id] },
      operator: { roles: [OPERATORS_ROLE_ID] },
      viewer: { users: [USERS.viewer.id] },
    },
    alerts: { ping: { roles: [ADMINS_ROLE_ID] } },
    runs: { confirmWithin, retryFor: '30s' },
    limits: { commandsPerMinute: 600, openRuns: 100 },
    ssh: {
      user: ssh.user,
      port: PORTS.ssh,
      identityFile: ssh.identityFile,
      knownHosts: ssh.knownHosts,
      // The user's own SSH config could send a connection off loopback.
      configFile: 'none',
      sudo: ['sudo', '-n'],
    },
    hosts: Object.fromEntries(
      hostsOf(site.topology).map((name) => [
        name,
        { ...login(name), ...lifecycle(name), microvmOwner: `${uid}:${gid}` },
      ]),
    ),
    clusters: {
      lab: {
        distribution,
        allowChanges: true,
        kubeconfig: pki.botKubeconfig,
        etcd: { quota: etcdQuotaBytes && `${etcdQuotaBytes / 2 ** 20}MiB` },
        flake:
          nixosMachinesOf(site.topology).length === 0
            ? undefined
            : { url: `git+file://${flake.dir}`, ref: 'main', allowedRefs: ['v*', 'release/*'] },
        guests: Object.fromEntries(nodes.filter(({ host }) => host).map(node)),
        nodes: Object.fromEntries(nodes.filter(({ host }) => !host).map(node)),
        gates: etcdOnly ? [] : [{ name: 'shop', workload: { namespace: 'shop', name: 'web' } }],
        hostFixes:
          distribution === 'harvester'
            ? {
                nics: ['eth0'],
                sshUser: { name: 'oncall', keys: [readFileSync(`${ssh.identityFile}.pub`, 'utf8')] },
              }
            : undefined,
        watch: { every: '3s', flakeEvery, cordonedFor: '45s', waitingFor: '45s' },
        timeouts: {
          drain: '15s',
          boot: '10s',
          gate: '25s',
          reboot: '60s',
          revert: '30s',
          replicas: '30s',
          window: '4s',
          settle: '2s',
          migration: '30s',
          backup: '2m',
          reset: '45s',
          hold: '20s',
        },
      },
    },
  };
}

/** The real bot as a child process, restarted when it dies. */
export class LabBot {
  readonly configFile: string;
  readonly env: NodeJS.ProcessEnv;
  /** The program that the next start runs. A test may put another build here. */
  program = SLIPWAY;
  process?: LabProcess;
  knownNames: KnownNames = { clusters: [], guests: [] };
  #isWanted = false;

  constructor(private readonly site: Site) {
    this.configFile = site.path('slipway.yaml');
    this.env = { PATH: process.env.PATH, HOME: site.dir };
  }

  async configure(config: object): Promise<void> {
    const { clusters } = config as { clusters: Record<string, { guests?: object }> };
    this.knownNames = {
      clusters: Object.keys(clusters),
      guests: Object.values(clusters).flatMap(({ guests }) => Object.keys(guests ?? {})),
    };
    await writeFile(this.configFile, stringify(config), { mode: 0o600 });
  }

  start(): void {
    this.#isWanted = true;
    const started = this.site.processes.start(
      'bot',
      [process.execPath, this.program, 'start', '--config', this.configFile],
      { env: this.env },
    );
    this.process = started;
    void started.exited.then(async () => {
      await pause(SECOND / 10);
      if (this.#isWanted && this.process === started) this.start();
    });
  }

  async stop(): Promise<void> {
    this.#isWanted = false;
    await this.process?.stop('SIGTERM', 5 * SECOND);
  }

  /** The embedded Redis is the bot's child and outlives it, so its own pid file is the way to it. */
  async redisPid(): Promise<number | undefined> {
    const pid = Number(await readFile(this.site.path('state/redis/redis.pid'), 'utf8').catch(() => ''));
    const command = await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '');
    return command.includes('redis-server') ? pid : undefined;
  }

  async stopRedis(): Promise<void> {
    const pid = await this.redisPid();
    if (pid) signalProcess(pid, 'SIGKILL');
  }
}
