import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { packageFile } from '../../src/common/package-file.ts';
import { MINUTE } from '../../src/common/time.ts';
import { sh } from '../../src/ssh/shell.ts';
import { createPki, type Pki } from '../cluster/pki.ts';
import { Discord } from '../discord/discord.ts';
import { send } from '../http.ts';
import { Site } from '../site.ts';
import { ensureTools } from '../tools/index.ts';
import { until } from '../wait.ts';
import { Container } from './container.ts';
import { RigFlake } from './flake.ts';
import { type ContainerName, createNetwork } from './network.ts';
import { addFishUser, enableSsh, installGuest, installSlipway, setUpHost } from './provision.ts';
import { requireSandbox } from './sandbox.ts';
import { ClusterServer } from './server.ts';
import { createSshKeys, type SshKeys } from './ssh-keys.ts';
import { ensureImage, type Image, rigFile } from './tree.ts';

const DISCORD = { host: '127.0.0.1', port: 8443 };
export const DISCORD_URL = `http://${DISCORD.host}:${DISCORD.port}`;

/**
 * A cluster as Slipway's new user has it. `worker-2` runs on `host-b`, and `worker-1` is in the flake but not yet on
 * `host-a`. Slipway is installed on `bot`, and has no config.
 */
export class Rig {
  readonly machines: Record<ContainerName, Container>;
  readonly server: ClusterServer;
  readonly flake: RigFlake;
  readonly discord: Discord;
  readonly #added: Container[] = [];
  readonly #http = createServer({ keepAliveTimeout: MINUTE });

  private constructor(
    readonly site: Site,
    private readonly image: Image,
    private readonly pki: Pki,
    private readonly keys: SshKeys,
  ) {
    const container = (name: ContainerName): Container => new Container(site, image, name);
    this.machines = {
      bot: container('bot'),
      'server-1': container('server-1'),
      'host-a': container('host-a'),
      'host-b': container('host-b'),
    };
    this.server = new ClusterServer(site, pki, this.machines['server-1']);
    this.flake = new RigFlake(this.machines['server-1']);
    this.discord = new Discord(this.#http, DISCORD_URL);
    this.#http.on('request', async (request, response) =>
      send(response, await this.discord.rest.handle(request)),
    );
  }

  /** Starts nothing yet. There is one rig to a sandbox. */
  static async create(): Promise<Rig> {
    const work = requireSandbox();
    const [tools, image] = [await ensureTools(), await ensureImage()];
    await createNetwork(image.tree);
    const site = await Site.claim(work, tools, {
      distribution: 'k3s',
      nodes: [{ name: 'server-1', role: 'server' }],
    });
    return new Rig(site, image, await createPki(site), await createSshKeys(site));
  }

  /** Returns once `worker-2`'s QEMU is started. The guest takes a while longer to join. */
  async start(): Promise<void> {
    const { site, pki, keys, server, flake } = this;
    const { bot, 'server-1': forge, 'host-a': hostA, 'host-b': hostB } = this.machines;
    await once(this.#http.listen(DISCORD), 'listening');
    await Promise.all(
      Object.values(this.machines).map((machine) => machine.create().then(() => machine.boot())),
    );
    await server.start();

    const kubeconfig = await server.portable(pki.adminKubeconfig);
    await flake.create((guest) => ({ ...keys.server(guest), '/etc/kubernetes/kubeconfig': kubeconfig }));
    await Promise.all([setUpHost(hostA, 'worker-1'), setUpHost(hostB, 'worker-2')]);
    await installGuest(hostB, 'worker-2', await flake.buildOn(hostB, 'worker-2'));
    await addFishUser(hostA, 'deploy');
    await Promise.all([forge, hostA, hostB].map((machine) => enableSsh(machine, keys)));
    await installSlipway(site, bot, {
      '.ssh/id_ed25519': keys.client.identity,
      '.ssh/known_hosts': keys.client.knownHosts,
      '.ssh/config': 'Host host-a\n  User deploy\n',
      '.kube/config': await server.portable(pki.botKubeconfig),
    });
    const manifests = [packageFile('deploy/rbac.yaml'), rigFile('workloads.yaml')];
    await until('the API', () => this.kubectl('apply', ...manifests.map((file) => `--filename=${file}`)), {
      timeoutMs: 3 * MINUTE,
    });
  }

  /** A bare machine with no address of its own, which can reach all the others. */
  async addMachine(name: string): Promise<Container> {
    const machine = new Container(this.site, this.image, name);
    await machine.create();
    this.#added.push(machine);
    await machine.boot();
    return machine;
  }

  kubectl(...args: string[]): Promise<string> {
    const { site, pki } = this;
    const flags = [`--kubeconfig=${pki.adminKubeconfig}`, `--cache-dir=${site.path('pki/cache')}`];
    return site.run([site.tool('kubectl'), ...flags, ...args]);
  }

  /** Keeps each machine's journal, and what was said in Discord, with the logs. */
  async stop(): Promise<void> {
    const { site, discord } = this;
    for (const machine of Object.values(this.machines)) {
      const journal = machine.run(sh`journalctl --all --no-pager --lines=15000`).catch(String);
      await writeFile(site.path('logs', `${machine.name}-journal.log`), await journal);
    }
    const messages = discord.messages.all.map(({ content }) => content);
    await writeFile(site.path('logs/discord.log'), messages.join('\n\n'));
    site.stopping.abort();
    this.server.close();
    discord.gateway.close();
    site.vipListener.close();
    this.#http.close().closeAllConnections();
    await site.processes.stopAll();
    await Promise.all([...Object.values(this.machines), ...this.#added].map((machine) => machine.cutPower()));
  }
}
