import { once } from 'node:events';
import { rename, writeFile } from 'node:fs/promises';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Failure, messageOf } from '../src/common/errors.ts';
import { LabBot, labConfig } from './bot.ts';
import { createPki, type Pki } from './cluster/pki.ts';
import { Discord } from './discord/discord.ts';
import { LabFlake } from './flake.ts';
import { Fleet } from './fleet.ts';
import { prepareFolder, releaseFolder } from './folder.ts';
import { send } from './http.ts';
import { prepareSshAccess, type SshAccess } from './machine/ssh-access.ts';
import { serve } from './routes.ts';
import { Site } from './site.ts';
import { ensureTools } from './tools/index.ts';
import { hostsOf, type Topology } from './topology.ts';
import { until } from './wait.ts';

export interface LabOptions {
  dir: string;
  topology: Topology;
  confirmWithin?: string;
  /** How often the watch fetches the flake. A test's releases would otherwise be news. */
  flakeEvery?: string;
  /** Changes the bot's config before it starts. */
  adjust?(config: object): void;
  signal?: AbortSignal;
}

/** A small real cluster on loopback, a stand-in for Discord, and the real bot between them. */
export class Lab {
  readonly url: string;
  readonly discord: Discord;
  readonly flake: LabFlake;
  readonly fleet: Fleet;
  readonly bot: LabBot;

  private constructor(
    readonly site: Site,
    readonly pki: Pki,
    readonly ssh: SshAccess,
    private readonly http: Server,
    private readonly options: LabOptions,
  ) {
    this.url = `http://127.0.0.1:${(http.address() as AddressInfo).port}`;
    this.discord = new Discord(http, this.url, () => this.bot.knownNames);
    this.flake = new LabFlake(site);
    this.fleet = new Fleet(site, this.flake, pki, ssh, this.url);
    this.bot = new LabBot(site);
    http.on(
      'request',
      (request, response) => void serve(this, request).then((reply) => send(response, reply)),
    );
  }

  static async start(options: LabOptions): Promise<Lab> {
    const tools = await ensureTools(options.signal);
    const site = await Site.claim(await prepareFolder(options.dir), tools, options.topology);
    const [pki, ssh] = await Promise.all([createPki(site), prepareSshAccess(site)]);
    const http = createServer({ keepAliveTimeout: 60_000 });
    await once(http.listen(0, '127.0.0.1'), 'listening');
    const lab = new Lab(site, pki, ssh, http, options);
    options.signal?.addEventListener('abort', () => site.stopping.abort());
    try {
      options.signal?.throwIfAborted();
      await lab.#bringUp();
      return lab;
    } catch (error) {
      await lab.stop();
      throw new Failure(
        `The lab did not start: ${messageOf(error)}\nIts logs are in ${site.processes.logDir}.`,
        error instanceof Failure ? error.explanation : {},
      );
    }
  }

  /** A fresh copy of the config that the bot was started with. */
  config(): object {
    const { site, fleet, flake, pki, ssh, url, options } = this;
    const config = labConfig({
      site,
      fleet,
      flake,
      pki,
      ssh,
      labUrl: url,
      confirmWithin: options.confirmWithin ?? '120s',
      flakeEvery: options.flakeEvery,
    });
    const copy = structuredClone(config);
    options.adjust?.(copy);
    return copy;
  }

  async untilBotConnects(): Promise<void> {
    await until(
      'the bot',
      async () =>
        this.discord.gateway.isConnected &&
        (await this.discord.autocomplete('viewer', 'etcd status', {}, 'cluster')),
      { signal: this.site.stopping.signal },
    );
  }

  async stop(): Promise<void> {
    await this.bot.stop();
    await this.bot.stopRedis();
    this.site.stopping.abort();
    this.fleet.dismantle();
    this.discord.gateway.close();
    this.site.vipListener.close();
    this.http.close().closeAllConnections();
    await this.site.processes.stopAll();
    await releaseFolder(this.site.dir);
  }

  async #bringUp(): Promise<void> {
    await Promise.all([this.flake.create(), this.fleet.assemble(), this.bot.configure(this.config())]);
    await this.fleet.boot();
    await this.fleet.untilReady();
    this.bot.start();
    await this.untilBotConnects();
    await this.#describe();
  }

  async #describe(): Promise<void> {
    const { site, pki, fleet } = this;
    const description = {
      url: this.url,
      config: this.bot.configFile,
      kubeconfig: pki.adminKubeconfig,
      kubectl: site.tool('kubectl'),
      etcdctl: site.tool('etcdctl'),
      etcd: {
        endpoints: Object.fromEntries(fleet.members.map(({ node, clientUrl }) => [node, clientUrl])),
        ca: pki.ca,
        ...pki.client,
      },
      hosts: Object.fromEntries(
        hostsOf(site.topology).map((host) => [host, { stateDir: fleet.machine(host).paths.microvms }]),
      ),
    };
    await writeFile(site.path('lab.json.new'), `${JSON.stringify(description, null, 2)}\n`);
    await rename(site.path('lab.json.new'), site.path('lab.json'));
  }
}
