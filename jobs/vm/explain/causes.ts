import { type Block, type Button, button } from '../../../src/common/blocks.ts';
import { formatBytes, formatDuration, inWords, MIB, truncate } from '../../../src/common/format.ts';
import { SECOND } from '../../../src/common/time.ts';
import { diagnose } from '../../../src/kube/diagnosis.ts';
import { isLive } from '../../../src/kube/drain/filters.ts';
import { isRunning } from '../../../src/kube/kubevirt/running.ts';
import { drainThatHalted, isFrozen, isUnderWay, needsStart } from '../../../src/kube/kubevirt/vms.ts';
import { ticketTrouble } from '../../../src/kube/longhorn/tickets.ts';
import { volumeLabel } from '../../../src/kube/longhorn/volumes.ts';
import { conditionOf, createdAt, fullName, isTrue, type Pod } from '../../../src/kube/objects.ts';
import { isServing, isUnschedulable } from '../../../src/kube/replicas.ts';
import { missingLabels } from '../../../src/kube/scheduling/selectors.ts';
import * as buttons from '../../problems/buttons.ts';
import { reservedIn } from '../memory.ts';
import type { Evidence } from './evidence.ts';

// Why a VM is down, stuck or restarting. Pure.

export interface Cause {
  kind: string;
  /** A whole sentence. */
  text: string;
  quote?: string;
  remedy?: string;
  buttons?: Button[];
  /** Behind Details. */
  proof?: Block[];
}

type Rule = (evidence: Evidence, name: string) => Cause[];

const deadNode: Rule = ({ cluster, instance, nodes, failoverSeconds }) => {
  const node = nodes.find(({ metadata }) => metadata.name === instance?.status.nodeName);
  if (!node || isTrue(node, 'Ready')) return [];
  const failover =
    failoverSeconds === undefined
      ? 'Nothing restarts it elsewhere until that Node is back or removed.'
      : `Harvester restarts it elsewhere after ${formatDuration(failoverSeconds * SECOND)}, which /vm failover changes.`;
  return [
    {
      kind: 'node',
      text: `Its node, ${node.metadata.name}, is not Ready.`,
      remedy: failover,
      buttons: [buttons.nodeList(cluster)],
    },
  ];
};

/** The proof is a kernel line with the UID of one of its launchers, in which the dashes are underscores. */
const killedByHost: Rule = ({ cluster, vm, launchers, events, oomKills }, name) => {
  const uids = [
    ...launchers.map(({ metadata }) => metadata.uid),
    ...events.flatMap(({ kind, uid }) => (kind === 'Pod' && uid) || []),
  ];
  const isOwn = (line: string): boolean =>
    uids.some((uid) => line.replaceAll('_', '-').includes(`pod${uid}`));
  const kills = oomKills.flatMap(({ node, lines = [] }) =>
    lines.filter(isOwn).map((line) => ({ node, line })),
  );
  const reserved = reservedIn(vm);
  const amount = `${Math.max(256, Math.ceil((2 * reserved) / MIB))}Mi`;
  const reserve = {
    remedy: `QEMU's overhead outgrew the pod's memory limit. ${
      reserved > 0
        ? `${formatBytes(reserved)} is reserved for it now. Reserve more if it was killed despite that.`
        : "Reserve some of the VM's memory for it."
    }`,
    buttons: [
      button(`Reserve ${amount}`, `/vm reserve-memory vm:${name} amount:${amount} cluster:${cluster}`),
    ],
  };
  if (kills.length > 0)
    return [
      {
        kind: 'oom',
        text: `The kernel of ${inWords([...new Set(kills.map(({ node }) => node))])} killed it for lack of memory, ${kills.length === 1 ? 'once' : `${kills.length} times`} lately.`,
        proof: [{ code: kills.map(({ line }) => line).join('\n') }],
        ...reserve,
      },
    ];
  const ends = launchers
    .flatMap(({ status }) => status.containerStatuses)
    .flatMap(({ state, lastState }) => [state.terminated, lastState.terminated]);
  if (ends.some((end) => end?.reason === 'OOMKilled'))
    return [{ kind: 'oom', text: 'Its launcher was OOM-killed.', ...reserve }];

  const crash = events.find(
    ({ isWarning, reason, message }) => isWarning && reason === 'Stopped' && /crashed/i.test(message),
  );
  if (!crash) return [];
  const unread = oomKills.filter(({ lines }) => !lines).map(({ node }) => node);
  const remedy =
    unread.length > 0 || oomKills.length === 0
      ? `It may have been an OOM kill: the kernel log of ${inWords(unread) || 'its node'} can't be read.`
      : "No host's kernel log shows an OOM kill of it.";
  const logs =
    crash.host && oomKills.some(({ node }) => node === crash.host)
      ? [buttons.nodeLogs(cluster, crash.host)]
      : [];
  return [{ kind: 'crash', text: 'It crashed lately.', quote: crash.message, remedy, buttons: logs }];
};

const volumeTrouble: Rule = ({ volumes, launchers, attachedByKubernetes }) =>
  volumes.flatMap(({ volume, attachment }): Cause[] => {
    if (volume.status.robustness === 'faulted')
      return [
        {
          kind: 'volume',
          text: `The volume ${volumeLabel(volume)} is faulted.`,
          remedy: 'Salvage it in Longhorn, or restore the VM from a backup.',
        },
      ];
    return launchers.filter(isLive).flatMap(({ spec: { nodeName } }) => {
      const trouble =
        attachment && nodeName && ticketTrouble(volume, attachment, nodeName, attachedByKubernetes);
      return trouble ? { kind: 'ticket', ...trouble } : [];
    });
  });

function unplaced({ cluster, nodes }: Evidence, pod: Pod, quote: string | undefined): Cause {
  const [closest = []] = nodes
    .map((node) => missingLabels(node, pod.spec.nodeSelector))
    .sort((a, b) => a.length - b.length);
  if (closest.length === 0)
    return {
      kind: 'unschedulable',
      text: 'No node can take its pod.',
      quote,
      remedy: 'Make room, or uncordon a node.',
      buttons: [buttons.nodeList(cluster)],
    };
  const text = `No node has the label ${closest[0]}, which it selects.`;
  return closest.some((label) => label.startsWith('cpu-'))
    ? {
        kind: 'cpu',
        text,
        remedy: 'Give it a CPU model that the nodes offer.',
        buttons: [buttons.cpuModels(cluster)],
      }
    : { kind: 'selector', text, remedy: "Label a node, or change the VM's node selector." };
}

const launcherTrouble: Rule = (evidence) => {
  const { cluster, launchers, nodes, events } = evidence;
  const warnings = events.filter(({ isWarning }) => isWarning);
  return launchers
    .filter((pod) => isLive(pod) && !isServing(pod))
    .flatMap((pod): Cause[] => {
      const { kind, text, quote } = diagnose(pod, { now: Date.now(), nodes, warnings });
      if (isUnschedulable(pod)) return [unplaced(evidence, pod, quote)];
      if (kind === 'node' || kind === 'starting') return [];
      const logs =
        pod.status.phase === 'Running'
          ? [buttons.podLogs(cluster, fullName(pod), 'Logs of its launcher')]
          : [];
      return [{ kind: 'launcher', text: `Its launcher pod is ${text}.`, quote, buttons: logs }];
    });
};

const conditions: Rule = ({ cluster, vm, instance }, name) => {
  const [failure, paused, synced] = [
    conditionOf(vm, 'Failure'),
    instance && conditionOf(instance, 'Paused'),
    instance && conditionOf(instance, 'Synchronized'),
  ];
  const all: (Cause | false | undefined)[] = [
    failure?.status === 'True' && {
      kind: 'failure',
      text: "KubeVirt can't create its instance.",
      quote: failure.message,
    },
    synced?.status === 'False' && {
      kind: 'failure',
      text: "KubeVirt can't bring it to what its spec says.",
      quote: synced.message,
    },
    paused?.status === 'True' && {
      kind: 'paused',
      text: 'It is paused.',
      quote: paused.message ?? paused.reason,
      remedy:
        paused.reason === 'PausedIOError'
          ? 'One of its disks fails or is full. Mend that, then restart it.'
          : 'Unpause it with virtctl, or restart it.',
      buttons: [buttons.restartVm(cluster, name)],
    },
    instance &&
      isFrozen(instance) && {
        kind: 'frozen',
        text: "Its guest's filesystems are frozen, so every write waits.",
        remedy: "A backup does that for a moment. If it missed the thaw, KubeVirt's own comes after 5m.",
      },
    instance &&
      isTrue(vm, 'RestartRequired') && {
        kind: 'pending',
        text: 'A change waits for its next restart.',
        buttons: [buttons.restartVm(cluster, name)],
      },
  ];
  return all.flatMap((cause) => cause || []);
};

const migrationTrouble: Rule = ({ instance, migrations }) => {
  const [last] = migrations.toSorted((a, b) => createdAt(b) - createdAt(a));
  if (!last || !instance || createdAt(last) < createdAt(instance)) return [];
  if (isUnderWay(last)) return [{ kind: 'migration', text: `It is migrating: ${last.status.phase}.` }];
  const quote = last.status.migrationState?.failureReason;
  return last.status.phase === 'Failed'
    ? [{ kind: 'migration', text: 'Its last migration failed.', quote }]
    : [];
};

const switchedOff: Rule = ({ cluster, vm, instance }, name) => {
  if (instance && !['Succeeded', 'Failed'].includes(instance.status.phase)) return [];
  const drained = drainThatHalted(vm);
  const text = drained
    ? `The drain of ${drained} shut it down.`
    : needsStart(vm)
      ? 'It was stopped, and stays off until it is started.'
      : vm.spec.runStrategy === 'RerunOnFailure' &&
          instance?.status.phase !== 'Failed' &&
          !isTrue(vm, 'Failure')
        ? 'Its guest shut down or was evicted. RerunOnFailure starts it again only after a crash.'
        : undefined;
  return text ? [{ kind: 'off', text, buttons: [buttons.startVm(cluster, name)] }] : [];
};

/** When nothing else explains why it doesn't run. */
function lastResort({ instance, events }: Evidence): Cause[] {
  if (instance && isRunning(instance)) return [];
  const state = instance?.metadata.deletionTimestamp ? 'still shutting down' : instance?.status.phase;
  const quote = events.find(({ isWarning }) => isWarning)?.message;
  return [
    {
      kind: 'unknown',
      text: `${state ? `Its instance is ${state}` : 'It has no instance'}, and Slipway can't tell why.`,
      quote,
    },
  ];
}

/** The deepest cause first. */
export function causesIn(evidence: Evidence): Cause[] {
  const rules = [
    deadNode,
    volumeTrouble,
    launcherTrouble,
    killedByHost,
    switchedOff,
    conditions,
    migrationTrouble,
  ];
  const found = rules.flatMap((rule) => rule(evidence, fullName(evidence.vm)));
  return (found.length > 0 ? found : lastResort(evidence)).map((cause) => ({
    ...cause,
    quote: cause.quote && truncate(cause.quote, 200),
  }));
}
