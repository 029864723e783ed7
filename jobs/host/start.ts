import { z } from 'zod';
import { listed } from '../../src/common/blocks.ts';
import { Failure, Refusal } from '../../src/common/errors.ts';
import { inWords } from '../../src/common/format.ts';
import { findPhysical, type Machine } from '../../src/config/inventory.ts';
import { containerIdsOf } from '../../src/kube/node-agents.ts';
import { type MicrovmState, readAutostart, readMicrovm } from '../../src/nix/microvm.ts';
import { type Plan, skipped } from '../../src/runs/api/index.ts';
import { removalOf } from '../../src/state/removals.ts';
import { shutdownOf } from '../../src/state/shutdowns.ts';
import * as buttons from '../problems/buttons.ts';
import { type BeforeRestart, beforeRestart } from '../steps/disruption/before-restart.ts';
import { factsFrom, type MachineFacts, observeMachine } from '../steps/disruption/observe.ts';
import { returnToService } from '../steps/disruption/out-of-service.ts';
import { passHealthGates, withBootTime } from '../steps/gates/pass.ts';
import { historyOf } from '../steps/nix/deployments.ts';
import { failedBefore } from '../steps/nix/runner-warnings.ts';
import { type Dark, powerOnHosts, startGuest, wayToPowerOn, whyNotStart } from '../steps/power/power-on.ts';
import { bootIdIfUp, vmIfHostUp } from '../steps/power/presence.ts';
import { describeStillFailing, hasFailedOwnGate, stillCordoned } from '../steps/reboot/conclusion.ts';
import { recordRunners } from '../steps/reboot/host.ts';
import { forEachMachine } from '../steps/scoped.ts';
import type { Context, Runbook, Step, World } from '../world.ts';

/** A machine that was off is gated as one that is started, however far its boot has come. */
const OFF: MicrovmState = {
  unit: 'inactive/dead',
  isRunning: false,
  isStopped: true,
  hasJob: false,
  invocationId: '',
};

interface Down {
  machine: Machine;
  /** What its Node reported last, which is stale from here on. */
  before: BeforeRestart;
  /** By `/guest stop`. It comes back only if its host starts it. */
  wasStopped: boolean;
}

interface Start {
  /** Empty if the host answers. */
  dark: Dark;
  down: Down[];
  removed: string[];
  warnings: string[];
}

async function observeDown(world: World, machine: Machine, isDark: boolean): Promise<Down[]> {
  const vm = machine.isGuest && !isDark ? await vmIfHostUp(world, machine) : undefined;
  const wasStopped = (await historyOf(world, machine.name))?.stoppedBy !== undefined;
  if (!isDark && (!vm?.isStopped || !vm.current || wasStopped)) return [];
  const { node, pods } = await observeMachine(world, machine.name, OFF);
  const before = {
    at: Date.now(),
    invocationId: '',
    bootId: node?.status.nodeInfo.bootID,
    containerIds: node && containerIdsOf(pods),
  };
  return [{ machine, before, wasStopped }];
}

async function observe(world: World, host: string): Promise<Start> {
  const { machines } = findPhysical(world.config, host);
  for (const cluster of new Set(machines.map((machine) => machine.cluster)))
    if (await shutdownOf(world.config, cluster).read())
      throw new Refusal(`${cluster} is shut down, and its machines must start in order.`, {
        details: [buttons.startCluster(cluster)],
      });
  const removals = await Promise.all(
    machines.map(({ cluster, node }) => removalOf(world.config, cluster, node).read()),
  );
  const removed = machines.filter((_, index) => removals[index]);
  if (removed.some(({ isGuest }) => !isGuest) && removed.length === machines.length)
    throw new Refusal(`${host} was removed from its cluster, so Slipway won't start it.`);
  const isDark = (await bootIdIfUp(world, host)) === undefined;
  const down = (
    await Promise.all(
      machines.filter((one) => !removed.includes(one)).map((one) => observeDown(world, one, isDark)),
    )
  ).flat();
  const warnings = down.map(async ({ machine }) =>
    machine.isGuest && !isDark
      ? failedBefore(world, machine.name, (await vmIfHostUp(world, machine))?.current)
      : [],
  );
  return {
    dark: isDark ? { [host]: wayToPowerOn(world, host) } : {},
    down,
    removed: isDark ? removed.map(({ name }) => name) : [],
    warnings: (await Promise.all(warnings)).flat(),
  };
}

function plan(host: string, { dark, down, removed, warnings }: Start): Plan | undefined {
  const way = dark[host];
  if (!way && down.length === 0) return undefined;
  const named = (wasStopped: boolean): string[] =>
    down.filter((one) => one.wasStopped === wasStopped).map(({ machine }) => machine.name);
  const [due, stopped] = [named(false), named(true)];
  const how = {
    command: 'It gives no answer. Slipway runs its power-on command, and waits for it.',
    switch:
      'It gives no answer, and the config has no powerOn for it, so you will be asked to press its switch.',
  };
  return {
    blocks: [
      { heading: way ? `Power on ${host}?` : `Start ${inWords(due)}?` },
      way ? how[way] : `${host} is on already.`,
      ...(due.length > 0 ? [`${inWords(due)} must then start, and pass the gates.`] : []),
      ...(stopped.length > 0
        ? [`/guest stop stopped ${inWords(stopped)}. If ${host} starts that at boot, it is gated too.`]
        : []),
    ],
    warnings: [
      ...warnings,
      ...removed.map(
        (name) => `${name} was removed from the cluster. If ${host} still starts it at boot, it may rejoin.`,
      ),
    ],
    label: way ? 'Confirm power on' : 'Confirm start',
    disturbs: disturbedIn(host, down),
    boundTo: [way, due, stopped],
  };
}

const disturbedIn = (host: string, down: Down[]): string[] => [
  host,
  ...down.map(({ machine }) => machine.node),
];

type Returning = MachineFacts & Pick<Down, 'machine' | 'before'>;

interface Return {
  back: Returning[];
  /** Each with the reason. */
  leftOff: string[];
}

async function observeReturn(context: Context, host: string, down: Down[]): Promise<Return> {
  const { world } = context;
  if (!(await bootIdIfUp(world, host)))
    throw new Failure(`${host} is still off.`, { details: ['Check its power and its network.'] });
  const autostart = down.some(({ wasStopped }) => wasStopped) ? await readAutostart(world.ssh(host)) : [];
  const look = async ({ machine, before, wasStopped }: Down): Promise<Returning | string> => {
    const { name, isGuest } = machine;
    if (wasStopped && !autostart.includes(name)) return `${name}: /guest stop stopped it`;
    const vm = isGuest ? await readMicrovm(world.ssh(host), name) : undefined;
    const objection = vm?.isStopped && !vm.hasJob && (await whyNotStart(context, machine, vm));
    if (objection) return `${name}: ${objection}`;
    return {
      ...(await factsFrom(world, await observeMachine(world, name, { ...OFF, current: vm?.current }))),
      machine,
      before,
    };
  };
  const seen = await Promise.all(down.map(look));
  return {
    back: seen.filter((one) => typeof one !== 'string'),
    leftOff: seen.filter((one) => typeof one === 'string'),
  };
}

function noteStaleReports(all: Returning[]): Step {
  return {
    id: 'note-stale',
    title: 'Note what the Nodes last reported',
    effect: 'read',
    // Power can't be taken back, so a gate that fails from here on is a question.
    commits: true,
    async act(step) {
      for (const { subject, before } of all) await step.remember(beforeRestart(subject.name), before);
      return skipped();
    },
  };
}

function bringBack(all: Returning[], bootMs: number): Step[] {
  return [
    ...all.filter(({ machine }) => machine.isGuest).map(({ machine }) => startGuest(machine)),
    noteStaleReports(all),
    ...forEachMachine(all, (facts) => passHealthGates(withBootTime(facts, bootMs), { asks: true })),
    ...recordRunners(all, ({ vm }) => vm.current),
    ...returnToService(all),
  ];
}

export const hostStart: Runbook<{ cluster: string; host: string }> = {
  name: 'host-start',
  version: 1,
  kind: 'change',
  ignoresWindows: true,
  input: z.object({ cluster: z.string(), host: z.string() }),
  title: ({ host }) => `Start ${host}`,

  async run(run, { cluster, host }) {
    const { reboot } = run.world.cluster(cluster).config.timeouts;
    const { facts } = await run.phase<Start>({
      id: 'power',
      observe: ({ world }) => observe(world, host),
      touches: () => [{ machine: host }],
      plan: (seen) => plan(host, seen),
      steps: ({ dark }) => powerOnHosts(Object.keys(dark), dark, reboot),
    });
    if (!plan(host, facts))
      return {
        blocks: [
          `${host} is on already. None of its guests is waiting to be started, so there is nothing to do.`,
          buttons.health(cluster),
        ],
        result: { host, started: [] },
      };

    const {
      facts: { back, leftOff },
      steps,
    } = await run.phase<Return>({
      id: 'gates',
      observe: (context) => observeReturn(context, host, facts.down),
      disturbs: () => disturbedIn(host, facts.down),
      steps: (seen) => bringBack(seen.back, reboot),
    });
    const started = back.map(({ subject }) => subject.name);
    const failing = describeStillFailing(steps);
    if (hasFailedOwnGate(steps))
      throw new Failure(`${host} is on, but not all that runs on it is well.`, {
        details: [...failing, buttons.health(cluster)],
      });
    const guests = started.filter((name) => name !== host);
    return {
      blocks: [
        `${host} is on${guests.length > 0 ? `, with ${inWords(guests)}` : ''}.`,
        ...(failing.length > 0 ? failing : started.length > 0 ? ['Every gate passes.'] : []),
        ...stillCordoned(back),
        ...listed('Left off:', leftOff),
        buttons.health(cluster),
      ],
      result: { host, started },
    };
  },
};
