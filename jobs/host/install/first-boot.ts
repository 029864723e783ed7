import { messageOf, raise, Unreachable } from '../../../src/common/errors.ts';
import { type MicrovmState, readMicrovm } from '../../../src/nix/microvm.ts';
import { readCurrentSystem } from '../../../src/nix/nixos.ts';
import { rebootIfInstaller } from '../../../src/nix/survey.ts';
import type { Memo } from '../../../src/runs/api/index.ts';
import { done, retry } from '../../../src/runs/api/index.ts';
import { LoginRefused } from '../../../src/ssh/connection.ts';
import { bringDown } from '../../steps/change-on.ts';
import type { Step } from '../../world.ts';
import { erasureOf } from './erase.ts';
import type { Installation } from './facts.ts';
import { requireApproval } from './host-key.ts';
import { isGone, withLogin } from './login.ts';

export const guestStates: Memo<{ name: string; state: string }[]> = { key: 'guests' };

/** With the stick still in, most machines would boot the installer again. */
function rebootInstaller(facts: Installation): Step {
  const { installer } = facts;
  const { host } = installer;
  return {
    id: 'reboot',
    title: `Reboot ${host}`,
    effect: 'reversible',
    disrupts: erasureOf(facts),
    async guard(step) {
      await step.confirm('reboot', {
        blocks: [
          { heading: `Reboot ${host} into NixOS?` },
          'It is installed. Take the USB stick out first, or make the disk the first to boot.',
        ],
        label: 'Confirm reboot',
        boundTo: null,
      });
      return undefined;
    },
    async act(step) {
      await withLogin(step, installer, (machine) =>
        bringDown(step, machine, 'Rebooting', rebootIfInstaller(machine)),
      ).catch((error) => isGone(error) || raise(error));
      return done(`Rebooted ${host}`);
    },
  };
}

function awaitNewSystem({ login, system: { toplevel } }: Installation, timeoutMs: number): Step {
  const { host } = login;
  return {
    id: 'await-system',
    title: `Wait for ${host} to boot its new system`,
    effect: 'reversible',
    makesSafe: true,
    timeoutMs,
    async act(step) {
      const machine = step.world.ssh(host);
      const key = await machine.presentedKey();
      if (key.key !== login.key.key)
        await requireApproval(
          step,
          host,
          key,
          "It is not the installer's. That is right if the extra files bring one. If not, the installer may have booted again.",
        );
      const running = await withLogin(step, { host, key }, readCurrentSystem).catch((error) =>
        raise(error instanceof LoginRefused ? new Unreachable(messageOf(error)) : error),
      );
      if (running !== toplevel) return retry(`${host} answers, but does not run the new system`);
      if (key.trust !== 'trusted') await machine.approveKey(key);
      machine.close();
      return done(`${host} runs the new system, with the host key ${key.fingerprint}`);
    },
  };
}

function listGuests({ login: { host }, guests }: Installation): Step {
  return {
    id: 'list-guests',
    title: `List the guests of ${host}`,
    effect: 'read',
    async act({ world, remember }) {
      const vms = await Promise.all(
        guests.map(async (name) => ({ name, vm: await readMicrovm(world.ssh(host), name) })),
      );
      const starting = vms.find(({ vm }) => vm.hasJob);
      if (starting) return retry(`${starting.name} is starting`);
      const stateOf = ({ current, isRunning, isStopped, unit }: MicrovmState): string => {
        if (!current) return 'not installed';
        return isRunning ? 'running' : isStopped ? 'stopped' : unit;
      };
      await remember(
        guestStates,
        vms.map(({ name, vm }) => ({ name, state: stateOf(vm) })),
      );
      return done(`Looked at the guests of ${host}`);
    },
  };
}

export function firstBoot(facts: Installation, timeoutMs: number): Step[] {
  return [
    ...(facts.phases.includes('reboot') ? [] : [rebootInstaller(facts)]),
    awaitNewSystem(facts, timeoutMs),
    listGuests(facts),
  ];
}
