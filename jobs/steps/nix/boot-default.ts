import { makeBootDefault } from '../../../src/nix/nixos.ts';
import { done } from '../../../src/runs/api/index.ts';
import type { Step } from '../../world.ts';
import { changeOn } from '../change-on.ts';

/** Sets the system profile and the boot loader's default. Nothing that runs is changed. */
export function setBootDefault(host: string, system: string, which: 'new' | 'old' = 'new'): Step {
  const what = `the ${which} system the one that ${host} boots`;
  return {
    id: 'boot-default',
    title: `Make ${what}`,
    effect: 'reversible',
    async act(step) {
      await changeOn(step, host, 'Installing the boot loader', makeBootDefault(step.world.ssh(host), system));
      return done(`Made ${what}`);
    },
  };
}
