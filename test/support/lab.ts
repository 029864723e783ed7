import { randomUUID } from 'node:crypto';
import {
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect } from 'vitest';
import { stringify } from 'yaml';
import { SLIPWAY } from '../../lab/bot.ts';
import { removeTree } from '../../lab/folder.ts';
import { Lab } from '../../lab/lab.ts';
import { until } from '../../lab/wait.ts';
import { runProgram } from '../../src/common/program.ts';
import { opened, replyTo } from './messages.ts';
import { RunHandle } from './run-handle.ts';

export const scratchFolder = () => mkdtempSync(join(tmpdir(), 'slipway-test-'));

/** Drives a lab as people do, and looks at the outcome with kubectl, etcdctl and the hosts' files. */
export class TestLab {
  async open(topology, adjust) {
    this.dir = scratchFolder();
    this.lab = await Lab.start({ dir: this.dir, topology, adjust });
    const { discord, fleet, flake } = this.lab;
    return Object.assign(this, { discord, fleet, flake });
  }

  async close() {
    await this.lab?.stop();
    await removeTree(this.dir);
  }

  /** The bot's answer to a command, `opened`. */
  async ask(text, user = 'admin', place = {}) {
    const answer = await replyTo(this.discord, await this.discord.command(user, text, place));
    return await opened(this.discord, answer, user);
  }

  /** Presses a next step, and gives the answer. */
  async press(message, label, user = 'admin') {
    const answer = await replyTo(this.discord, await this.discord.press(user, message.id, label));
    return await opened(this.discord, answer, user);
  }

  async start(text, user = 'admin', place = {}) {
    return this.runIn(await this.ask(text, user, place));
  }

  runIn({ content }) {
    expect(content).toMatch(/^Started run/);
    return new RunHandle(this.discord, /run (\w+):/.exec(content)[1]);
  }

  /** `slipway run`, through the lab's bot, or with `adjust`, as a separate Slipway with a config of its own. */
  async terminal(text, { yes = true, adjust } = {}) {
    const config = adjust ? this.configWith(adjust) : this.lab.bot.configFile;
    const argv = [
      process.execPath,
      SLIPWAY,
      'run',
      '--config',
      config,
      '--json',
      ...(yes ? ['--yes'] : []),
      text,
    ];
    const { code, stdout, stderr } = await runProgram(argv, { timeoutMs: 200_000 });
    return { code, stderr, ...(stdout && JSON.parse(stdout)) };
  }

  async audit(...flags) {
    const { stdout } = await runProgram(
      [process.execPath, SLIPWAY, 'audit', '--config', this.lab.bot.configFile, ...flags],
      { timeoutMs: 60_000 },
    );
    return stdout
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  }

  /** For a command whose acknowledgement died with the bot. */
  async latestRun() {
    return new RunHandle(this.discord, (await this.audit()).findLast(({ type }) => type === 'request').run);
  }

  /** What any change by Slipway would show up in. `via` is the member to ask, or null while there is no quorum. */
  async fingerprint({ via = this.fleet.members.find(({ process }) => process?.pid)?.node } = {}) {
    const { nodes } = this.lab.site.topology;
    const machines = [...new Set(nodes.flatMap(({ name, host }) => [name, host ?? name]))];
    return {
      ...(via && {
        nodes: (await this.get('nodes')).items.map(({ metadata, spec }) => [
          metadata.uid,
          spec.unschedulable,
        ]),
        replicas: (await this.get('deployments', '--all-namespaces')).items.map(({ spec }) => spec.replicas),
        members: await this.members(via),
        leader: JSON.parse(await this.member(via).etcdctl('endpoint', 'status', '--write-out=json'))[0].Status
          .leader,
      }),
      boots: machines.map((name) => this.fleet.machine(name).isOn && this.fleet.machine(name).bootId),
      changes: machines
        .filter((name) => existsSync(this.fleet.machine(name).paths.slipway))
        .map((name) => readdirSync(join(this.fleet.machine(name).paths.slipway, 'markers'))),
    };
  }

  configWith(adjust) {
    const config = {
      ...this.lab.config(),
      discord: undefined,
      stateDir: join(this.dir, `state-${randomUUID().slice(0, 8)}`),
    };
    adjust(config, config.clusters.lab);
    writeFileSync(`${config.stateDir}.yaml`, stringify(config));
    return `${config.stateDir}.yaml`;
  }

  async restartBot(adjust = () => {}) {
    const config = this.lab.config();
    adjust(config, config.clusters.lab);
    await this.lab.bot.stop();
    await this.lab.bot.configure(config);
    this.lab.bot.start();
    await this.lab.untilBotConnects();
  }

  async killBot() {
    await this.lab.bot.process.stop('SIGKILL');
    await until('the gateway to notice', () => !this.discord.gateway.isConnected);
    await this.lab.untilBotConnects();
  }

  /** Gives a machine the boot ID that the bot has, which is how Slipway tells where it runs. */
  async pretendToRunOn(machine, work) {
    const file = this.fleet.machine(machine).paths.bootId;
    const own = readFileSync(file);
    writeFileSync(file, readFileSync('/proc/sys/kernel/random/boot_id'));
    await work().finally(() => writeFileSync(file, own));
  }

  kubectl(...args) {
    const { site, pki } = this.lab;
    return site.run([
      site.tool('kubectl'),
      `--kubeconfig=${pki.adminKubeconfig}`,
      `--cache-dir=${this.dir}/kube-cache`,
      '--request-timeout=20s',
      ...args,
    ]);
  }

  async get(...args) {
    return JSON.parse(await this.kubectl('get', ...args, '--output=json'));
  }

  fileWith(manifest) {
    const file = join(this.dir, `${randomUUID()}.json`);
    writeFileSync(file, JSON.stringify(manifest));
    return file;
  }

  async apply(...items) {
    await this.kubectl(
      'apply',
      '--validate=false',
      '--filename',
      this.fileWith({ apiVersion: 'v1', kind: 'List', items }),
    );
  }

  async node(name) {
    const { metadata, spec, status } = await this.get('node', name);
    return {
      uid: metadata.uid,
      cordoned: spec.unschedulable ?? false,
      ready: status.conditions.some(({ type, status }) => type === 'Ready' && status === 'True'),
      bootId: status.nodeInfo.bootID,
    };
  }

  async podsOn(node, namespace = 'shop') {
    const { items } = await this.get(
      'pods',
      `--namespace=${namespace}`,
      `--field-selector=spec.nodeName=${node}`,
    );
    return items.map(({ metadata }) => metadata.name);
  }

  async names(...args) {
    return (await this.get(...args)).items.map(({ metadata }) => metadata.name).sort();
  }

  /** Where a VM runs, and which boot of it that is. */
  async vm(name, namespace = 'default') {
    const { items } = await this.get('virtualmachineinstances', `--namespace=${namespace}`);
    const instance = items.find(({ metadata }) => metadata.name === name);
    return instance && { node: instance.status.nodeName, uid: instance.metadata.uid };
  }

  async addVm(settings) {
    const { name, namespace, on } = settings;
    await this.fleet.harvester.kubevirt.addVm(settings);
    await until(`the VM ${name}`, async () => (await this.vm(name, namespace))?.node === on);
    return await this.vm(name, namespace);
  }

  /** `target` is kubectl's, such as `vm/wiki --namespace=default`. */
  patch(target, patch) {
    return this.kubectl('patch', ...target.split(' '), '--type=merge', `--patch=${JSON.stringify(patch)}`);
  }

  /** Confirms all that a command asks, and gives its last message. */
  async carryOut(command, { state = 'succeeded', typed } = {}) {
    const run = await this.start(command);
    await until(`the end of ${command}`, () => run.confirmWhatIsAsked(typed), { timeoutMs: 200_000 });
    return await run.ends(state);
  }

  /** Why a command is refused before any plan. */
  async refusalOf(command) {
    return await (await this.start(command)).ends('refused');
  }

  member(node) {
    return this.fleet.service(node).member;
  }

  async members(via) {
    return (await this.member(via).listMembers()).map(({ id, name, isLearner }) => ({
      id,
      name,
      node: name.replace(/-\w{8}$/, ''),
      learner: isLearner,
    }));
  }

  async leader(via = 'master-1') {
    const url = (await this.member(via).listStatuses()).find(({ isLeader }) => isLeader).clientUrl;
    return this.fleet.members.find(({ clientUrl }) => clientUrl === url).node;
  }

  async untilEtcdHealthy(via = 'master-1') {
    await until('etcd to be healthy', () => this.member(via).isHealthy('--cluster'));
  }

  /** Makes this member lead, as a person would with etcdctl. */
  async makeLeader(node) {
    const leader = await this.leader(node);
    const { id } = (await this.members(node)).find((member) => member.node === node);
    if (leader !== node) await this.member(leader).etcdctl('move-leader', id);
  }

  /** The watch's messages as they now stand: alerts, reminders and recoveries. */
  get alerts() {
    return this.discord.messages.all.filter(
      ({ content, interaction_metadata }) =>
        !interaction_metadata &&
        /^\*\*[🔴🟡🟢⚪].* · [\w -]+\*\*$/u.test(content.split('\n')[0]) &&
        !content.includes('-# run '),
    );
  }

  get notices() {
    return this.alerts.map(({ content }) => content);
  }

  link(guest, name) {
    const path = join(this.fleet.microvm(guest).folder, name);
    return existsSync(this.fleet.microvm(guest).folder) &&
      readdirSync(this.fleet.microvm(guest).folder).includes(name)
      ? readlinkSync(path)
      : undefined;
  }

  images(guest) {
    const { folder } = this.fleet.microvm(guest);
    return readdirSync(folder)
      .filter((name) => name.endsWith('.img'))
      .map((name) => readFileSync(join(folder, name), 'utf8'));
  }

  restartsOf(guest) {
    const { host } = this.lab.site.topology.nodes.find(({ name }) => name === guest);
    return this.fleet
      .machine(host)
      .history.filter((line) => line === `systemctl restart microvm@${guest}.service`).length;
  }

  systemOf(host) {
    const { currentSystem, systemProfile } = this.fleet.machine(host).paths;
    return { running: readlinkSync(currentSystem), boots: realpathSync(systemProfile) };
  }

  async runnerOf(guest) {
    return (await this.flake.build([guest]))[0];
  }
}

/** One lab for the tests of the enclosing file or `describe`. */
export function useLab(topology, adjust) {
  const lab = new TestLab();
  beforeAll(() => lab.open(topology, adjust));
  afterAll(() => lab.close());
  return lab;
}
