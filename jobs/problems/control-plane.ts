import { button } from '../../src/common/blocks.ts';
import { count, formatBytes } from '../../src/common/format.ts';
import {
  describeCondition,
  describeTolerance,
  failuresTolerated,
  isHealthy,
  votersOf,
} from '../../src/etcd/quorum.ts';
import { type EtcdView, labelOf, type Member } from '../../src/etcd/view.ts';
import * as buttons from './buttons.ts';
import { certificatesKey } from './certificates.ts';
import { causesOn } from './machines.ts';
import { oldServerKey } from './old-servers.ts';
import type { Problem } from './problem.ts';
import type { Survey } from './survey.ts';

// The rules for etcd and the Kubernetes API. Pure.

const NEARLY_FULL = 0.8;

function describeMargin(view: EtcdView): string {
  const voters = votersOf(view.members);
  if (voters.length === 0) return 'No etcd member answers.';
  const there = voters.filter((member) => (view.quorumProven ? isHealthy(member) : member.status)).length;
  const margin = view.quorumProven
    ? describeTolerance(Math.max(0, failuresTolerated(view.members)))
    : 'There is no proven quorum.';
  return `etcd: ${there} of ${count(voters.length, 'voter')}. ${margin}`;
}

function memberProblem(survey: Survey, view: EtcdView, member: Member): Problem {
  const { cluster } = survey;
  const label = labelOf(member);
  const machine = survey.machines.find(({ node }) => node === member.node);
  const isOrphan = member.hasNode === false && !member.status && !machine;
  const remedy = isOrphan
    ? [buttons.removeMember(cluster, label, member.id)]
    : machine && !member.status
      ? [machine.isGuest ? buttons.restartGuest(machine.name) : buttons.rebootNode(cluster, machine.node)]
      : [];
  return {
    key: `${cluster}/etcd/${label}`,
    area: 'etcd',
    isBroken: !member.status,
    title: `etcd on ${describeCondition(member)}`,
    lines: [describeMargin(view)],
    symptom: describeMargin(view),
    causes: causesOn(survey, member.node),
    subjects: [label],
    over: `etcd on ${label} is healthy again, or removed`,
    buttons: [
      ...remedy,
      buttons.etcdStatus(cluster),
      ...(machine ? [buttons.nodeLogs(cluster, machine.node)] : []),
    ],
  };
}

/** Whatever is wrong with any server. */
function causesOnServers(survey: Survey): string[] {
  const servers = survey.machines.filter(({ role }) => role === 'server');
  return [
    certificatesKey(survey.cluster),
    ...new Set(servers.flatMap(({ node }) => [...causesOn(survey, node), `${survey.cluster}/etcd/${node}`])),
  ];
}

function quorumProblems(survey: Survey, view: EtcdView): Problem[] {
  const { cluster } = survey;
  const common = { area: 'etcd', isBroken: true, buttons: [buttons.etcdStatus(cluster)] };
  // With no quorum, a member that answers has nothing wrong of its own.
  const away = votersOf(view.members).filter(
    (member) => !isHealthy(member) && (view.quorumProven || !member.status),
  );
  const lost: Problem = {
    ...common,
    key: `${cluster}/quorum`,
    isOutage: true,
    title: 'etcd has no proven quorum',
    lines: [describeMargin(view)],
    symptom: describeMargin(view),
    lastResorts: [buttons.recoverEtcd(cluster), buttons.restoreEtcd(cluster)],
    causes: [...causesOnServers(survey), ...away.map((member) => `${cluster}/etcd/${labelOf(member)}`)],
    over: 'etcd has quorum again',
  };
  const split: Problem = {
    ...common,
    key: `${cluster}/etcd-split`,
    title: "etcd's members disagree",
    causes: (survey.oldServers ?? []).map(({ node }) => oldServerKey(cluster, node)),
    lines: view.disagreements.map((text) => `${text}.`),
    over: "etcd's members agree again",
  };
  return [
    ...away.map((member) => memberProblem(survey, view, member)),
    ...(view.quorumProven ? [] : [lost]),
    ...(view.quorumProven && view.disagreements.length > 0 ? [split] : []),
  ];
}

function storageProblems({ cluster, config }: Survey, view: EtcdView): Problem[] {
  const defragment = button('Defragment', `/etcd defrag cluster:${cluster}`);
  const alarms = [...new Set(view.alarms.map(({ alarm }) => alarm))].map(
    (alarm): Problem => ({
      key: `${cluster}/etcd-${alarm.toLowerCase()}`,
      area: 'etcd',
      isBroken: true,
      title: `etcd has a ${alarm} alarm`,
      lines: [alarm === 'NOSPACE' ? 'It refuses writes.' : 'A person must replace the corrupt member.'],
      over: `etcd's ${alarm} alarm is off`,
      buttons: [...(alarm === 'NOSPACE' ? [defragment] : []), buttons.etcdStatus(cluster)],
    }),
  );
  const [largest] = view.members.toSorted((a, b) => (b.status?.dbSize ?? 0) - (a.status?.dbSize ?? 0));
  const size = largest?.status?.dbSize ?? 0;
  if (!largest || size < NEARLY_FULL * config.etcd.quota) return alarms;
  const share = `${labelOf(largest)} holds ${formatBytes(size)} of ${formatBytes(config.etcd.quota)}.`;
  const nearQuota: Problem = {
    key: `${cluster}/etcd-size`,
    area: 'etcd',
    isBroken: false,
    title: "etcd's database is near its quota",
    lines: [share],
    symptom: share,
    causes: [`${cluster}/etcd-nospace`],
    over: "etcd's database is well under its quota again",
    buttons: [defragment],
  };
  return [...alarms, nearQuota];
}

function twoVoters({ cluster }: Survey, view: EtcdView): Problem[] {
  const voters = votersOf(view.members);
  if (voters.length !== 2 || !voters.every(isHealthy)) return [];
  return [
    {
      key: `${cluster}/etcd-two`,
      area: 'etcd',
      isBroken: false,
      isMinor: true,
      title: 'etcd has only 2 voters',
      lines: ['The loss of either stops the cluster. Promote a third server.'],
      buttons: [buttons.nodeList(cluster)],
    },
  ];
}

function apiProblem(survey: Survey): Problem[] {
  const { cluster, nodes, apiRefusal, etcd } = survey;
  if (nodes) return [];
  const title = apiRefusal ? 'The Kubernetes API turns Slipway away' : 'The Kubernetes API is unreachable';
  return [
    {
      key: `${cluster}/api`,
      area: 'API',
      isBroken: true,
      isOutage: true,
      title,
      lines: apiRefusal ? [{ quote: apiRefusal }] : [],
      symptom: `${title}.`,
      // Last, so that it stands under the cause of a lost quorum too.
      causes: apiRefusal
        ? []
        : [
            ...causesOnServers(survey),
            ...(etcd?.members ?? []).map((member) => `${cluster}/etcd/${labelOf(member)}`),
            `${cluster}/quorum`,
          ],
      over: 'The Kubernetes API answers again',
      buttons: [etcd ? buttons.etcdStatus(cluster) : buttons.health(cluster)],
    },
  ];
}

export function controlPlaneProblems(survey: Survey): Problem[] {
  const { etcd } = survey;
  const rules = [quorumProblems, storageProblems, twoVoters];
  return [...(etcd ? rules.flatMap((rule) => rule(survey, etcd)) : []), ...apiProblem(survey)];
}
