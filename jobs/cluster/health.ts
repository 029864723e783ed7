import { z } from 'zod';
import { type Block, type Button, listedInFull } from '../../src/common/blocks.ts';
import { count, inWords } from '../../src/common/format.ts';
import type { Clock, Finding } from '../../src/kube/health.ts';
import { fullName } from '../../src/kube/objects.ts';
import { hasChangedAnything } from '../../src/runs/api/index.ts';
import * as buttons from '../problems/buttons.ts';
import { buttonsFor, describeIncident, markOf } from '../problems/describe.ts';
import { isAtRest, problemsIn } from '../problems/index.ts';
import { causesOn, nodesAway } from '../problems/machines.ts';
import { type Incident, incidentsOf, isRed, type Problem } from '../problems/problem.ts';
import { standingOf } from '../problems/standing.ts';
import { type Survey, survey } from '../problems/survey.ts';
import { type Area, readAreas, readHealth, recently } from '../steps/gates/health.ts';
import type { Runbook, World } from '../world.ts';
import { hypervisorReaders } from './health-of-hypervisors.ts';

const input = z.object({ cluster: z.string() });

const MOST_IN_JSON = 100;
const RUNS_RECALLED = 30;
/** With more problems than this, all but the gravest get their title alone. */
const MOST_IN_FULL = 2;
/** Findings that the survey has a problem for, with its cause. */
const SURVEYED = /^(node:.*:(NotReady|cordoned|DiskPressure)$|etcd:|volume:.*:faulted$|vm:)/;

async function clockFor(world: World, cluster: string): Promise<Clock> {
  const runs = await world.client.store.recentChanges(RUNS_RECALLED);
  const own = runs.filter(
    (run) => run.scope.clusters.includes(cluster) && run.scope.locks.length > 0 && hasChangedAnything(run),
  );
  return {
    ...recently(),
    ownPeriods: own.map(({ createdAt, endedAt = Date.now() }) => ({ from: createdAt, until: endedAt })),
  };
}

function lookAt(
  { cluster, machines }: Survey,
  { key, pod, node }: Finding,
  gate: string | undefined,
): Button {
  if (gate) return buttons.workloadStatus(cluster, gate);
  if (pod)
    return key.startsWith('pod:')
      ? buttons.podLogs(cluster, pod)
      : buttons.workloadStatus(cluster, pod.replace(/\/.*/, ''));
  if (key.startsWith('wwn:')) return buttons.fixHosts(cluster, 'disk-wwn', 'Give them WWNs');
  if (key.startsWith('kubevirt-ca:'))
    return buttons.podLogs(cluster, `${key.slice('kubevirt-ca:'.length)}/virt-operator`);
  if (key.startsWith('oom:')) return buttons.podLogs(cluster, key.slice('oom:'.length));
  const isOwnFault = /^(node|warning):/.test(key) && machines.some((machine) => machine.node === node);
  return node && isOwnFault ? buttons.nodeLogs(cluster, node) : buttons.nodeList(cluster);
}

/** A controller's event about a pod names no Node, and the pod may be gone by now. */
function nodesBehind(seen: Survey, { key, node, pod }: Finding): string[] {
  const own = node ?? seen.pods?.find((one) => fullName(one) === pod)?.spec.nodeName;
  return own ? [own] : key.startsWith('warning:NodeNotReady:') ? nodesAway(seen) : [];
}

/** What only this command looks for, in the shape of the survey's problems. */
function asProblems(world: World, seen: Survey, { name, findings }: Area): Problem[] {
  const { cluster } = seen;
  const workloadKey = (workload: string): string => `${cluster}/workload/${workload}`;
  const gated = world.cluster(cluster).config.gates.find((gate) => name === `Gate "${gate.name}"`)?.workload;
  const gate = gated && `${gated.namespace}/${gated.name}`;
  return findings
    .filter(({ key }) => !SURVEYED.test(key))
    .map((finding) => ({
      key: `${cluster}/${finding.key}`,
      area: name,
      isBroken: /^(readyz|gate:)/.test(finding.key) && !gate,
      title: name.startsWith('Gate') ? `${name} fails: ${finding.text}` : finding.text,
      causes: [
        ...nodesBehind(seen, finding).flatMap((node) => causesOn(seen, node)),
        ...(gate ? [workloadKey(gate)] : []),
        ...(finding.key.startsWith('pod:') ? [workloadKey(finding.key.slice('pod:'.length))] : []),
        ...(finding.pod && finding.key.startsWith('warning:')
          ? [workloadKey(finding.key.split(':').slice(2).join('/'))]
          : []),
      ],
      buttons: [lookAt(seen, finding, gate)],
    }));
}

/** The areas as the first release had them, with what the survey adds to each, and then the survey's own. */
function withProblems(areas: Area[], problems: Problem[]): Area[] {
  const names = [
    ...new Set([...areas.map(({ name }) => name), 'Hosts', ...problems.map(({ area }) => area)]),
  ];
  return names.map((name) => {
    const area = areas.find((one) => one.name === name) ?? {
      name,
      status: 'ok',
      summary: 'they answer, and their guests run',
      findings: [],
    };
    const isTold = ({ key }: Problem): boolean =>
      area.findings.length > 0 &&
      /\/(node|cordon|etcd|volume)\/|\/quorum$|\/etcd-(split|nospace|corrupt)$/.test(key);
    const added = problems
      .filter((problem) => problem.area === name && !isTold(problem))
      .map(({ key, title }) => ({ key, text: title }));
    const findings = [...area.findings, ...added];
    return {
      ...area,
      findings,
      status: area.status === 'ok' && findings.length > 0 ? 'problem' : area.status,
    };
  });
}

function describeAreas(areas: Area[]): Block[] {
  const that = (wanted: Area['status']): Area[] => areas.filter(({ status }) => status === wanted);
  return [
    ...that('problem').flatMap(({ name, findings }) =>
      listedInFull({ heading: name }, [...new Set(findings.map(({ text }) => text))]),
    ),
    ...(that('problem').length > 0 ? [''] : []),
    ...that('unknown').map(({ name, summary }) => `🟡 ${name}: unknown (${summary})`),
    ...that('ok').map(({ name, summary }) => `🟢 ${name}: ${summary}`),
  ];
}

function describe(cluster: string, incidents: Incident[], areas: Area[], standing: Block[]): Block[] {
  const namesOf = (wanted: Area['status']): string[] =>
    areas.filter(({ status }) => status === wanted).map(({ name }) => name);
  const [unknown, fine] = [namesOf('unknown'), namesOf('ok')];
  if (incidents.length + unknown.length === 0)
    return [{ heading: `🟢 ${cluster} is healthy` }, ...standing, ...describeAreas(areas)];
  const verdict = incidents.length > 0 ? `has ${count(incidents.length, 'problem')}` : "can't be seen whole";
  return [
    { heading: `${incidents.some(isRed) ? '🔴' : '🟡'} ${cluster} ${verdict}` },
    ...standing,
    ...incidents.flatMap((incident, index) => [
      `${markOf(incident)} ${incident.cause.title}`,
      ...(index > 0 && incidents.length > MOST_IN_FULL ? [] : describeIncident(incident)),
    ]),
    ...(unknown.length > 0 ? [`🟡 Unknown: ${inWords(unknown, 16)}.`] : []),
    ...(fine.length > 0 ? [`🟢 Fine: ${inWords(fine, 16)}.`] : []),
    ...buttonsFor(incidents),
    { details: describeAreas(areas) },
  ];
}

export const clusterHealth: Runbook<z.output<typeof input>> = {
  name: 'cluster-health',
  version: 1,
  kind: 'read',
  isShared: true,
  input,
  title: () => 'Cluster health',

  async run({ world }, { cluster }) {
    const [seen, ...parts] = await Promise.all([
      survey(world, cluster),
      clockFor(world, cluster).then((clock) => readHealth(world, world.cluster(cluster), clock)),
      readAreas(hypervisorReaders(world, world.cluster(cluster))),
    ]);
    const read = parts.flat();
    const standing = await standingOf(world, seen);
    const problems = problemsIn(seen);
    const incidents = incidentsOf(
      problems,
      read.flatMap((area) => asProblems(world, seen, area)),
    );
    const areas = isAtRest(seen) ? read : withProblems(read, problems);
    return {
      blocks: [
        ...(isAtRest(seen)
          ? [{ heading: `⚪ ${cluster} is off` }, ...standing.lines]
          : describe(cluster, incidents, areas, standing.lines)),
        ...standing.buttons,
      ],
      result: {
        healthy: areas.every(({ status }) => status === 'ok'),
        areas: areas.map(({ name, status, findings }) => ({
          name,
          status,
          problems: findings.slice(0, MOST_IN_JSON).map(({ text }) => text),
        })),
        frozen: standing.frozen,
        shutDown: standing.shutDown,
        paused: standing.paused,
      },
    };
  },
};
