import { delimiter } from 'node:path';
import { commands } from '../commands/index.ts';
import { remediesFor } from '../jobs/problems/remedies.ts';
import { relayAlerts } from '../jobs/relay.ts';
import { reportLosses } from '../jobs/runs/lost/index.ts';
import { scheduledJobsOf } from '../jobs/scheduled/index.ts';
import { stalledWatches } from '../jobs/scheduled/watch.ts';
import { disruptionGuard } from '../jobs/steps/disruption/guard.ts';
import { leases } from '../jobs/steps/others/leases.ts';
import type { Cluster, World } from '../jobs/world.ts';
import { Alertmanager } from './alertmanager/client.ts';
import { serveWebhook } from './alertmanager/webhook.ts';
import type { Block } from './common/blocks.ts';
import { firstValid } from './common/certificate.ts';
import { dialDirectly, parseAddress } from './common/dial.ts';
import { Failure, messageOf } from './common/errors.ts';
import { MOST_BYTES, readBytes, whyUnreadable } from './common/file-limits.ts';
import { createLog, type Log } from './common/log.ts';
import { unknownName } from './common/names.ts';
import { Recent } from './common/recent.ts';
import { type Redact, redactor } from './common/redact.ts';
import { SECOND } from './common/time.ts';
import { allGuests, machineNames, type NodeMachine, nodeMachines } from './config/inventory.ts';
import { type LoadedConfig, loadConfig } from './config/load.ts';
import type { ClusterConfig, Config } from './config/schema.ts';
import { runbooksOf } from './dispatch/command.ts';
import { CommandDispatcher } from './dispatch/dispatcher.ts';
import { programOf, readEtcdCertificates, readOwnKubeconfig } from './distros/distribution.ts';
import { type EtcdAccess, EtcdCluster } from './etcd/cluster.ts';
import { KubeApi } from './kube/api.ts';
import { listAllBackups } from './kube/backups.ts';
import { isFinished } from './kube/drain/filters.ts';
import { loadKubeconfig, outlastingItsCopy, serversOwnLogin } from './kube/kubeconfig.ts';
import { hypervisorsAmong, sharedModels } from './kube/kubevirt/cpu-models.ts';
import { listVms } from './kube/kubevirt/vms.ts';
import { isWitness, listNodes, listPods, memberNameOf } from './kube/nodes.ts';
import { fullName, isTrue } from './kube/objects.ts';
import { listAllWorkloads } from './kube/workloads.ts';
import { Nix } from './nix/nix.ts';
import { policyOf } from './policy/policy.ts';
import type { Engine } from './runs/engine/advance.ts';
import { RunSystem } from './runs/run-system.ts';
import { SnapshotCatalogue, withoutCopies } from './snapshots/catalogue.ts';
import { SnapshotFolder } from './snapshots/folder.ts';
import { SshClient } from './ssh/client.ts';
import { loginProblems } from './ssh/identities.ts';
import { resolveMachine } from './ssh/ssh-config.ts';
import { Journal } from './state/journal.ts';
import { followPromotions } from './state/promotions.ts';
import { whyUnwritable } from './state/writable.ts';

export { whyAtRest } from '../jobs/problems/at-rest.ts';

/** Slipway, wired together, for a front end to drive. */
export interface App {
  config: Config;
  log: Log;
  redact: Redact;
  runs: RunSystem;
  dispatcher: CommandDispatcher<World>;
  startWorking(): Promise<void>;
  /** The scheduled snapshots and the watch. */
  startScheduledJobs(): Promise<void>;
  /** If the config has one. Returns the way to stop. */
  serveWebhook(): Promise<(() => void) | undefined>;
  stalledWatches(): Promise<string[]>;
  /** Compares the journal with Redis, and returns what it has told the channel. */
  reportLosses(): Promise<Block[][]>;
  close(): Promise<void>;
}

/** Node names only label etcd's members, so a slow API must not hold up a look at them. */
const NODE_LIST_TIMEOUT_MS = 1.5 * SECOND;

const serversOf = (config: ClusterConfig): NodeMachine[] =>
  nodeMachines(config).filter(({ role }) => role === 'server');

function readPem(file: string): Buffer {
  try {
    return readBytes(file, MOST_BYTES.secret);
  } catch (error) {
    throw new Failure(`Can't read ${file}, of etcd.direct (${whyUnreadable(error)})`);
  }
}

/** An agent can be promoted while the bot runs, so the servers are looked up at each use. */
function wayToEtcd(
  config: ClusterConfig,
  ssh: World['ssh'],
): { seeds(): EtcdAccess['seeds']; credentials: EtcdAccess['credentials'] } {
  const { direct } = config.etcd;
  if (direct) {
    return {
      seeds: () =>
        direct.endpoints.map((url) => ({
          via: 'direct',
          address: parseAddress(url),
          dial: dialDirectly,
        })),
      credentials: async () => ({
        ca: readPem(direct.ca),
        cert: readPem(direct.cert),
        key: readPem(direct.key),
      }),
    };
  }
  return {
    seeds: () =>
      serversOf(config).map(({ machine: name, node, etcdAddress }) => ({
        via: name,
        node,
        address: parseAddress(etcdAddress),
        dial: ssh(name).dial,
      })),
    credentials: () =>
      firstValid(
        serversOf(config).map((server) =>
          readEtcdCertificates(ssh(server.machine), programOf(config.distribution)),
        ),
      ),
  };
}

function placementIn(config: ClusterConfig, kube: KubeApi): EtcdAccess['placement'] {
  let knownWitnesses: string[] = [];
  return async () => {
    const nodes = (await listNodes(kube, { timeoutMs: NODE_LIST_TIMEOUT_MS }).catch(() => undefined))?.map(
      (node) => ({
        name: node.metadata.name,
        memberName: memberNameOf(node),
        witness: isWitness(node),
      }),
    );
    if (nodes) knownWitnesses = nodes.filter(({ witness }) => witness).map(({ name }) => name);
    return {
      nodes,
      knownWitnesses,
      hostOf: (node) => nodeMachines(config).find((candidate) => candidate.node === node)?.host,
    };
  };
}

function connectCluster(name: string, config: ClusterConfig, ssh: World['ssh'], stateDir: string): Cluster {
  const program = programOf(config.distribution);
  const serversLogin = serversOwnLogin(() =>
    Promise.any(serversOf(config).map(({ machine }) => readOwnKubeconfig(ssh(machine), program))),
  );
  const login = outlastingItsCopy(loadKubeconfig(config.kubeconfig, config.context), serversLogin);
  const kube = new KubeApi(login, {
    cluster: name,
    servers: () =>
      serversOf(config).map(({ machine: server, apiAddress }) => ({
        name: server,
        host: ssh(server).settings.address,
        address: parseAddress(apiAddress),
        dial: ssh(server).dial,
      })),
    serversLogin,
  });
  const { seeds, credentials } = wayToEtcd(config, ssh);
  const etcd = new EtcdCluster({
    cluster: name,
    get seeds() {
      return seeds();
    },
    credentials,
    serverName: config.etcd.serverName,
    placement: placementIn(config, kube),
  });
  const snapshots = new SnapshotFolder(stateDir, name);
  const restorable = new SnapshotCatalogue({
    folder: snapshots,
    s3: config.etcd.snapshots.s3,
    program,
    machines: () => nodeMachines(config),
    ssh,
  });
  return {
    name,
    config,
    program,
    get machines() {
      return nodeMachines(config);
    },
    kube,
    etcd,
    alertmanager: config.alertmanager && new Alertmanager(config.alertmanager, kube),
    snapshots,
    restorable,
    recent: {
      snapshots: new Recent(async () => withoutCopies((await restorable.list()).snapshots)),
      workloads: new Recent(() => listAllWorkloads(kube)),
      vms: new Recent(async () => (await listVms(kube)).map(fullName)),
      cpuModels: new Recent(async () => sharedModels(hypervisorsAmong(await listNodes(kube)))),
      backups: new Recent(async () => (await listAllBackups(kube))?.map(({ name }) => name) ?? []),
      pods: new Recent(async () =>
        (await listPods(kube)).map((pod) => ({
          name: fullName(pod),
          isWell: isFinished(pod) || isTrue(pod, 'Ready'),
        })),
      ),
      members: new Recent(async () => (await etcd.observe()).members),
      nodes: new Recent(async () => (await listNodes(kube)).map(({ metadata }) => metadata.name)),
    },
  };
}

/** The ways to a config's machines and clusters. Each is opened when it is first used, and none needs Redis. */
export interface Connections extends Pick<World, 'config' | 'ssh' | 'cluster' | 'nix'> {
  close(): void;
}

export function connect({ config, errorAt }: LoadedConfig): Connections {
  const { stateDir, programs } = config;
  followPromotions(config);
  Object.assign(process.env, programs.env);
  process.env.PATH = [...new Set([...programs.path, ...(process.env.PATH?.split(delimiter) ?? [])])].join(
    delimiter,
  );

  const machines = new Map<string, SshClient>();
  const ssh = (name: string): SshClient => {
    const found = machines.get(name) ?? new SshClient(resolveMachine(config, name));
    machines.set(name, found);
    return found;
  };
  const clusters = new Map<string, Cluster>();
  const cluster = (name: string): Cluster => {
    const names = Object.keys(config.clusters);
    if (!names.includes(name)) throw unknownName('cluster', name, names);
    try {
      const found =
        clusters.get(name) ?? connectCluster(name, config.clusters[name] as ClusterConfig, ssh, stateDir);
      clusters.set(name, found);
      return found;
    } catch (error) {
      throw errorAt(['clusters', name, 'kubeconfig'], messageOf(error));
    }
  };
  return {
    config,
    ssh,
    cluster,
    nix: new Nix(stateDir),
    close() {
      for (const { etcd, kube } of clusters.values()) {
        etcd.close();
        kube.close();
      }
      for (const open of machines.values()) open.close();
    },
  };
}

export async function openApp(configFile: string, logLevel?: string): Promise<App> {
  const loaded = loadConfig(configFile);
  const { config, secrets } = loaded;
  const { stateDir } = config;
  const { close: disconnect, ...connections } = connect(loaded);
  const clusters = Object.keys(config.clusters).map(connections.cluster);

  const redact = redactor([...secrets, ...clusters.flatMap(({ kube }) => kube.secrets)]);
  const log = createLog(logLevel ?? config.logLevel, redact);
  const problem = whyUnwritable(stateDir);
  if (problem) log.error(`${problem} Only reads and rollbacks work until that is over`);
  const journal = new Journal(stateDir, redact, log);
  const shared = { stateDir, redact, log, journal };
  const runs = await RunSystem.open({
    ...shared,
    redisUrl: config.redis.url,
    keepMs: config.runs.keepFor,
    mostOpenRuns: config.limits.openRuns,
  });
  const world: World = {
    ...connections,
    client: runs.client,
    notices: runs.notices,
    journal,
  };
  const engine: Engine<World> = {
    ...shared,
    world,
    runbooks: runbooksOf(commands),
    confirmWithinMs: config.runs.confirmWithin,
    retryForMs: config.runs.retryFor,
    policy: policyOf(config),
    disruptionGuard,
    remediesFor,
    leases,
  };

  return {
    config,
    log,
    redact,
    runs,
    dispatcher: new CommandDispatcher(commands, world, {
      client: runs.client,
      journal,
      commandsPerMinute: config.limits.commandsPerMinute,
      timeZoneOf: engine.policy.timeZoneOf,
      knownNames: {
        clusters: Object.keys(config.clusters),
        guests: allGuests(config).map(({ name }) => name),
      },
    }),
    async startWorking() {
      const logins = machineNames(config).map((name) => world.ssh(name).settings);
      for (const problem of await loginProblems(logins)) log.warn(problem);
      await runs.startWorking(engine);
    },
    async startScheduledJobs() {
      // So that the first autocomplete has its answer waiting.
      for (const { recent } of clusters) void Promise.all([recent.nodes.get(), recent.members.get()]);
      await runs.startScheduledJobs(scheduledJobsOf(world));
    },
    serveWebhook: async () =>
      config.alerts.webhook &&
      serveWebhook(
        {
          ...config.alerts.webhook,
          clusters: Object.keys(config.clusters),
          receive: (...args) => relayAlerts(world, ...args),
        },
        log,
      ),
    stalledWatches: () => stalledWatches(world),
    reportLosses: () => reportLosses(world, () => runs.takeRedisNews()),
    async close() {
      await runs.close();
      disconnect();
    },
  };
}
