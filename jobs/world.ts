import type { Alertmanager } from '../src/alertmanager/client.ts';
import type { Recent } from '../src/common/recent.ts';
import type { NodeMachine } from '../src/config/inventory.ts';
import type { ClusterConfig, Config } from '../src/config/schema.ts';
import type { Program } from '../src/distros/distribution.ts';
import type { EtcdCluster } from '../src/etcd/cluster.ts';
import type { Member } from '../src/etcd/view.ts';
import type { KubeApi } from '../src/kube/api.ts';
import type { AnyWorkload } from '../src/kube/workloads.ts';
import type { Nix } from '../src/nix/nix.ts';
import type * as engine from '../src/runs/api/index.ts';
import type { Restorable, SnapshotCatalogue } from '../src/snapshots/catalogue.ts';
import type { SnapshotFolder } from '../src/snapshots/folder.ts';
import type { SshClient } from '../src/ssh/client.ts';
import type { Journal } from '../src/state/journal.ts';

export interface Cluster {
  name: string;
  config: ClusterConfig;
  program: Program;
  machines: NodeMachine[];
  kube: KubeApi;
  etcd: EtcdCluster;
  alertmanager?: Alertmanager;
  snapshots: SnapshotFolder;
  restorable: SnapshotCatalogue;
  /** For suggestions only: no step may decide on these. */
  recent: {
    members: Recent<Member>;
    snapshots: Recent<Restorable>;
    nodes: Recent<string>;
    workloads: Recent<AnyWorkload>;
    vms: Recent<string>;
    cpuModels: Recent<string>;
    backups: Recent<string>;
    pods: Recent<{ name: string; isWell: boolean }>;
  };
}

/** Everything that a runbook can look at or act on. */
export interface World {
  config: Config;
  cluster(name: string): Cluster;
  ssh(machine: string): SshClient;
  nix: Nix;
  client: engine.RunClient;
  notices: engine.Notices;
  journal: Journal;
}

export type Context = engine.Context<World>;
export type StepContext = engine.StepContext<World>;
export type Step = engine.Step<World>;
export type Consent = engine.Consent<World>;
export type Phase<Facts> = engine.Phase<World, Facts>;
export type RunContext = engine.RunContext<World>;
export type Runbook<Input = unknown> = engine.Runbook<World, Input>;

/** For a plan's `disturbs`: a whole cluster, which need not be the run's own. */
export const allOf = (cluster: string): string => `${cluster}/*`;
