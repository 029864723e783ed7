import type { Button } from '../../../src/common/blocks.ts';
import { Failure, messageOf, Refusal, raise, Unreachable } from '../../../src/common/errors.ts';
import { formatDuration, inWords, lastLines } from '../../../src/common/format.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { type Install, onlyOn } from '../../../src/distros/node-install.ts';
import {
  hasReached,
  keepData,
  putDataBack,
  RESET_OVERDUE,
  resetCluster,
  startUnits,
  stopServer,
  unitsToStart,
} from '../../../src/distros/reset.ts';
import { readServerToken } from '../../../src/distros/unit-start.ts';
import type { Disruption } from '../../../src/runs/api/index.ts';
import { done, forGood, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { sh } from '../../../src/ssh/shell.ts';
import { resetOf } from '../../../src/state/resets.ts';
import { stampOf } from '../../../src/state/stamp.ts';
import { attemptOn, changeOn, fenceOff, underWayOn } from '../../steps/change-on.ts';
import { installIfReachable, probeServer, type ReachableServer } from '../../steps/etcd/servers.ts';
import { gateTimeout } from '../../steps/gates/services.ts';
import type { Consent, Step } from '../../world.ts';
import { asideOn, namesOf, type ResetFacts, serverStartOf, worksite } from './facts.ts';
import { quoteServerLog, rejoinSteps } from './join.ts';

/** For what runs around the reset in the same change. */
const MARGIN_MS = 3 * MINUTE;

const activeUnits = ({ units }: Install): string[] =>
  units.filter(({ isActive }) => isActive).map(({ name }) => name);

/** Only RKE2's stop takes pods with it, and Slipway may be one. */
const outageOn = ({ cluster, program }: ResetFacts, machine: string): Disruption => ({
  action: 'outage',
  cluster,
  machines: program === 'rke2' ? [{ name: machine }] : [],
});

function startAgain({ program }: ResetFacts, { machine, inside }: ReachableServer): Step {
  const units = activeUnits(inside.install);
  return {
    id: `start-again-${machine}`,
    title: `Start ${program} on ${machine} again`,
    effect: 'reversible',
    async act(step) {
      if (units.length === 0) return skipped();
      await changeOn(step, machine, `Starting ${program}`, startUnits(units));
      return done(`Started ${program} on ${machine} again`);
    },
  };
}

function awaitOldCluster({ cluster, on, peers }: ResetFacts): Step[] {
  const witness = [on, ...peers].find(({ inside }) => inside.probe.readSucceeded);
  if (!witness) return [];
  return [
    {
      id: 'old-quorum',
      title: 'Wait for the old cluster',
      effect: 'read',
      timeoutMs: gateTimeout(cluster),
      async act({ world }) {
        const { readSucceeded, status } = await probeServer(world, cluster, witness.machine);
        return readSucceeded && status?.clusterId === witness.inside.probe.status?.clusterId
          ? done('The old cluster has quorum again')
          : retry('the old cluster has no quorum yet');
      },
    },
  ];
}

function stop(facts: ResetFacts, server: ReachableServer, consent: Consent): Step {
  const { cluster, program } = facts;
  const { machine, inside } = server;
  return {
    id: `stop-${machine}`,
    title: `Stop ${program} on ${machine}`,
    effect: 'reversible',
    consent,
    disrupts: outageOn(facts, machine),
    isUnderWay: underWayOn(machine),
    undo: [fenceOff(machine), startAgain(facts, server)],
    async act(step) {
      const site = worksite(step, cluster, machine);
      const script = onlyOn(site.machine, inside.install.machineId, stopServer(site, inside.install));
      await changeOn(step, machine, `Stopping ${program}`, script);
      return (await probeServer(step.world, cluster, machine)).status
        ? retry(`etcd on ${machine} still answers`)
        : done(`Stopped ${program} on ${machine}`);
    },
  };
}

function keep({ cluster, on: { machine } }: ResetFacts): Step {
  return {
    id: 'keep-data',
    title: `Copy ${machine}'s data aside`,
    effect: 'reversible',
    async act(step) {
      await changeOn(step, machine, "Copying etcd's data aside", keepData(worksite(step, cluster, machine)));
      return done(`Copied ${machine}'s data to ${asideOn(step, cluster, machine)}`);
    },
  };
}

function putBack({ cluster, on: { machine } }: ResetFacts): Step {
  return {
    id: 'put-data-back',
    title: `Put ${machine}'s data back`,
    effect: 'reversible',
    async act(step) {
      await changeOn(
        step,
        machine,
        "Putting etcd's data back",
        putDataBack(worksite(step, cluster, machine)),
      );
      return done(`Put ${machine}'s data back`);
    },
  };
}

/** The program's own last word, without the fields around it. */
const reasonIn = (log: string): string => /level=fatal msg="(.*)"\s*$/.exec(log)?.[1] ?? lastLines(log, 1);

/** It can be undone until the server starts on what it has made. */
function reset(facts: ResetFacts, restores: boolean, consent: Consent): Step {
  const { cluster, program } = facts;
  const { machine, inside } = facts.on;
  const noun = restores ? 'restore' : 'reset';
  return {
    id: 'reset',
    title: `${restores ? 'Restore the snapshot' : 'Reset etcd'} on ${machine}`,
    effect: 'reversible',
    consent,
    disrupts: outageOn(facts, machine),
    isDone: (step) => hasReached(worksite(step, cluster, machine), 'reset'),
    isUnderWay: underWayOn(machine),
    undo: [{ ...fenceOff(machine), id: 'fence-reset' }, putBack(facts)],
    async act(step) {
      const site = worksite(step, cluster, machine);
      const timeoutMs = step.world.cluster(cluster).config.timeouts.reset;
      const start = await serverStartOf(step.world, cluster, machine);
      const token = await readServerToken(site.machine, program, start);
      const { script, input } = resetCluster(site, inside.install, start, { restores, token, timeoutMs });
      const { code, stdout } = await attemptOn(step, machine, script, {
        input,
        timeoutMs: timeoutMs + MARGIN_MS,
      });
      if (code === 0) return done(`${program} says that the ${noun} is done`);
      throw new Failure(
        `The ${noun} on ${machine} ${code === RESET_OVERDUE ? `did not end within ${formatDuration(timeoutMs)}` : 'failed'}.`,
        {
          details: stdout.trim() ? [{ quote: reasonIn(stdout) }, { details: [{ code: stdout.trim() }] }] : [],
        },
      );
    },
  };
}

function startAlone({ program, on: { machine, inside } }: ResetFacts, consent: Consent): Step {
  return {
    id: 'start',
    title: `Start ${program} on ${machine}`,
    effect: 'irreversible',
    consent,
    destroys: forGood([`make ${machine} etcd's only member`]),
    isUnderWay: underWayOn(machine),
    async act(step) {
      await changeOn(step, machine, `Starting ${program}`, startUnits(unitsToStart(program, inside.install)));
      return done(`Started ${program} on ${machine}`);
    },
  };
}

/** The reset's flag file is written before etcd starts, and its message is the program's own. Only a read proves it. */
function awaitRead({ cluster, on: { machine } }: ResetFacts, leastRevision: string): Step {
  return {
    id: 'read',
    title: `Read from etcd on ${machine}`,
    effect: 'read',
    makesSafe: true,
    timeoutMs: gateTimeout(cluster),
    async act({ world }) {
      const { readSucceeded, status, members } = await probeServer(world, cluster, machine);
      if (!readSucceeded || !status || !members) return retry(`no read has gone through ${machine} yet`);
      if (BigInt(status.revision) < BigInt(leastRevision))
        throw new Failure(`etcd on ${machine} is at revision ${status.revision}, and had ${leastRevision}.`);
      world.cluster(cluster).etcd.reconnect();
      return done(`A linearizable read went through ${machine}, at revision ${status.revision}`);
    },
    async onTimeout(step, reason) {
      throw new Failure(`etcd did not come up: ${reason}.`, {
        details: await quoteServerLog(step, cluster, machine),
      });
    },
  };
}

/** A state folder that takes no writes must not stop a repair. */
function notePending({ cluster, on, peers, missing }: ResetFacts): Step {
  const pending = [...peers, ...missing].map(({ node }) => node);
  return {
    id: 'note-pending',
    title: 'Note who has yet to rejoin',
    effect: 'read',
    makesSafe: true,
    async act(step) {
      const { status } = await probeServer(step.world, cluster, on.machine);
      const { clusterId } = status ?? raise(new Unreachable(`etcd on ${on.machine} doesn't answer`));
      const file = resetOf(step.world.config, cluster);
      return await (pending.length > 0
        ? file.write({ ...stampOf(step), clusterId, pending })
        : file.remove()
      ).then(
        () => skipped(),
        (error) => warned(`The watch won't notice a server that returns. ${messageOf(error)}`),
      );
    },
  };
}

/** Their watches wait for revisions that etcd no longer has, and a Node that it has forgotten registers only at a start. */
function restartAgent({ program }: ResetFacts, machine: string, install: Install): Step[] {
  const units = activeUnits(install).filter((unit) => unit.startsWith(program));
  if (units.length === 0) return [];
  const script = sh`for unit in ${units}; do systemctl stop "$unit.service"; done; ${startUnits(units)}`;
  return [
    {
      id: `restart-${machine}`,
      title: `Restart ${program} on ${machine}`,
      effect: 'reversible',
      makesSafe: true,
      disrupts: { action: 'restart' },
      isUnderWay: underWayOn(machine),
      act: (step) =>
        changeOn(step, machine, `Restarting ${program}`, script).then(() =>
          done(`Restarted ${program} on ${machine}`),
        ),
      onTimeout: async (_, reason) => warned(`${machine} was not restarted: ${reason}`),
    },
  ];
}

/** One that is back would not be stopped, and would run on with the old data. So this comes just before the first stop. */
function stillMissing({ cluster, missing }: ResetFacts, again: Button): Step {
  return {
    id: 'still-missing',
    title: `Check that ${inWords(namesOf(missing), 3)} still can't be reached`,
    effect: 'read',
    async act({ world }) {
      const installs = await Promise.all(
        missing.map(({ machine }) => installIfReachable(world, cluster, machine)),
      );
      const back = namesOf(missing.filter((_, index) => installs[index]));
      if (back.length === 0) return skipped();
      throw new Refusal(`${inWords(back)} can be reached again, so the plan is out of date.`, {
        details: [again],
      });
    },
  };
}

interface Resetting {
  consent: Consent;
  /** The last look at etcd before anything stops. */
  lastLook: Step;
  /** A snapshot is in place on the server, or else its own data is kept, which is at least at this revision. */
  source: 'snapshot' | { revision: string };
  /** Makes a new plan, for when this one is out of date. */
  again: Button;
}

export function resetSteps(facts: ResetFacts, { consent, lastLook, source, again }: Resetting): Step[] {
  const { cluster, on, peers, agents = [] } = facts;
  return [
    { ...lastLook, consent, undo: awaitOldCluster(facts) },
    ...(facts.missing.length > 0 ? [{ ...stillMissing(facts, again), consent }] : []),
    ...[...peers, on].map((server) => stop(facts, server, consent)),
    keep(facts),
    reset(facts, source === 'snapshot', consent),
    startAlone(facts, consent),
    awaitRead(facts, source === 'snapshot' ? '0' : source.revision),
    notePending(facts),
    ...peers.flatMap((peer) => rejoinSteps(cluster, peer, on.machine, consent)),
    ...agents.flatMap(({ machine, install }) => (install ? restartAgent(facts, machine, install) : [])),
  ];
}
