import { existsSync, readlinkSync } from 'node:fs';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { PORTS } from '../lab/site.ts';
import { hostsOf, type NodeSpec } from '../lab/topology.ts';
import { packageFile } from '../src/common/package-file.ts';
import { SECOND, sleep } from '../src/common/time.ts';
import { listNodes } from '../src/kube/nodes.ts';
import { isTrue } from '../src/kube/objects.ts';
import { stagesOf } from './journal.ts';
import { alternate, type Breakdown, breakdownOf, check, medianBreakdown, type Row } from './measurement.ts';
import { Releases } from './releases.ts';
import type { Rig } from './rig.ts';
import { addDeployment, movable, scale, untilSettled } from './workloads.ts';

export const CLOSURE_MB = 500;
/** The usual cluster has 300 pods on 10 Nodes. Two on each belong to DaemonSets. */
const PODS_ON_A_WORKER = 28;
const SHOP_PODS = 6;
const WORKERS = ['worker-1', 'worker-2', 'worker-3'];
const APP = 'cargo';

interface Timing {
  ms: number;
  breakdown: Breakdown;
}

/** Deploys of the same guests by Slipway and by the script, each from the same state and with a new closure. */
export class Deploys {
  private constructor(
    private readonly rig: Rig,
    private readonly releases: Releases,
    private readonly guests: NodeSpec[],
  ) {}

  static async prepare(rig: Rig, names: string[]): Promise<Deploys> {
    const { site, fleet, ssh } = rig.lab;
    const sshConfig = [
      ...hostsOf(site.topology).flatMap((host) => [
        `Host ${host}`,
        `HostName ${fleet.machine(host).address}`,
      ]),
      'Host *',
      `Port ${PORTS.ssh}`,
      `IdentityFile ${ssh.identityFile}`,
      'IdentitiesOnly yes',
      `UserKnownHostsFile ${ssh.knownHosts}`,
      'BatchMode yes',
    ];
    await writeFile(site.path('ssh/config'), `${sshConfig.join('\n')}\n`);
    await addDeployment(rig, APP, 0);
    const guests = names.flatMap((name) => site.topology.nodes.filter((node) => node.name === name));
    return new Deploys(rig, await Releases.prepare(rig), guests);
  }

  async compare(command: string, rounds: number, row: Pick<Row, 'work' | 'target'>): Promise<Row[]> {
    const [slipway, script] = await alternate(
      rounds,
      () => this.round(() => this.#bySlipway(command)),
      () => this.round(() => this.#byScript()),
    );
    const own = { unit: 'ms', samples: slipway.map(({ ms }) => ms) } as const;
    const unwaited = script.map(({ ms, breakdown }) => ms - (breakdown.workloads ?? 0));
    return [
      {
        ...row,
        ...own,
        beside: { name: 'the script', samples: script.map(({ ms }) => ms) },
        profiles: {
          "Slipway's stages": medianBreakdown(slipway.map(({ breakdown }) => breakdown)),
          "the script's stages": medianBreakdown(script.map(({ breakdown }) => breakdown)),
        },
      },
      {
        work: 'The same',
        ...own,
        beside: { name: 'the script, less its wait for the workloads', samples: unwaited },
      },
    ];
  }

  /** Publishes a release, lets `deploy` put it on the guests, and checks on the hosts and in the cluster that it did. */
  async round<T>(deploy: () => Promise<T>): Promise<T> {
    const { api, lab } = this.rig;
    const names = this.guests.map(({ name }) => name);
    await this.#spreadPods();
    await this.releases.publish(names, { closureMb: CLOSURE_MB });
    const before = await listNodes(api);

    const result = await deploy();

    const [after, runners] = await Promise.all([listNodes(api), lab.flake.build(names)]);
    for (const [index, { name, host = '' }] of this.guests.entries()) {
      const [old, node] = [before, after].map((nodes) =>
        nodes.find(({ metadata }) => metadata.name === name),
      );
      check(
        node !== undefined && isTrue(node, 'Ready') && !node.spec.unschedulable,
        `${name} is not in service`,
      );
      check(node.status.nodeInfo.bootID !== old?.status.nodeInfo.bootID, `${name} was not restarted`);
      const booted = readlinkSync(join(lab.fleet.microvm(name).folder, 'booted'));
      check(booted === runners[index], `${name} did not boot the release`);
      check((await this.#ballastOn(host, booted)) === CLOSURE_MB * 1e6, `${host} lacks part of the closure`);
    }
    return result;
  }

  async #ballastOn(host: string, runner: string): Promise<number> {
    const onHost = (path: string): string =>
      this.rig.lab.fleet.machine(host).path('nix/store', basename(path));
    const paths = (await readFile(join(onHost(runner), 'ballast'), 'utf8')).trim().split(' ').map(onHost);
    const files = await Promise.all(paths.filter(existsSync).map((path) => stat(path)));
    return files.reduce((sum, { size }) => sum + size, 0);
  }

  /** A deploy leaves its guest empty. Made afresh, the pods are spread evenly by the scheduler. */
  async #spreadPods(): Promise<void> {
    const { rig } = this;
    const scaleShop = (replicas: number): Promise<void> =>
      rig.api.merge('/apis/apps/v1/namespaces/shop/deployments/web', { spec: { replicas } });
    const total = PODS_ON_A_WORKER * WORKERS.length;
    await Promise.all([scale(rig, APP, 0), scaleShop(0)]);
    await untilSettled(rig, (pods) => movable(pods).length === 0);
    await scaleShop(SHOP_PODS);
    await untilSettled(rig, (pods) => movable(pods).length === SHOP_PODS);
    await scale(rig, APP, total - SHOP_PODS);
    const pods = await untilSettled(rig, (all) => movable(all).length === total);
    const counts = WORKERS.map((node) => movable(pods, node).length);
    check(Math.max(...counts) - Math.min(...counts) <= 4, `The workers hold ${counts.join(', ')} pods`);
    await sleep(SECOND, rig.signal);
  }

  /** From the command to the message that it succeeded, with the plan confirmed as soon as it shows. */
  async #bySlipway(command: string): Promise<Timing> {
    const startedAt = Date.now();
    const run = await this.rig.person.carryOut(command);
    const endedAt = Date.now();
    const marks = [...(await stagesOf(this.rig, run)), { name: 'Discord', at: endedAt }];
    return { ms: endedAt - startedAt, breakdown: breakdownOf(startedAt, marks) };
  }

  async #byScript(): Promise<Timing> {
    const { site, fleet, flake, pki } = this.rig.lab;
    const targets = this.guests.map(({ name, host }) =>
      [name, host, fleet.service(name).member?.clientUrl ?? ''].join(':'),
    );
    const startedAt = Date.now();
    const output = await this.rig.run(['sh', packageFile('bench/deploy.sh'), ...targets], {
      FLAKE: `git+file://${flake.dir}`,
      SSH_CONFIG: site.path('ssh/config'),
      ETCD_TLS: `--cacert=${pki.ca} --cert=${pki.client.cert} --key=${pki.client.key}`,
      MACHINES: site.path('machines'),
    });
    const marks = [...output.matchAll(/^took (\w+) (\d+)$/gm)].map(([, name = '', at]) => ({
      name,
      at: Number(at),
    }));
    return { ms: Date.now() - startedAt, breakdown: breakdownOf(startedAt, marks) };
  }
}
