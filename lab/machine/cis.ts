import { appendFileSync } from 'node:fs';
import { textOf } from './installer-files.ts';
import type { LabMachine } from './machine.ts';
import type { Reply } from './systemd.ts';

// The accounts and kernel parameters that RKE2's profiles ask of a server.

const KERNEL_DEFAULTS = {
  'vm.overcommit_memory': '0',
  'vm.panic_on_oom': '0',
  'kernel.panic': '0',
  'kernel.panic_on_oops': '0',
};
const HARDENED = { 'vm.overcommit_memory': '1', 'kernel.panic': '10', 'kernel.panic_on_oops': '1' };

export class CisPrerequisites {
  /** RKE2's sysctl file has been applied. */
  isKernelHardened = false;

  constructor(private readonly machine: LabMachine) {}

  putOnMachine(): void {
    const { machine } = this;
    machine.simulate('sysctl', (args) => this.#sysctl(args));
    machine.simulate('getent', ([database = '', name = '']) => {
      const entry = this.#entry(database, name);
      return entry ? { code: 0, stdout: `${entry}\n` } : { code: 2 };
    });
    machine.simulate('groupadd', (args) => this.#add('group', /^--system (\w+)$/.exec(args.join(' '))?.[1]));
    machine.simulate('useradd', (args) => {
      const [, group = '', name] =
        /^--system --gid (\w+) --no-create-home --shell \S+ (\w+)$/.exec(args.join(' ')) ?? [];
      return name && !this.#entry('group', group)
        ? { code: 6, stderr: `useradd: group '${group}' does not exist\n` }
        : this.#add('passwd', name);
    });
  }

  /** Throws what RKE2 would exit with. */
  require(profile: string | undefined): void {
    if (profile === 'cis' && !this.isKernelHardened) throw new Error('invalid kernel parameter value');
    if (profile && !(this.#entry('passwd', 'etcd') && this.#entry('group', 'etcd')))
      throw new Error('missing required: user: unknown user etcd');
  }

  #entry(database: string, name: string): string | undefined {
    return textOf(this.machine.path('etc', database))
      .split('\n')
      .find((line) => line.startsWith(`${name}:`));
  }

  #add(database: string, name: string | undefined): Reply {
    if (!name) return { code: 2, stderr: 'lab: unknown arguments\n' };
    if (this.#entry(database, name)) return { code: 9, stderr: `'${name}' already exists\n` };
    appendFileSync(this.machine.path('etc', database), `${name}:x:998:\n`);
    return { code: 0 };
  }

  #sysctl([flag, key = '', ...extra]: string[]): Reply {
    const values: Record<string, string> = { ...KERNEL_DEFAULTS, ...(this.isKernelHardened && HARDENED) };
    return flag === '-n' && key in values && extra.length === 0
      ? { code: 0, stdout: `${values[key]}\n` }
      : { code: 255, stderr: 'lab: sysctl knows only -n KEY\n' };
  }
}
