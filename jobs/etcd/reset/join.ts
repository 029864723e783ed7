import { parseAddress } from '../../../src/common/dial.ts';
import { Failure, messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { capitalise } from '../../../src/common/format.ts';
import { outputOf } from '../../../src/common/program.ts';
import { onlyOn } from '../../../src/distros/node-install.ts';
import { forgetJoinUrl, hasReached, joinUrlOf, rejoinServer } from '../../../src/distros/reset.ts';
import { readTokens } from '../../../src/distros/server-config.ts';
import { readServerLog } from '../../../src/distros/server-setup.ts';
import type { Probe } from '../../../src/etcd/view.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, losses, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { resetOf } from '../../../src/state/resets.ts';
import { askWhetherToWait, choseToGoOn } from '../../steps/ask-to-wait.ts';
import { attemptOn, changeOn, underWayOn } from '../../steps/change-on.ts';
import { probeServer, type ReachableServer } from '../../steps/etcd/servers.ts';
import { gateTimeout } from '../../steps/gates/services.ts';
import type { Consent, Step, StepContext } from '../../world.ts';
import { asideOn, serverStartOf, worksite } from './facts.ts';
import { compareData } from './same-data.ts';

/** Someone chose to go on while it had yet to join. */
export const leftJoining = (machine: string): Memo<true> => ({ key: `left-joining/${machine}` });

export function quoteServerLog(
  { world }: StepContext,
  cluster: string,
  machine: string,
): Promise<{ code: string }[]> {
  return readServerLog(world.ssh(machine), world.cluster(cluster).program, 4).then(
    (code) => (code ? [{ code }] : []),
    () => [],
  );
}

/** The address that etcd's peers know it by is one that the other servers can reach. */
function hostOf({ status, members }: Probe, through: string): string {
  const url = members?.find(({ id }) => id === status?.id)?.peerUrls[0];
  const { host } = parseAddress(url ?? raise(new Unreachable(`etcd on ${through} doesn't answer`)));
  return host.includes(':') ? `[${host}]` : host;
}

function startEmpty(cluster: string, server: ReachableServer, through: string, consent: Consent): Step {
  const { machine, inside } = server;
  return {
    id: `rejoin-${machine}`,
    title: `Move ${machine}'s data aside, and start it`,
    effect: 'irreversible',
    consent,
    destroys: losses('This etcd data is moved aside, and no longer used', [machine]),
    disrupts: { action: 'rejoin', cluster, through, machines: [{ name: machine }] },
    isDone: (step) => hasReached(worksite(step, cluster, machine), 'joining'),
    isUnderWay: underWayOn(machine),
    async act(step) {
      const site = worksite(step, cluster, machine);
      const [start, probe, tokens] = await Promise.all([
        serverStartOf(step.world, cluster, machine),
        probeServer(step.world, cluster, through),
        readTokens(step.world.ssh(through), site.program),
      ]);
      const url = joinUrlOf(site.program, hostOf(probe, through));
      const { script, input } = rejoinServer(site, inside.install, start, { url, token: tokens.server });
      const result = await attemptOn(step, machine, onlyOn(site.machine, inside.install.machineId, script), {
        input,
      });
      outputOf(result, `Rejoining ${machine}`);
      return done(
        `Moved ${machine}'s data to ${asideOn(step, cluster, machine)}, and started it to join ${through}`,
      );
    },
  };
}

function whyNotJoined(machine: string, own: Probe, cluster: Probe): string | undefined {
  if (!own.status || !cluster.status) return `etcd on ${machine} has yet to join`;
  if (own.status.clusterId !== cluster.status.clusterId)
    throw new Failure(`${machine} has founded a cluster of its own. Cancel this run, and rejoin it again.`);
  if (own.status.learner) return `${machine} is still a learner`;
  return own.readSucceeded ? undefined : `no read has gone through ${machine} yet`;
}

function awaitJoin(cluster: string, machine: string, through: string): Step {
  const id = `joined-${machine}`;
  return {
    id,
    title: `Wait for ${machine} to vote`,
    effect: 'read',
    makesSafe: true,
    canBeLeft: true,
    ifLeft: [`${machine} goes on trying to join ${through}.`],
    timeoutMs: gateTimeout(cluster),
    async act(step) {
      const [own, theirs] = await Promise.all(
        [machine, through].map((name) => probeServer(step.world, cluster, name)),
      );
      const problem = own && theirs && whyNotJoined(machine, own, theirs);
      if (!problem) return done(`${machine} votes, in the same cluster as ${through}`);
      if (!choseToGoOn(step, id, [])) return retry(problem);
      await step.remember(leftJoining(machine), true);
      return warned(problem);
    },
    async onTimeout(step, reason) {
      const blocks = [
        { heading: `${machine} has not joined` },
        `${capitalise(reason)}.`,
        ...(await quoteServerLog(step, cluster, machine)),
      ];
      return await askWhetherToWait(
        step,
        { key: id, blocks, covers: [] },
        'Go on without it',
        'Leave it as it is',
      );
    },
  };
}

async function strikeOff({ world }: StepContext, cluster: string, node: string): Promise<void> {
  const file = resetOf(world.config, cluster);
  const reset = await file.read();
  if (!reset?.pending.includes(node)) return;
  const pending = reset.pending.filter((other) => other !== node);
  await (pending.length > 0 ? file.write({ ...reset, pending }) : file.remove());
}

function tidyUp(cluster: string, { machine, node }: ReachableServer): Step {
  return {
    id: `tidy-${machine}`,
    title: `Take the join URL off ${machine} again`,
    effect: 'reversible',
    makesSafe: true,
    async act(step) {
      if (step.recall(leftJoining(machine))) return skipped();
      const start = await serverStartOf(step.world, cluster, machine);
      await changeOn(
        step,
        machine,
        'Removing the join URL',
        forgetJoinUrl(worksite(step, cluster, machine), start),
      );
      return await strikeOff(step, cluster, node).then(
        () => skipped(),
        (error) => warned(messageOf(error)),
      );
    },
  };
}

/** For a server that has joined. */
export function finishJoining(cluster: string, server: ReachableServer, through: string): Step[] {
  return [
    tidyUp(cluster, server),
    {
      ...compareData(cluster, server.machine, through),
      guard: async (step) => (step.recall(leftJoining(server.machine)) ? skipped() : undefined),
    },
  ];
}

/** One server, with its data moved aside, joins the cluster that runs on `through`. */
export function rejoinSteps(
  cluster: string,
  server: ReachableServer,
  through: string,
  consent: Consent,
): Step[] {
  return [
    startEmpty(cluster, server, through, consent),
    awaitJoin(cluster, server.machine, through),
    ...finishJoining(cluster, server, through),
  ];
}
