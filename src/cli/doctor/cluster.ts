import { proxyTargetOf } from '../../alertmanager/client.ts';
import { explain, UsageError } from '../../common/errors.ts';
import { count } from '../../common/format.ts';
import { packageFile } from '../../common/package-file.ts';
import { allMachines } from '../../config/inventory.ts';
import { readBootId, readEtcdCertificates } from '../../distros/distribution.ts';
import { hasStatus } from '../../kube/api.ts';
import { describeOtherNode, isServer, listNodes } from '../../kube/nodes.ts';
import { isTrue, type Node } from '../../kube/objects.ts';
import { deniedAmong, describeRight, type Right, rightsIn, servedGroups } from '../../kube/rights.ts';
import type { Connections } from '../../main.ts';
import { sh } from '../../ssh/shell.ts';
import { examine, type Finding, failed, ok, skipAll, skipped, type Verdict, warning } from './finding.ts';

type Cluster = ReturnType<Connections['cluster']>;

const RBAC = packageFile('deploy/rbac.yaml');
/** Rights that only some commands need. A cluster with none of `groups` has no use for them. */
const OPTIONAL_RBAC = [
  {
    manifest: packageFile('deploy/rbac-harvester.yaml'),
    commands: '/cluster shutdown and /host fix',
    groups: ['harvesterhci.io'],
  },
  {
    manifest: packageFile('deploy/rbac-backups.yaml'),
    commands: '/backup',
    groups: ['velero.io', 'harvesterhci.io'],
  },
  {
    manifest: packageFile('deploy/rbac-mitigations.yaml'),
    commands: '/cluster mitigate',
    groups: ['harvesterhci.io'],
  },
];
const ALERTMANAGER_RBAC = packageFile('deploy/rbac-alertmanager.yaml');
const CHANGE_ROLE = 'slipway-change';

const granting = (manifest: string): string =>
  `As an admin of the cluster, run: ${sh`kubectl apply -f ${manifest}`.text}. It grants them to the ServiceAccount kube-system/slipway.`;

function apiFix(error: unknown): string {
  if (error instanceof UsageError) return "Correct the cluster's kubeconfig or context.";
  if (hasStatus(error, 401, 403))
    return "The API refused the kubeconfig's login. Renew its token or certificate.";
  if (/plugin/.test(explain(error)))
    return "Make the kubeconfig's plugin work with no terminal, or use a token.";
  if (/certificate/i.test(explain(error)))
    return "Check the kubeconfig's certificate-authority, and set its tls-server-name to a name in the API's certificate.";
  return "Check that the API is up, and that the kubeconfig's server can be reached from here.";
}

async function rights({ kube, config }: Cluster, groups: string[]): Promise<Verdict> {
  const neededOf = async (manifest: string): Promise<Right[]> =>
    (await rightsIn(manifest)).filter(
      ({ role, group = '' }) => groups.includes(group) && (config.allowChanges || role !== CHANGE_ROLE),
    );
  const lacking = async (wanted: Right[]): Promise<string> =>
    [...new Set((await deniedAmong(kube, wanted)).map(describeRight))].join(', ');

  const needed = await neededOf(RBAC);
  const denied = await lacking(needed);
  if (denied) return failed(`The kubeconfig's user may not ${denied}`, granting(RBAC));
  for (const { manifest, commands, groups: usedWith } of config.allowChanges ? OPTIONAL_RBAC : []) {
    const more =
      usedWith.some((group) => groups.includes(group)) && (await lacking(await neededOf(manifest)));
    if (more) return warning(`For ${commands}, it also needs to ${more}`, granting(manifest));
  }
  return ok(`all ${needed.length} that it needs to ${config.allowChanges ? 'make changes' : 'read'}`);
}

/** A name proves nothing, so each machine that answers is matched to its Node by its boot ID. */
async function mismatches(
  world: Connections,
  cluster: string,
  all: Node[],
): Promise<{ problem: string; fix: string }[]> {
  const found = allMachines(world.config)
    .filter((machine) => machine.cluster === cluster)
    .map(async (machine) => {
      const bootId = await readBootId(world.ssh(machine.name)).catch(() => undefined);
      const named = all.find(({ metadata }) => machine.role !== 'none' && metadata.name === machine.node);
      const isAnother = bootId && named && isTrue(named, 'Ready') && named.status.nodeInfo.bootID !== bootId;
      const stranger = {
        problem: `${machine.name} has another boot ID than the Node ${machine.node}`,
        fix: 'Check its address. If it has just restarted, try again in a minute.',
      };
      return describeOtherNode(machine, bootId, all) ?? (isAnother ? stranger : []);
    });
  return (await Promise.all(found)).flat();
}

async function nodes({ name, kube, machines }: Cluster, world: Connections): Promise<Verdict> {
  const all = await listNodes(kube).catch((error) =>
    hasStatus(error, 403) ? undefined : Promise.reject(error),
  );
  if (!all) return skipped('no right to list them');
  const wrong = await mismatches(world, name, all);
  if (wrong[0]) return failed(wrong.map(({ problem }) => problem).join('; '), wrong[0].fix);
  const faults = [
    ...all.flatMap((node) => {
      const machine = machines.find((candidate) => candidate.node === node.metadata.name);
      const role = isServer(node) ? 'server' : 'agent';
      if (!machine) return `${node.metadata.name} is not in the config`;
      return machine.role === role ? [] : `${machine.machine} has the role ${role}, not ${machine.role}`;
    }),
    ...machines
      .filter(({ node }) => !all.some(({ metadata }) => metadata.name === node))
      .map(({ node }) => `${node} is not in the cluster`),
  ];
  return faults.length === 0
    ? ok(`${all.length}, as in the config`)
    : warning(faults.join('; '), `Bring guests and nodes under clusters.${name} up to date.`);
}

async function etcd(
  { name, etcd, config, machines, program }: Cluster,
  world: Connections,
): Promise<Verdict> {
  if (!etcd.isConfigured)
    return failed(
      'The config names no server',
      `List the servers under clusters.${name}, or set etcd.direct.`,
    );
  // A probe has two seconds, which is too short to log in as well.
  const servers = config.etcd.direct ? [] : machines.filter(({ role }) => role === 'server');
  const reads = await Promise.allSettled(
    servers.map(({ machine }) => readEtcdCertificates(world.ssh(machine), program)),
  );
  const [firstRead] = reads;
  if (firstRead?.status === 'rejected' && reads.every(({ status }) => status === 'rejected'))
    return failed(
      explain(firstRead.reason),
      "Mend the servers' logins first. Then check distribution and paths.rancher. A k3s on SQLite has no etcd until it is started with --cluster-init.",
    );

  let view = await etcd.observe();
  if (!view.quorumProven || view.members.some(({ condition }) => condition !== 'healthy'))
    view = await etcd.observe();
  const { members, quorumProven, alarms, problems } = view;
  if (members.length === 0)
    return failed(
      `No member answers: ${problems.join('; ')}`,
      config.etcd.direct
        ? 'Check etcd.direct and etcd.serverName.'
        : "Check that the servers run, and each one's etcdAddress. A server needs either TCP forwarding in its sshd, or Bash.",
    );
  const faults = [
    ...(quorumProven ? [] : ['there is no quorum']),
    ...members
      .filter(({ condition }) => condition !== 'healthy')
      .map(
        ({ node, condition, problem }) =>
          `${node || 'a member'} is ${condition}${problem ? ` (${problem})` : ''}`,
      ),
    ...new Set(alarms.map(({ alarm }) => `the alarm ${alarm} is raised`)),
  ];
  return faults.length === 0
    ? ok(`${count(members.length, 'member')}, healthy`)
    : failed(
        faults.join('; '),
        `Start ${program} on any server that is down. /etcd status says more, and docs/recovery.md what to do.`,
      );
}

async function alerting({ alertmanager, kube, config }: Cluster): Promise<Verdict> {
  if (!alertmanager) return skipped('none in the config');
  const [version, firing] = await Promise.all([alertmanager.version(), alertmanager.firing()]);
  const { service } = alertmanager.config;
  const toSilence = service && {
    role: '',
    verb: 'create',
    resource: 'services',
    subresource: 'proxy',
    ...proxyTargetOf(service),
  };
  if (toSilence && config.allowChanges && (await deniedAmong(kube, [toSilence])).length > 0)
    return warning(
      "The kubeconfig's user may read its alerts, but not silence any",
      alertmanagerFix(service),
    );
  return ok(`${version}, with ${count(firing.length, 'alert')} firing`);
}

const alertmanagerFix = (service: string | undefined): string =>
  service
    ? `Check that the Service ${service} has a Ready pod, and that "${proxyTargetOf(service).name}" is among the resourceNames in ${ALERTMANAGER_RBAC}. ${granting(ALERTMANAGER_RBAC)}`
    : 'Check alertmanager.url and alertmanager.authorization.';

export async function checkCluster(world: Connections, name: string): Promise<Finding[]> {
  const subject = `cluster ${name}`;
  let cluster: Cluster;
  try {
    cluster = world.cluster(name);
  } catch (error) {
    const finding = { subject, check: 'API', ...failed(explain(error), apiFix(error)) };
    return [finding, ...skipAll(subject, ['rights', 'Nodes', 'etcd'], 'no kubeconfig')];
  }
  const members = examine(subject, 'etcd', 'Check the keys under etcd.', () => etcd(cluster, world));
  const groups = servedGroups(cluster.kube);
  const api = await examine(subject, 'API', apiFix, async () => {
    await groups;
    return ok(`${cluster.kube.address.host}:${cluster.kube.address.port}`);
  });
  if (api.state === 'failed') return [api, ...skipAll(subject, ['rights', 'Nodes'], 'no API'), await members];
  return await Promise.all([
    api,
    examine(subject, 'rights', apiFix, async () => rights(cluster, await groups)),
    examine(subject, 'Nodes', apiFix, () => nodes(cluster, world)),
    members,
    ...(cluster.alertmanager
      ? [
          examine(subject, 'Alertmanager', alertmanagerFix(cluster.alertmanager.config.service), () =>
            alerting(cluster),
          ),
        ]
      : []),
  ]);
}
