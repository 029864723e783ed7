import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { findAlertmanagers } from '../../alertmanager/discovery.ts';
import { Failure, messageOf, raise, Unreachable, UsageError } from '../../common/errors.ts';
import { count } from '../../common/format.ts';
import type { ClusterConfig } from '../../config/schema.ts';
import { type KubeApi, unlessForbidden } from '../../kube/api.ts';
import { readKubeconfig } from '../../kube/kubeconfig.ts';
import { listNodes } from '../../kube/nodes.ts';
import type { Node } from '../../kube/objects.ts';
import { servedGroups } from '../../kube/rights.ts';
import { isLocalhost } from '../../kube/server-agent.ts';
import type { Dialogue } from './dialogue.ts';
import type { Draft, Keys } from './draft.ts';
import { findLogin, parseDestination } from './logins.ts';
import type { InitOptions } from './options.ts';

const USUAL_FILES = [
  join(homedir(), '.kube/config'),
  '/etc/rancher/k3s/k3s.yaml',
  '/etc/rancher/rke2/rke2.yaml',
];

export function distributionOf(
  nodes: Node[],
  apiGroups: string[],
): ClusterConfig['distribution'] | undefined {
  const isBuild = (program: string): boolean =>
    nodes.some(({ status }) => status.nodeInfo.kubeletVersion.includes(`+${program}`));
  const isHarvester =
    apiGroups.includes('harvesterhci.io') ||
    nodes.some(({ metadata }) =>
      Object.keys(metadata.labels).some((key) => /(^|\.)harvesterhci\.io\//.test(key)),
    );
  // A cluster of VMs on top of Harvester has some of its labels, but not KubeVirt.
  if (isBuild('rke2')) return isHarvester && apiGroups.includes('kubevirt.io') ? 'harvester' : 'rke2';
  return isBuild('k3s') ? 'k3s' : undefined;
}

export async function chooseKubeconfig(
  draft: Draft,
  dialogue: Dialogue,
  options: InitOptions,
): Promise<void> {
  const { cluster } = draft;
  if (options.kubeconfig || !cluster.kubeconfig) {
    const usual = process.env.KUBECONFIG || USUAL_FILES.find((file) => existsSync(file));
    const files = (options.kubeconfig ?? (await dialogue.ask('Kubeconfig', usual)))
      .split(delimiter)
      .filter(Boolean);
    if (files.length === 0) throw new UsageError('Found no kubeconfig. Name one with --kubeconfig.');
    const paths = files.map((file) => draft.pathTo(file));
    cluster.kubeconfig = paths.length === 1 ? paths[0] : paths;
  }
  const { contexts, currentContext } = readKubeconfig(
    draft.open({}).config.clusters[draft.name]?.kubeconfig ?? [],
  );
  const current = contexts.find(({ name }) => name === currentContext);
  // Always written down, or `kubectl config use-context` would point Slipway at another cluster.
  const context =
    options.context ??
    cluster.context?.toString() ??
    (await dialogue.choose('Context', contexts, current))?.name ??
    raise(new UsageError(`Name a context with --context: ${contexts.map(({ name }) => name).join(', ')}.`));
  cluster.context = context;
  const fromContext = context
    .replace(/[^\w.-]+/g, '-')
    .replace(/^[^a-z\d]+/i, '')
    .slice(0, 63);
  const suggested = ['default', ''].includes(fromContext) ? 'home' : fromContext;
  draft.name = options.name ?? (await dialogue.ask('A name for the cluster', draft.baseName ?? suggested));
}

/** The server's login is kept under its name, which may be its Node's. */
async function throughServer(draft: Draft, typed: string, logins: Record<string, Keys>): Promise<KubeApi> {
  const [name, given] = parseDestination(typed);
  const listed = draft.cluster.guests[name] ?? draft.cluster.nodes[name];
  const { keys, problem } = await findLogin(draft, name, [{ ...listed, ...given }]);
  if (problem) throw new Failure(`Can't go through ${name}: ${problem}`);
  logins[name] = keys;
  return draft.open(draft.hosts, { [name]: { ...keys, role: 'server' } }).cluster(draft.name).kube;
}

async function discoverAlertmanager(draft: Draft, dialogue: Dialogue, kube: KubeApi): Promise<void> {
  if (draft.cluster.alertmanager) return;
  const [service] = (await unlessForbidden(findAlertmanagers(kube))) ?? [];
  if (!service) return;
  draft.cluster.alertmanager = { service };
  dialogue.tell(`Found Alertmanager, behind the Service ${service}.`);
}

export async function discoverNodes(
  draft: Draft,
  dialogue: Dialogue,
  { server }: InitOptions,
): Promise<{ nodes: Node[]; logins: Record<string, Keys> }> {
  const logins: Record<string, Keys> = {};
  let kube = server ? await throughServer(draft, server, logins) : draft.open({}).cluster(draft.name).kube;
  const nodes = await listNodes(kube).catch(async (error) => {
    if (server || !(error instanceof Unreachable) || !isLocalhost(kube.address))
      throw new Failure(`Can't list the Nodes. ${messageOf(error)}`);
    const where = 'The kubeconfig points at this machine, where the cluster is not.';
    const typed = await dialogue.ask(`${where} A server to reach it through with SSH`);
    kube = await throughServer(
      draft,
      typed || raise(new UsageError(`${where} Name a server with --server.`)),
      logins,
    );
    return await listNodes(kube);
  });
  const version = nodes[0]?.status.nodeInfo.kubeletVersion ?? 'no Nodes';
  draft.cluster.distribution ??=
    distributionOf(nodes, await servedGroups(kube)) ??
    raise(new Failure(`This cluster (${version}) is not k3s, RKE2 or Harvester.`));
  dialogue.tell(`Found ${draft.cluster.distribution} ${version}, with ${count(nodes.length, 'Node')}.`);
  await discoverAlertmanager(draft, dialogue, kube);
  return { nodes, logins };
}
