import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect } from 'vitest';
import { parseDocument } from 'yaml';
import { GUESTS } from '../../lab/rig/network.ts';
import { Rig } from '../../lab/rig/rig.ts';
import { until } from '../../lab/wait.ts';
import { MINUTE, pause } from '../../src/common/time.ts';
import { sh } from '../../src/ssh/shell.ts';
import { RunHandle } from '../support/run-handle.ts';

export const CONFIG = '/etc/slipway/slipway.yaml';
export const PATIENCE_MS = 12 * MINUTE;

/** Looks seldom, since each look costs the guests processor time. */
export const eventually = (what, probe) =>
  until(what, async () => (await probe()) || void (await pause(1000)), { timeoutMs: PATIENCE_MS });

export async function unitState(machine, unit) {
  const lines = await machine.run(sh`systemctl show ${unit}`);
  return Object.fromEntries([...lines.matchAll(/^(\w+)=(.*)$/gm)].map(([, key, value]) => [key, value]));
}

export async function journal(machine, ...matches) {
  const lines = await machine.run(
    sh`journalctl --all --output=json --output-fields=MESSAGE,JOB_TYPE ${matches}`,
  );
  return lines
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}

/** Drives the rig as people do, and looks at the outcome with systemctl, journalctl and kubectl. */
class TestRig {
  async open() {
    this.rig = await Rig.create();
    const { machines, discord, flake } = this.rig;
    Object.assign(this, { machines, discord, flake, bot: machines.bot, host: machines['host-a'] });
    await this.rig.start();
  }

  /** Runs `slipway` as the bot's user. */
  slipway(...args) {
    return this.bot.attempt(sh`cd /; runuser --user slipway -- slipway ${args}`);
  }

  async doctor() {
    const { stdout, stderr } = await this.slipway('doctor', '--config', CONFIG, '--json');
    expect(stdout, stderr).not.toBe('');
    return JSON.parse(stdout).checks;
  }

  get config() {
    return parseDocument(readFileSync(this.bot.path(CONFIG), 'utf8'));
  }

  /** Sets keys by their dotted path. */
  async editConfig(values) {
    const { config } = this;
    for (const [path, value] of Object.entries(values)) config.setIn(path.split('.'), value);
    await this.bot.write(CONFIG, String(config));
  }

  untilBotAnswers() {
    return until(
      'the bot',
      async () =>
        this.discord.gateway.isConnected &&
        (await this.discord.autocomplete('admin', 'etcd status', {}, 'cluster')),
    );
  }

  async start(text) {
    const { messageId } = await this.discord.command('admin', text);
    const { content } = await until(`an answer to ${text}`, () =>
      this.discord.messages.all.find(({ id, content }) => id === messageId && content),
    );
    expect(content).toMatch(/^Started run/);
    return new RunHandle(this.discord, /run (\w+):/.exec(content)[1], PATIENCE_MS);
  }

  async get(...args) {
    return JSON.parse(await this.rig.kubectl('get', ...args, '--output=json'));
  }

  async node(name) {
    const { spec, status } = await this.get('node', name);
    return { ...status.nodeInfo, cordoned: spec.unschedulable ?? false, ready: isReady({ status }) };
  }

  async pods(namespace = 'shop') {
    return (await this.get('pods', `--namespace=${namespace}`)).items.map(({ metadata, spec, status }) => ({
      name: metadata.name,
      node: spec.nodeName,
      address: status.podIP,
      container: status.containerStatuses?.[0].containerID,
      ready: isReady({ status }) && !metadata.deletionTimestamp,
    }));
  }

  /** Waits until both of the shop's pods answer HTTP with their own names. */
  untilShopServes() {
    return eventually('the shop', async () => {
      const pods = await this.pods();
      const answers = await Promise.all(pods.map((pod) => pod.ready && answerOf(pod)));
      return pods.length === 2 && pods.every(({ name }, index) => answers[index] === name) && pods;
    });
  }

  /** Has the scheduler put both of the shop's pods on worker-1. */
  async moveShopToWorker1() {
    await this.rig.kubectl('cordon', 'worker-2');
    await this.rig.kubectl('delete', 'pods', '--namespace=shop', '--field-selector=spec.nodeName=worker-2');
    const pods = await this.untilShopServes();
    await this.rig.kubectl('uncordon', 'worker-2');
    expect(pods.map(({ node }) => node)).toEqual(['worker-1', 'worker-1']);
    return pods;
  }

  /** Runs a command inside worker-1. */
  inGuest(command) {
    return this.bot.run(sh`runuser --user slipway -- ssh ${`root@${GUESTS['worker-1'].address}`} ${command}`);
  }

  /** worker-1, as its host, Kubernetes and the guest itself see it. */
  async guest() {
    const link = (name) => this.host.run(sh`readlink /var/lib/microvms/worker-1/${name}`);
    const [release, bootId] = (
      await this.inGuest('. /etc/release; echo $VERSION; cat /proc/sys/kernel/random/boot_id')
    ).split('\n');
    const node = await this.node('worker-1');
    return {
      current: await link('current'),
      booted: await link('booted'),
      release: Number(release),
      bootId,
      starts: await this.starts(),
      isInService: node.ready && !node.cordoned && node.bootID === bootId,
    };
  }

  /** How often host-a's systemd has started worker-1, in all of its own boots. */
  async starts() {
    return (await journal(this.host, 'UNIT=microvm@worker-1.service', 'JOB_TYPE=start', 'JOB_RESULT=done'))
      .length;
  }
}

const isReady = ({ status }) =>
  status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;

export const answerOf = ({ address }) =>
  fetch(`http://${address}:8080/`, { signal: AbortSignal.timeout(10_000) }).then(
    async (response) => (await response.text()).trim(),
    () => undefined,
  );

export function useRig() {
  const rig = new TestRig();
  beforeAll(() => rig.open());
  afterAll(() => rig.rig?.stop());
  return rig;
}
