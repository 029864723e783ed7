import { nodeCordon, nodeUncordon } from '../jobs/node/cordon.ts';
import { nodeDrain } from '../jobs/node/drain.ts';
import { nodeList } from '../jobs/node/list.ts';
import { LOG_SOURCES, nodeLogs } from '../jobs/node/logs.ts';
import { harvesterPromotion } from '../jobs/node/promote/harvester.ts';
import { nodePromote } from '../jobs/node/promote/index.ts';
import { nodeReboot } from '../jobs/node/reboot.ts';
import { nodeRemove } from '../jobs/node/remove/index.ts';
import type { Cluster } from '../jobs/world.ts';
import { formatDuration } from '../src/common/format.ts';
import { normalise, pickName } from '../src/common/names.ts';
import { findCluster, type NodeMachine } from '../src/config/inventory.ts';
import type { Given } from '../src/dispatch/command.ts';
import { starts } from '../src/dispatch/command.ts';
import { type Actor, requireRole } from '../src/policy/roles.ts';
import {
  atOption,
  brokenFirst,
  type Command,
  clusterIn,
  clusterOption,
  dryRunOption,
  durationIn,
  type Option,
  onCluster,
  refIn,
  refOption,
  suggesting,
} from './options.ts';

const nodeOption: Option = {
  name: 'node',
  description: "The Node's name",
  required: true,
  async suggest(world, given) {
    const { name, recent, machines } = clusterIn(world, given);
    const nodes = await recent.nodes.get();
    return brokenFirst(world, suggesting(name, nodes.length > 0 ? nodes : machines.map(({ node }) => node)));
  },
};

const forceOption: Option = {
  name: 'force',
  description: "Delete pods that have no controller, and shut down VMs that can't migrate",
  isFlag: true,
};

/** Node names are lower case, whatever a phone makes of them. */
const nodeIn = (given: Given): { node: string } => ({ node: normalise(given.text('node')) });

function machineIn(given: Given, { machines }: Cluster): NodeMachine {
  const names = machines.map(({ node }) => node);
  return machines[names.indexOf(pickName('node in the config', given.text('node'), names))] as NodeMachine;
}

function windowIn(given: Given, { name, config }: Cluster, requester: Actor): number {
  const windowMs = durationIn(given, 'window') ?? config.timeouts.window;
  if (windowMs < config.timeouts.window)
    requireRole(requester, 'admin', `A window shorter than ${formatDuration(config.timeouts.window)}`, name);
  return windowMs;
}

export const commands: Command[] = [
  {
    name: 'node list',
    description: 'List the Nodes, problems first',
    role: 'viewer',
    docs: 'health.md',
    options: [clusterOption],
    action: onCluster(nodeList, () => ({})),
  },
  {
    name: 'node logs',
    description: "Show a node's latest log lines, to you alone",
    role: 'operator',
    isPrivate: true,
    docs: 'applications.md#read-the-logs',
    options: [
      nodeOption,
      {
        name: 'source',
        description: "k3s or RKE2 (service), the kernel, or a guest's console. By default the service",
        suggest: () => LOG_SOURCES.map((value) => ({ value, cluster: undefined })),
      },
      clusterOption,
    ],
    action: onCluster(nodeLogs, (given, cluster) => {
      const source = given.optional('source');
      const picked = source && pickName('source', source, LOG_SOURCES);
      return {
        machine: machineIn(given, cluster).machine,
        source: LOG_SOURCES.find((one) => one === picked),
      };
    }),
  },
  {
    name: 'node cordon',
    description: 'Keep new pods off a node',
    role: 'operator',
    docs: 'drain.md',
    options: [nodeOption, dryRunOption, clusterOption],
    action: onCluster(nodeCordon, nodeIn),
  },
  {
    name: 'node uncordon',
    description: 'Put a node back in service, out of maintenance mode too',
    role: 'operator',
    docs: 'drain.md',
    options: [nodeOption, dryRunOption, clusterOption],
    action: onCluster(nodeUncordon, nodeIn),
  },
  {
    name: 'node drain',
    description: "Move a node's pods and VMs elsewhere",
    role: 'operator',
    docs: 'drain.md',
    options: [nodeOption, dryRunOption, forceOption, clusterOption],
    action: onCluster(nodeDrain, (given) => ({ ...nodeIn(given), force: given.flag('force') })),
  },
  {
    name: 'node reboot',
    description: 'Drain a node, reboot it, and put it back once its gates pass',
    role: 'operator',
    docs: 'reboots.md',
    options: [nodeOption, dryRunOption, clusterOption, atOption],
    action: starts(nodeReboot, (given, world) => {
      const [cluster] = findCluster(world.config, given.optional('cluster'));
      const { machine } = machineIn(given, world.cluster(cluster));

      return { input: { machine }, cluster };
    }),
  },
  {
    name: 'node promote',
    description: 'Make an agent a server, or bring back a former server',
    role: 'admin',
    docs: 'promote.md',
    options: [
      {
        ...nodeOption,
        // A former server has no Node, so the config's names are the ones to offer.
        suggest(world, given) {
          const { name, machines } = clusterIn(world, given);
          return suggesting(
            name,
            machines.map(({ node }) => node),
          );
        },
      },
      dryRunOption,
      refOption((world, given) => clusterIn(world, given).name),
      clusterOption,
    ],
    action: {
      runbooks: [nodePromote, harvesterPromotion],
      start(given, world) {
        const [cluster, { distribution }] = findCluster(world.config, given.optional('cluster'));
        if (distribution === 'harvester')
          return { runbook: harvesterPromotion, input: { cluster, ...nodeIn(given) }, cluster };
        const ref = given.optional('ref') && refIn(given, world, cluster);
        return {
          runbook: nodePromote,
          input: { machine: machineIn(given, world.cluster(cluster)).machine, ref },
          cluster,
        };
      },
    },
  },
  {
    name: 'node remove',
    description: 'Drain a node, watch the cluster, then take the node out for good',
    role: 'operator',
    docs: 'remove-node.md',
    options: [
      nodeOption,
      dryRunOption,
      forceOption,
      {
        name: 'window',
        description: 'How long to watch the cluster after the drain. Only an admin may shorten it',
      },
      clusterOption,
    ],
    action: onCluster(nodeRemove, (given, cluster, requester) => ({
      ...nodeIn(given),
      force: given.flag('force'),
      windowMs: windowIn(given, cluster, requester),
    })),
  },
];
