import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, vi } from 'vitest';
import { stringify } from 'yaml';
import { LabFlake } from '../../lab/flake.ts';
import { removeTree } from '../../lab/folder.ts';
import { LabMachine } from '../../lab/machine/machine.ts';
import { prepareSshAccess } from '../../lab/machine/ssh-access.ts';
import { PORTS, Site } from '../../lab/site.ts';
import { ensureTools } from '../../lab/tools/index.ts';
import { until } from '../../lab/wait.ts';
import { parseConfig } from '../../src/config/load.ts';
import { SshClient } from '../../src/ssh/client.ts';
import { sh } from '../../src/ssh/shell.ts';
import { resolveMachine } from '../../src/ssh/ssh-config.ts';
import { scratchFolder } from './lab.ts';

/** Machines with a real sshd and no cluster, and for each test an empty home. */
class SshSite {
  machines = {};
  #opened = [];
  #homes = 0;

  async open(names) {
    this.site = await Site.claim(scratchFolder(), await ensureTools(), { distribution: 'k3s', nodes: [] });
    this.access = await prepareSshAccess(this.site);
    this.flake = new LabFlake(this.site);
    await this.flake.create();
    for (const name of names) {
      const machine = new LabMachine(this.site, this.access, 'http://127.0.0.1:0', name);
      await machine.assemble({ ...this.flake.environment(machine.dir), NAME: name });
      for (const program of ['nix-daemon', 'nix-store'])
        await machine.addTool(program, this.site.tool(program));
      await this.keygen(machine.path('etc/host_key_ecdsa'), '-t', 'ecdsa');
      const permitted = names.map((other) => `${this.site.addressOf(other)}:${PORTS.ssh}`).join(' ');
      const config = readFileSync(machine.path('etc/sshd_config'), 'utf8').replace(
        /PermitOpen.*/,
        `PermitOpen ${permitted}`,
      );
      writeFileSync(
        machine.path('etc/sshd_config'),
        `${config}HostKey ${machine.path('etc/host_key_ecdsa')}\n`,
      );
      machine.powerOn();
      this.machines[name] = machine;
    }
  }

  async close() {
    for (const machine of Object.values(this.machines)) machine.dismantle();
    this.site.vipListener.close();
    await this.site.processes.stopAll();
    await removeTree(this.site.dir);
  }

  moveIn() {
    this.#homes += 1;
    this.home = this.site.path(`home ${this.#homes}`);
    mkdirSync(join(this.home, '.ssh'), { recursive: true });
    vi.stubEnv('HOME', this.home);
    vi.stubEnv('SSH_AUTH_SOCK', undefined);
    vi.stubEnv('PATH', [this.site.tools.bin, this.site.tools.nixBin, process.env.PATH].join(delimiter));
    for (const [name, value] of Object.entries(this.flake.environment())) vi.stubEnv(name, value);
  }

  moveOut() {
    for (const machine of this.#opened.splice(0)) machine.close();
    vi.unstubAllEnvs();
  }

  path(name) {
    return join(this.home, '.ssh', name);
  }

  write(name, text) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), text, { mode: 0o600 });
    return this.path(name);
  }

  async keygen(file, ...flags) {
    await this.site.run([
      this.site.tool('ssh-keygen'),
      '-q',
      '-t',
      'ed25519',
      '-N',
      '',
      '-C',
      '',
      '-f',
      file,
      ...flags,
    ]);
    return file;
  }

  /** A new key in the home, which every machine accepts. */
  async authorisedKey(name, ...flags) {
    const file = await this.keygen(this.path(name), ...flags);
    appendFileSync(`${this.access.identityFile}.pub`, readFileSync(`${file}.pub`));
    return file;
  }

  hostKey(name, file = 'host_key') {
    return readFileSync(this.machines[name].path('etc', `${file}.pub`), 'utf8').trim();
  }

  entry(name) {
    return `[${this.machines[name].address}]:${PORTS.ssh}`;
  }

  trustAll() {
    this.write('known_hosts', readFileSync(this.access.knownHosts, 'utf8'));
  }

  /** An alias for each machine, after the lines that a test adds. */
  configure(lines = '') {
    const aliases = Object.values(this.machines).map(
      ({ name, address }) => `Host ${name}\n  HostName ${address}\n`,
    );
    return this.write(
      'config',
      `${lines}\n${aliases.join('')}Host *\n  Port ${PORTS.ssh}\n  User ${this.access.user}\n`,
    );
  }

  async startAgent(...keys) {
    const socket = this.site.path(`agent-${this.#homes}`);
    this.site.processes.start('agent', [this.site.tool('ssh-agent'), '-D', '-a', socket]);
    const add = [this.site.tool('ssh-add'), ...keys];
    await until('the agent', () => this.site.run(add, { env: { SSH_AUTH_SOCK: socket } }).then(() => true));
    return socket;
  }

  settings(name, { ssh, hosts } = {}) {
    const config = {
      stateDir: 'state',
      ssh,
      hosts: { [name]: {}, ...hosts },
      clusters: { any: { kubeconfig: 'unused' } },
    };
    return resolveMachine(parseConfig(stringify(config), join(this.home, 'slipway.yaml')).config, name);
  }

  machine(name, config) {
    return this.keep(new SshClient(this.settings(name, config)));
  }

  keep(machine) {
    this.#opened.push(machine);
    return machine;
  }

  /** The name that the machine gives for itself. */
  async reach(machine) {
    return (await machine.output('Asking', sh`echo "$NAME"`, { asLoginUser: true })).trim();
  }
}

export function useSshSite(...names) {
  const site = new SshSite();
  beforeAll(() => site.open(names), 60_000);
  afterAll(() => site.close());
  beforeEach(() => site.moveIn());
  afterEach(() => site.moveOut());
  return site;
}
