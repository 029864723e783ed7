import { mkdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { delimiter } from 'node:path';
import { commands } from '../commands/index.ts';
import { choresOf } from '../jobs/chores.ts';
import { runbooks } from '../jobs/index.ts';
import { describeFreeze } from '../jobs/steps/freezes.ts';
import type { Cluster, World } from '../jobs/world.ts';
import { Journal } from './audit/journal.ts';
import { dialDirectly, parseAddress } from './common/dial.ts';
import { messageOf, raise } from './common/errors.ts';
import { createLog, type Log } from './common/log.ts';
import { unknownName } from './common/names.ts';
import { Recent } from './common/recent.ts';
import { type Redact, redactor } from './common/redact.ts';
import { SECOND } from './common/time.ts';
import { machineSettings, nodeMachines } from './config/inventory.ts';
import { loadConfig } from './config/load.ts';
import type { ClusterConfig, Config } from './config/schema.ts';
import { type EtcdAccess, EtcdCluster } from './etcd/cluster.ts';
import { SnapshotFolder } from './etcd/snapshot-folder.ts';
import { programOf, readEtcdCertificates } from './hosts/distribution.ts';
import { Machine } from './hosts/machine.ts';
import { Nix } from './hosts/nix.ts';
import { KubeApi } from './kube/api.ts';
import { loadLogin } from './kube/kubeconfig.ts';
import { isWitness, listNodes, memberNameOf } from './kube/nodes.ts';
import { Reception } from './requests/reception.ts';
import type { Engine, Policy } from './runs/advance.ts';
import { RunSystem } from './runs/run-system.ts';

/** Slipway, wired together, for a front end to drive. */
export interface App {
  config: Config;
  log: Log;
  redact: Redact;
  runs: RunSystem;
  reception: Reception<World>;
  startWorking(): Promise<void>;
  /** The scheduled snapshots and the watch. */
  startChores(): Promise<void>;
  close(): Promise<void>;
}

/** Node names only label etcd's members, so a slow API must not hold up a look at them. */
const NODE_LIST_TIMEOUT_MS = 1.5 * SECOND;

function wayToEtcd(
  config: ClusterConfig,
  machine: World['machine'],
): Pick<EtcdAccess, 'seeds' | 'credentials'> {
  const { direct } = config.etcd;
  if (direct) {
    return {
      seeds: direct.endpoints.map((url) => ({
        via: 'direct',
        address: parseAddress(url),
        dial: dialDirectly,
      })),
      credentials: async () => ({
        ca: await readFile(direct.ca),
        cert: await readFile(direct.cert),
        key: await readFile(direct.key),
      }),
    };
  }
  const servers = nodeMachines(config).filter(({ role }) => role === 'server');
  return {
    seeds: servers.map(({ machine: name, node, etcdAddress }) => ({
      via: name,
      node,
      address: parseAddress(etcdAddress),
      dial: machine(name).dial,
    })),
    credentials: () =>
      Promise.any(
        servers.map((server) =>
          readEtcdCertificates(machine(server.machine), programOf(config.distribution)),
        ),
      ),
  };
}

function connectCluster(
  name: string,
  config: ClusterConfig,
  machine: World['machine'],
  stateDir: string,
): Cluster {
  const kube = new KubeApi(loadLogin(config.kubeconfig, config.context));
  const machines = nodeMachines(config);
  const etcd = new EtcdCluster({
    ...wayToEtcd(config, machine),
    serverName: config.etcd.serverName,
    placement: async () => ({
      hostOf: (node) => machines.find((candidate) => candidate.node === node)?.host,
      nodes: await listNodes(kube, { timeoutMs: NODE_LIST_TIMEOUT_MS }).then(
        (nodes) =>
          nodes.map((node) => ({
            name: node.metadata.name,
            memberName: memberNameOf(node),
            witness: isWitness(node),
          })),
        () => undefined,
      ),
    }),
  });
  return {
    name,
    config,
    program: programOf(config.distribution),
    machines,
    kube,
    etcd,
    snapshots: new SnapshotFolder(stateDir, name),
    recent: {
      members: new Recent(async () => (await etcd.observe()).members),
      nodes: new Recent(async () => (await listNodes(kube)).map(({ metadata }) => metadata.name)),
    },
  };
}

function policyFor(config: Config, cluster = ''): Policy {
  const { allowChanges = false, twoPerson = 'off' } = config.clusters[cluster] ?? {};
  return {
    readOnly: allowChanges
      ? undefined
      : `The cluster ${cluster} is read-only. To allow changes, set clusters.${cluster}.allowChanges to true in the config.`,
    frozen: () => describeFreeze({ config }, cluster),
    twoPerson,
  };
}

export async function openApp(configFile: string, logLevel?: string): Promise<App> {
  const { config, secrets, errorAt } = loadConfig(configFile);
  const { stateDir, programs } = config;
  Object.assign(process.env, programs.env);
  process.env.PATH = [...programs.path, process.env.PATH].join(delimiter);

  const machines = new Map<string, Machine>();
  const machine = (name: string): Machine => {
    const found = machines.get(name) ?? new Machine(machineSettings(config, name));
    machines.set(name, found);
    return found;
  };
  const clusters = new Map(
    Object.entries(config.clusters).map(([name, settings]) => {
      try {
        return [name, connectCluster(name, settings, machine, stateDir)];
      } catch (error) {
        throw errorAt(['clusters', name, 'kubeconfig'], messageOf(error));
      }
    }),
  );

  const redact = redactor([...secrets, ...[...clusters.values()].flatMap(({ kube }) => kube.secrets)]);
  const log = createLog(logLevel ?? config.logLevel, redact);
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  const journal = new Journal(stateDir, redact, log);
  const shared = { stateDir, redact, log, journal };
  const runs = await RunSystem.open({
    ...shared,
    redisUrl: config.redis.url,
    keepMs: config.runs.keepFor,
    mostOpenRuns: config.limits.openRuns,
  });
  const world: World = {
    config,
    machine,
    cluster: (name) => clusters.get(name) ?? raise(unknownName('cluster', name, [...clusters.keys()])),
    nix: new Nix(stateDir),
    desk: runs.desk,
    notices: runs.notices,
    journal,
  };
  const engine: Engine<World> = {
    ...shared,
    world,
    runbooks,
    confirmWithinMs: config.runs.confirmWithin,
    retryForMs: config.runs.retryFor,
    policyFor: (cluster) => policyFor(config, cluster),
  };

  return {
    config,
    log,
    redact,
    runs,
    reception: new Reception(commands, world, {
      desk: runs.desk,
      journal,
      commandsPerMinute: config.limits.commandsPerMinute,
    }),
    startWorking: () => runs.startWorking(engine),
    async startChores() {
      // So that the first autocomplete has its answer waiting.
      for (const { recent } of clusters.values())
        void Promise.all([recent.nodes.get(), recent.members.get()]);
      await runs.startChores(choresOf(world));
    },
    async close() {
      await runs.close();
      for (const { etcd, kube } of clusters.values()) {
        etcd.close();
        kube.close();
      }
      for (const open of machines.values()) open.close();
    },
  };
}
