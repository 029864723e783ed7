import { formatBytes, inWords } from '../../src/common/format.ts';
import { maintenanceOf } from '../../src/kube/harvester/nodes.ts';
import { cordonerOf } from '../../src/kube/nodes.ts';
import { conditionOf, isTrue, type Node } from '../../src/kube/objects.ts';
import * as buttons from './buttons.ts';
import type { Problem } from './problem.ts';
import type { Survey, SurveyedHost, SurveyedMachine } from './survey.ts';

// The rules for hosts, guests, Nodes and disks. Pure.

/** What may only be slow is given this many looks. */
export const PATIENT_LOOKS = 10;

const darkKey = ({ cluster }: Survey): string => `${cluster}/dark`;

/** What would explain trouble on this Node: its host, its guest, and the Node itself. */
export function causesOn(survey: Survey, node: string): string[] {
  const machine = survey.machines.find((one) => one.node === node);
  return [
    darkKey(survey),
    ...(machine ? [`host/${machine.host}`] : []),
    ...(machine?.isGuest ? [`guest/${machine.name}`] : []),
    `${survey.cluster}/node/${node}`,
  ];
}

export const nodeNamed = ({ nodes }: Survey, name: string): Node | undefined =>
  nodes?.find(({ metadata }) => metadata.name === name);

export const nodesAway = ({ nodes = [] }: Survey): string[] =>
  nodes.filter((node) => !isTrue(node, 'Ready')).map(({ metadata }) => metadata.name);

/** A Node's Ready outlasts its machine, so an etcd member's word counts first. */
function showsLife(survey: Survey, on: SurveyedMachine[]): boolean {
  const members =
    survey.etcd?.members.filter(({ node }) => on.some((machine) => machine.node === node)) ?? [];
  if (members.length > 0) return members.some(({ status }) => status);
  return on.some(({ node }) => {
    const found = nodeNamed(survey, node);
    return found !== undefined && conditionOf(found, 'Ready')?.status !== 'Unknown';
  });
}

/** Silence on SSH alone is not "down". */
export function isDown(survey: Survey, { name, state }: SurveyedHost): boolean {
  return (
    state === 'silent' &&
    !showsLife(
      survey,
      survey.machines.filter(({ host }) => host === name),
    )
  );
}

/** In the config, and not yet installed or joined. */
const isYetToJoin = (survey: Survey, { role, node, unit }: SurveyedMachine): boolean =>
  unit === 'not installed' || (role !== 'none' && survey.nodes !== undefined && !nodeNamed(survey, node));

function hostProblem(survey: Survey, host: SurveyedHost): Problem[] {
  const { name, state, refusal } = host;
  const on = survey.machines.filter((machine) => machine.host === name);
  if (state === 'answers' || on.every((machine) => isYetToJoin(survey, machine))) return [];
  const common = {
    key: `host/${name}`,
    area: 'Hosts',
    causes: [darkKey(survey)],
    subjects: [name],
    machine: name,
  };
  if (isDown(survey, host))
    return [
      {
        ...common,
        isBroken: true,
        title: `${name} is down`,
        over: `${name} is back`,
        buttons: [buttons.powerOn(name)],
      },
    ];
  return [
    {
      ...common,
      machine: undefined,
      isBroken: false,
      title: refusal ? `Slipway can't work on ${name}` : `${name} doesn't answer on SSH`,
      lines: [
        refusal ?? `Kubernetes or etcd still hears from ${inWords(on.map((machine) => machine.name))}.`,
      ],
      over: `${name} answers again`,
      patienceMs: refusal ? 0 : PATIENT_LOOKS * survey.config.watch.every,
      buttons: [buttons.nodeList(survey.cluster)],
    },
  ];
}

/** With every host gone at once, the likelier cause is the power or the network that they share. */
function darkCluster(survey: Survey): Problem[] {
  const { cluster, hosts, nodes } = survey;
  if (nodes || hosts.length < 2 || !hosts.every((host) => isDown(survey, host))) return [];
  return [
    {
      key: darkKey(survey),
      area: 'Hosts',
      isBroken: true,
      isOutage: true,
      title: `Nothing of ${cluster} answers`,
      lines: ["Its power or its network is out, or Slipway's own network is."],
      over: `${cluster} answers again`,
      buttons: [buttons.startCluster(cluster)],
    },
  ];
}

/** Going back cures only a release that has never passed its gates. */
const remedyFor = ({ name, history }: SurveyedMachine): Problem['buttons'] =>
  history?.unproven ? [buttons.rollBackGuest(name)] : [buttons.restartGuest(name)];

function guestProblem(survey: Survey, guest: SurveyedMachine): Problem[] {
  const { name, node, host, unit, history, role } = guest;
  const common = {
    key: `guest/${name}`,
    area: 'Hosts',
    causes: [darkKey(survey), `host/${host}`],
    subjects: [name, node],
    machine: name,
    over: `${name} runs again`,
  };
  const isHostDown = survey.hosts.some((one) => one.name === host && isDown(survey, one));
  if (isHostDown && !isYetToJoin(survey, guest) && !history?.stoppedBy)
    return [
      {
        ...common,
        isBroken: true,
        isMinor: true,
        title: `${name} is down with ${host}`,
        buttons: [buttons.powerOn(host)],
      },
    ];
  if (unit === 'failing')
    return [
      {
        ...common,
        isBroken: true,
        title: `${name} keeps failing to start`,
        buttons: [buttons.guestLogs(name), ...remedyFor(guest)],
      },
    ];
  if (unit !== 'stopped') return [];
  const { stoppedBy, stoppedAt, stopper = `Run ${stoppedBy}` } = history ?? {};
  return [
    {
      ...common,
      isBroken: !stoppedBy && role !== 'none',
      title: `${name} is stopped`,
      lines: [
        stoppedBy && stoppedAt
          ? { text: `${stopper} stopped it with /guest stop`, time: stoppedAt }
          : 'Slipway did not stop it.',
      ],
      buttons: [buttons.startGuest(name), ...(stoppedBy ? [] : [buttons.guestLogs(name)])],
    },
  ];
}

function notReady(survey: Survey, node: Node): Problem[] {
  if (isTrue(node, 'Ready')) return [];
  const { cluster } = survey;
  const { name } = node.metadata;
  const machine = survey.machines.find((one) => one.node === name);
  const { status, message } = conditionOf(node, 'Ready') ?? {};
  const remedy = machine?.isGuest ? remedyFor(machine) : [buttons.rebootNode(cluster, name)];
  return [
    {
      key: `${cluster}/node/${name}`,
      area: 'Nodes',
      isBroken: true,
      title: `The Node ${name} is not Ready`,
      lines: status === 'False' && message ? [{ quote: message }] : ['Its kubelet has stopped reporting.'],
      causes: causesOn(survey, name).slice(0, -1),
      subjects: [name, machine?.name ?? name],
      machine: machine?.name ?? name,
      over: `The Node ${name} is Ready again, or removed`,
      buttons: machine ? [...remedy, buttons.nodeLogs(cluster, name)] : [buttons.nodeList(cluster)],
    },
  ];
}

function missingNode(survey: Survey, machine: SurveyedMachine): Problem[] {
  const { cluster } = survey;
  const { name, node, role, unit } = machine;
  if (role === 'none' || !isYetToJoin(survey, machine)) return [];
  return [
    {
      key: `${cluster}/node/${node}`,
      area: 'Nodes',
      isBroken: false,
      isMinor: unit !== 'running',
      patienceMs: PATIENT_LOOKS * survey.config.watch.every,
      title:
        unit === 'not installed' ? `${name} is not installed` : `${name} is in the config, but has no Node`,
      causes: causesOn(survey, node).slice(0, -1),
      subjects: [name, node],
      over: `${name} has a Node again`,
      buttons: [unit === 'not installed' ? buttons.deployGuest(name) : buttons.nodeLogs(cluster, node)],
    },
  ];
}

function cordon(survey: Survey, node: Node): Problem[] {
  if (!node.spec.unschedulable) return [];
  const { cluster, config } = survey;
  const { name } = node.metadata;
  const [run, maintenance] = [cordonerOf(node), maintenanceOf(node)];
  const state =
    { off: 'cordoned', completed: 'in maintenance' }[maintenance as string] ??
    'still being drained for maintenance';
  return [
    {
      key: `${cluster}/cordon/${name}`,
      area: 'Nodes',
      isBroken: false,
      patienceMs: config.watch.cordonedFor,
      title: `${name} is ${state}`,
      lines: [`It takes no new pods. ${run ? `Run ${run} cordoned it.` : 'Slipway did not cordon it.'}`],
      causes: causesOn(survey, name),
      subjects: [name],
      over: `${name} is no longer cordoned`,
      buttons: [buttons.uncordon(cluster, name)],
    },
  ];
}

function fullDisks(survey: Survey): Problem[] {
  const { cluster, config, disks, nodes = [] } = survey;
  const pressed = nodes
    .filter((node) => isTrue(node, 'Ready') && isTrue(node, 'DiskPressure'))
    .map(({ metadata }) => metadata.name);
  const nodeOn = (name: string): string | undefined =>
    survey.machines.find((one) => one.name === name && one.role !== 'none')?.node;
  const machineOf = (node: string): string => survey.machines.find((one) => one.node === node)?.name ?? node;
  const full = disks.filter(({ percent }) => percent >= config.watch.diskPercent);
  return [...new Set([...full.map(({ machine }) => machine), ...pressed.map(machineOf)])].map((name) => {
    const node = nodeOn(name);
    const isPressed = pressed.includes(node ?? name);
    return {
      key: `disk/${name}`,
      area: 'Disks',
      isBroken: isPressed,
      title: `The disk of ${name} is ${isPressed ? 'too full' : 'filling up'}`,
      lines: [
        ...full
          .filter(({ machine }) => machine === name)
          .map(
            ({ mount, percent, freeBytes }) => `${mount}: ${percent}% used, ${formatBytes(freeBytes)} left.`,
          ),
        ...(isPressed ? ['Its kubelet reports DiskPressure, and evicts pods.'] : []),
      ],
      over: `The disk of ${name} has room again`,
      buttons: [node ? buttons.nodeLogs(cluster, node) : buttons.health(cluster)],
    };
  });
}

export function machineProblems(survey: Survey): Problem[] {
  const { hosts, machines, nodes = [] } = survey;
  return [
    ...darkCluster(survey),
    ...hosts.flatMap((host) => hostProblem(survey, host)),
    ...machines.filter(({ isGuest }) => isGuest).flatMap((guest) => guestProblem(survey, guest)),
    ...nodes.flatMap((node) => [...notReady(survey, node), ...cordon(survey, node)]),
    ...machines.flatMap((machine) => missingNode(survey, machine)),
    ...fullDisks(survey),
  ];
}
