import { bullets } from '../../../src/common/blocks.ts';
import { Failure, messageOf, Refusal, raise, Unreachable } from '../../../src/common/errors.ts';
import { firstFew } from '../../../src/common/format.ts';
import { outputOf } from '../../../src/common/program.ts';
import { MINUTE } from '../../../src/common/time.ts';
import { powerOnOf } from '../../../src/config/lifecycle.ts';
import { type MicrovmState, readMicrovm } from '../../../src/nix/microvm.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry, skipped, warned } from '../../../src/runs/api/index.ts';
import { fromHere } from '../../../src/ssh/local.ts';
import { sh } from '../../../src/ssh/shell.ts';
import type { PoweredMachine } from '../../../src/state/shutdowns.ts';
import type { Context, Step, StepContext, World } from '../../world.ts';
import { askWhetherToWait, choseToGoOn } from '../ask-to-wait.ts';
import { attemptOn, underWayOn } from '../change-on.ts';
import { observeMachine } from '../disruption/observe.ts';
import { bootOn } from '../nix/guest-power.ts';
import { checkSecondClusterAsInstalled } from '../nix/second-cluster.ts';
import { bootIdIfUp } from './presence.ts';

/** Physical machines that don't answer, and whether a command or a person powers each on. */
export type Dark = Record<string, 'command' | 'switch'>;

export const wayToPowerOn = ({ config }: World, host: string): Dark[string] =>
  powerOnOf(config, host) ? 'command' : 'switch';

/** Machines that the run goes on without. */
const givenUp: Memo<string[]> = { key: 'given-up' };
const needsSwitch: Memo<string[]> = { key: 'needs-switch' };

const COMMAND_TIMEOUT_MS = 2 * MINUTE;

const note = (step: StepContext, memo: Memo<string[]>, names: string[]): Promise<void> =>
  step.remember(memo, [...new Set([...(step.recall(memo) ?? []), ...names])]);

export const isGivenUp = (step: StepContext, { name, host }: PoweredMachine): boolean =>
  (step.recall(givenUp) ?? []).some((lost) => lost === name || lost === host);

/** A command that fails leaves the switch, which the next step asks for. */
function runPowerOnCommand(host: string): Step {
  return {
    id: `power-on-${host}`,
    title: `Power on ${host}`,
    effect: 'reversible',
    isDone: async ({ world }) => (await bootIdIfUp(world, host)) !== undefined,
    async act(step) {
      const { config } = step.world;
      const { on, run } =
        powerOnOf(config, host) ?? raise(new Refusal(`${host} has lost its powerOn in the config.`));
      const options = { timeoutMs: COMMAND_TIMEOUT_MS };
      try {
        const result = await (on
          ? attemptOn(step, on, sh`${run}`, options)
          : attemptOn(step, fromHere(config.stateDir, host), sh`${run}`, options));
        outputOf(result, run[0] ?? '');
        return done(`Ran the power-on command of ${host}`);
      } catch (error) {
        if (!(error instanceof Failure || error instanceof Unreachable)) throw error;
        await note(step, needsSwitch, [host]);
        return warned(messageOf(error));
      }
    },
  };
}

function awaitPower(hosts: string[], dark: Dark, timeoutMs: number): Step {
  const id = `await-power-${hosts[0]}`;
  const stillDark = async ({ world }: StepContext): Promise<string[]> =>
    (await Promise.all(hosts.map(async (host) => ((await bootIdIfUp(world, host)) ? [] : [host])))).flat();
  return {
    id,
    title: `Wait for ${firstFew(hosts)} to answer`,
    effect: 'read',
    timeoutMs,
    async act(step) {
      const waiting = await stillDark(step);
      if (waiting.length === 0) return done(`${firstFew(hosts)} ${hosts.length > 1 ? 'are' : 'is'} on`);
      if (choseToGoOn(step, id, waiting)) {
        await note(step, givenUp, waiting);
        return warned(`going on without ${firstFew(waiting)}`);
      }
      const byHand = waiting.filter(
        (host) => dark[host] === 'switch' || step.recall(needsSwitch)?.includes(host),
      );
      if (byHand.length === 0 || step.answerTo(id, []))
        return retry(`${firstFew(waiting)}: no answer on SSH yet`);
      return await step.ask({
        key: id,
        covers: byHand,
        blocks: [
          { heading: `Press the power switch of ${byHand.join(', ')}` },
          'Then confirm, and Slipway waits for the boot.',
        ],
        choices: [
          { id: 'confirm', label: 'Confirm it is pressed', style: 'primary' },
          { id: 'go-on', label: 'Go on without', style: 'danger' },
          { id: 'cancel', label: 'Cancel', style: 'plain' },
        ],
      });
    },
    async onTimeout(step, reason) {
      const covers = await stillDark(step);
      const blocks = [
        { heading: 'Still no sign of life' },
        ...bullets(covers, covers.length),
        reason,
        'Check the power and the network.',
      ];
      return await askWhetherToWait(step, { key: id, blocks, covers }, 'Go on without');
    },
  };
}

export async function whyNotStart(
  context: Context,
  { name, role }: PoweredMachine,
  { current }: MicrovmState,
): Promise<string | undefined> {
  if (!current) return 'it is not installed';
  if (role !== 'server') return undefined;
  return await checkSecondClusterAsInstalled(context, await observeMachine(context.world, name)).catch(
    (error) => (error instanceof Refusal ? error.message : raise(error)),
  );
}

export function startGuest(guest: PoweredMachine): Step {
  const { name, host } = guest;
  return {
    id: `start-${name}`,
    title: `Start ${name} on ${host}`,
    effect: 'reversible',
    disrupts: { action: 'start', machines: [{ name }] },
    isUnderWay: underWayOn(host),
    isDone: async (step) =>
      !isGivenUp(step, guest) && (await readMicrovm(step.world.ssh(host), name)).isRunning,
    async guard(step) {
      if (isGivenUp(step, guest)) return skipped(`${host} is off`);
      const vm = await readMicrovm(step.world.ssh(host), name);
      if (vm.hasJob) return retry(`${host} is starting ${name}`);
      const objection = await whyNotStart(step, guest, vm);
      if (!objection) return undefined;
      await note(step, givenUp, [name]);
      return warned(`left off: ${objection}`);
    },
    async act(step) {
      const machine = step.world.ssh(host);
      const { current = '' } = await readMicrovm(machine, name);
      await bootOn(step, { name, host }, current);
      return (await readMicrovm(machine, name)).isRunning
        ? done(`Started ${name} on ${host}`)
        : retry(`microvm@${name} is not running`);
    },
  };
}

/** Together, and until each answers. */
export function powerOnHosts(hosts: string[], dark: Dark, timeoutMs: number): Step[] {
  return [
    ...hosts.filter((host) => dark[host] === 'command').map(runPowerOnCommand),
    ...(hosts.length > 0 ? [awaitPower(hosts, dark, timeoutMs)] : []),
  ];
}
